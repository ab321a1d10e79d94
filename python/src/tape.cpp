#include "stoker/tape.hpp"

#include <nanobind/stl/function.h>

#include "binding.hpp"

namespace stoker::python {
namespace {

using namespace nb::literals;

void watch(Tape& tape, nb::handle x, nb::handle gradient, bool accumulate,
           const std::function<void(TensorObject)>& on_complete) {
  WatchOptions options{.accumulate = accumulate};
  if (!gradient.is_none()) {
    const TensorObject target = import_tensor(gradient);
    if (!target.writable) refuse("watch: the memory of `gradient` is read-only");
    options.gradient = target.tensor;
  }
  if (on_complete) options.on_complete = [on_complete](const Tensor& g) { on_complete({g}); };
  tape.watch(import_tensor(x).tensor, std::move(options));
}

void backward(Tape& tape, nb::handle y, nb::handle g) {
  const Tensor result = import_tensor(y).tensor;
  const Tensor seed = g.is_none() ? Tensor() : import_tensor(g).tensor;
  const nb::gil_scoped_release unlocked;
  tape.backward(result, seed);
}

}  // namespace

void bind_tape(nb::module_& module) {
  nb::class_<Tape>(module, "Tape")
      .def(nb::init<>())
      .def("watch", watch, "x"_a, "gradient"_a.none(), "accumulate"_a, "on_complete"_a.none())
      .def("pause", &Tape::pause)
      .def("resume", &Tape::resume)
      .def("backward", backward, "y"_a, "g"_a.none())
      .def("gradient", [](const Tape& tape, nb::handle x) {
        return to_object(tape.gradient(import_tensor(x).tensor));
      });
}

}  // namespace stoker::python
