#include "stoker/tape.hpp"

#include <nanobind/stl/function.h>

#include <memory>

#include "binding.hpp"

namespace stoker::python {
namespace {

using namespace nb::literals;
using Callback = std::function<void(TensorObject)>;

/// A traceback may keep this object long after its block, so the tape's life is not tied to it.
class TapeObject {
 public:
  void enter() {
    tape_ = std::make_shared<Tape>();
    has_gradients_ = false;
  }
  void exit() {
    if (!has_gradients_) tape_.reset();
  }

  void watch(nb::handle x, nb::handle gradient, bool accumulate, const Callback& on_complete) {
    WatchOptions options{.accumulate = accumulate};
    if (!gradient.is_none()) {
      const TensorObject target = import_tensor(gradient);
      if (!target.writable) refuse("watch: the memory of `gradient` is read-only");
      options.gradient = target.tensor;
    }
    if (on_complete) options.on_complete = [on_complete](const Tensor& g) { on_complete({g}); };
    tape()->watch(import_tensor(x).tensor, std::move(options));
  }

  void recompute(nb::handle y, const Callback& remake) {
    tape()->recompute(import_tensor(y).tensor, [remake](const Tensor& out) { remake({out}); });
  }

  void pause() { tape()->pause(); }
  void resume() { tape()->resume(); }

  void backward(nb::handle y, nb::handle g) {
    const std::shared_ptr<Tape> held = tape();
    const Tensor result = import_tensor(y).tensor;
    const Tensor seed = g.is_none() ? Tensor() : import_tensor(g).tensor;
    {
      const nb::gil_scoped_release unlocked;
      held->backward(result, seed);
    }
    has_gradients_ = true;
  }

  nb::object gradient(nb::handle x) { return to_object(tape()->gradient(import_tensor(x).tensor)); }

 private:
  [[nodiscard]] std::shared_ptr<Tape> tape() const {
    if (!tape_) refuse("call `watch` and `backward` within the tape's `with` block");
    return tape_;
  }

  std::shared_ptr<Tape> tape_;
  bool has_gradients_ = false;
};

}  // namespace

void bind_tape(nb::module_& module) {
  nb::class_<TapeObject>(module, "Tape")
      .def(nb::init<>())
      .def("enter", &TapeObject::enter)
      .def("exit", &TapeObject::exit)
      .def("watch", &TapeObject::watch, "x"_a, "gradient"_a.none(), "accumulate"_a,
           "on_complete"_a.none())
      .def("recompute", &TapeObject::recompute)
      .def("pause", &TapeObject::pause)
      .def("resume", &TapeObject::resume)
      .def("backward", &TapeObject::backward, "y"_a, "g"_a.none())
      .def("gradient", &TapeObject::gradient);
}

}  // namespace stoker::python
