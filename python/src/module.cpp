#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "binding.hpp"
#include "stoker/capture.hpp"
#include "stoker/contract.hpp"

namespace stoker::python {
namespace {

using namespace nb::literals;

/// `stoker.Error`, which lasts as long as the process.
nb::handle error_type() {
  static const nb::handle type = PyErr_NewExceptionWithDoc(
      "stoker.Error", "Any failure in Stoker. `code` names its kind, as in \"invalid_argument\".",
      PyExc_RuntimeError, nullptr);
  return type;
}

void bind_error(nb::module_& module) {
  module.attr("Error") = error_type();
  nb::register_exception_translator([](const std::exception_ptr& exception, void*) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      set_python_error(error);
    }
  });
}

nb::tuple fields_of(const Contract& contract) {
  return nb::make_tuple(to_string(contract.precision), contract.repeatable,
                        contract.batch_invariant);
}

void bind_contract(nb::module_& module) {
  constexpr Contract kDefault;
  nb::class_<Contract>(module, "Contract", "The numerical promise that a call asks for.")
      .def(
          "__init__",
          [](Contract* self, std::string_view precision, bool repeatable, bool batch_invariant) {
            new (self) Contract{parse_precision(precision), repeatable, batch_invariant};
          },
          nb::kw_only(), "precision"_a = to_string(kDefault.precision),
          "repeatable"_a = kDefault.repeatable, "batch_invariant"_a = kDefault.batch_invariant)
      .def_prop_ro("precision", [](const Contract& self) { return to_string(self.precision); })
      .def_ro("repeatable", &Contract::repeatable)
      .def_ro("batch_invariant", &Contract::batch_invariant)
      .def(
          "__eq__",
          [](const Contract& a, const Contract& b) { return fields_of(a).equal(fields_of(b)); },
          nb::is_operator())
      .def("__hash__", [](const Contract& self) { return nb::hash(fields_of(self)); })
      .def("__repr__", [](const Contract& self) {
        return nb::str("Contract(precision={!r}, repeatable={}, batch_invariant={})")
            .format(*fields_of(self));
      });
}

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (const DeviceInfo& info : devices()) {
    if (info.why_absent.empty()) names.push_back(info.name);
  }
  return names;
}

void synchronize(std::string_view name) {
  const Device& device = device_named(name);
  const nb::gil_scoped_release unlocked;
  device.synchronize();
}

void bind_capture(nb::module_& module) {
  nb::class_<Plan>(module, "Plan")
      .def("run", &Plan::run, nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("launches", &Plan::launches);
  module.def("capture", [](std::string_view device, const nb::callable& calls) {
    const Device& handle = device_named(device);
    const nb::gil_scoped_release unlocked;  // Planning compiles kernels.
    return capture(handle, [&calls] {
      const nb::gil_scoped_acquire locked;
      calls();
    });
  });
}

}  // namespace

void set_python_error(const Error& error) {
  // A message may quote a damaged file, and so need not be UTF-8.
  const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
  const nb::object raised = error_type()(message);
  raised.attr("code") = to_string(error.code());
  PyErr_SetObject(error_type().ptr(), raised.ptr());
}

const Device& device_named(std::string_view name) {
  // Never destroyed: a GPU's driver may have shut down by the time that statics are.
  static auto& opened = *new std::map<std::string, Device, std::less<>>;
  if (const auto found = opened.find(name); found != opened.end()) return found->second;
  const auto open = [name] {
    const nb::gil_scoped_release unlocked;  // Starting a driver takes up to seconds.
    return Device::open(name);
  };
  // "cuda" and "cuda:0" are one device, and must see each other's deferred errors.
  const Device device = open();
  const Device& first = opened.emplace(device.info().name, device).first->second;
  return opened.emplace(name, first).first->second;
}

std::string class_name(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace stoker::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature
NB_MODULE(_native, module) {
  using namespace stoker::python;
  // Tensors that a program still holds when it ends are no leak.
  nb::set_leak_warnings(false);
  module.attr("__version__") = STOKER_VERSION;
  module.def("devices", device_names, nb::call_guard<nb::gil_scoped_release>(),
             "The names of the devices that can be used.");
  module.def("synchronize", synchronize, "device"_a,
             "Waits for all work on a device, and raises any error that a kernel deferred.");
  bind_error(module);
  bind_contract(module);
  bind_tensor(module);
  bind_formulas(module);
  bind_operators(module);
  bind_records(module);
  bind_framework(module);
  bind_capture(module);
  bind_tape(module);
  bind_model(module);
}
