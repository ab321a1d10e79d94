#include <algorithm>
#include <array>
#include <vector>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "dispatch/rows.hpp"
#include "runtime/recording.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::experimental {
namespace {

const Tensor& left_out() {
  static const Tensor undefined;
  return undefined;
}

/// Takes one call from its arguments to its launch.
class Dispatcher {
 public:
  Dispatcher(const Operator& op, std::span<const Tensor* const> inputs, std::span<Tensor> outputs,
             const DispatchOptions& how)
      : op_(op), outputs_(outputs), recording_(Recording::current()) {
    gather_inputs(inputs);
    require(outputs.size() == op.outputs.size(), "expected {} outputs, got {}", op.outputs.size(),
            outputs.size());
    if (op.aliasing == Aliasing::updates && !outputs[0].defined()) outputs[0] = *inputs_[0];
    if (how.options == nullptr && op.make_options) defaults_ = op.make_options(nullptr);
    device_ = recording_ ? &recording_->device()
                         : &(outputs[0].defined() ? outputs[0] : *inputs_[0]).device();
    call_ = {.op = &op,
             .device = &device_->implementation(),
             .inputs = std::span(inputs_).first(op.inputs.size()),
             .option_struct = how.options ? how.options : defaults_.get(),
             .contract = how.contract};
  }

  const Kernel& run(const Kernel* only) {
    for (std::size_t i = 0; i < call_.inputs.size(); ++i) {
      if (inputs_[i]->defined())
        check_operand(op_.inputs[i].name, *inputs_[i], op_.inputs[i].packable);
    }
    const bool any_given = std::ranges::any_of(outputs_, &Tensor::defined);
    prepare_outputs();
    const Kernel& kernel = table().select(call_, recording_ != nullptr, only);
    if (has_nothing_to_do()) return kernel;
    const auto in_place = [&](const Tensor& output) {
      return writes_in_place(kernel, output, any_given);
    };
    if (std::ranges::all_of(call_.inputs,
                            [&](const Tensor* x) { return reads_in_place(kernel, *x); }) &&
        std::ranges::all_of(outputs_, in_place)) {
      launch(kernel, call_);
    } else {
      launch_through_copies(kernel);
    }
    return kernel;
  }

 private:
  void gather_inputs(std::span<const Tensor* const> given) {
    require(given.size() <= op_.inputs.size(), "expected at most {} inputs, got {}",
            op_.inputs.size(), given.size());
    for (std::size_t i = 0; i < op_.inputs.size(); ++i) {
      inputs_[i] = i < given.size() && given[i] ? given[i] : &left_out();
      require(inputs_[i]->defined() || op_.inputs[i].optional, "the input {} is missing",
              op_.inputs[i].name);
    }
  }

  void check_operand(const std::string& name, const Tensor& operand, bool packable) const {
    const detail::Storage& storage = detail::storage_of(operand);
    if (storage.awaited_capture != 0) expect_memory(operand, recording_);
    require(packable || !storage.packing, "{} cannot be a packed weight", name);
    const DeviceInterface& home = storage.device.implementation();
    require(home.shares_memory_with(*call_.device), "{} is on {}, but the call runs on {}", name,
            home.info().name, call_.device->info().name);
  }

  void prepare_outputs() {
    std::array<TensorSpec, kMaxOutputs> specs;
    op_.infer(call_, std::span(specs).first(outputs_.size()));
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i].defined()) {
        check_output(i, specs[i]);
      } else {
        outputs_[i] = allocate(specs[i].dtype, specs[i].shape);
      }
    }
    call_.outputs = outputs_;
  }

  void check_output(std::size_t index, const TensorSpec& spec) const {
    const std::string& name = op_.outputs[index];
    const Tensor& output = outputs_[index];
    check_operand(name, output, false);
    require(output.dtype() == spec.dtype && output.shape() == spec.shape,
            "the output {} must be {} {}, got {} {}", name, spec.dtype, spec.shape, output.dtype(),
            output.shape());
    require(!may_overlap_itself(output),
            "elements of the output {} share memory: its strides are {}", name, output.strides());
    for (std::size_t other = 0; other < index; ++other) {
      require(!certainly_overlap(output, outputs_[other]), "the outputs {} and {} overlap",
              op_.outputs[other], name);
    }
    if (op_.aliasing != Aliasing::updates) return;
    require(same_view(output, *inputs_[0]), "the output is {} itself", name);
    for (std::size_t other = 1; other < call_.inputs.size(); ++other) {
      require(!certainly_overlap(output, *inputs_[other]), "{} must not overlap {}",
              op_.inputs[other].name, name);
    }
  }

  /// Strided views may interleave, so that their ranges meet while their elements do not.
  static bool certainly_overlap(const Tensor& a, const Tensor& b) {
    return address_range(a).overlaps(address_range(b)) &&
           (a.data() == b.data() || (a.is_dense() && b.is_dense()));
  }

  [[nodiscard]] Tensor allocate(DType dtype, const Dims& shape) const {
    return Tensor::empty(*device_, dtype, shape);
  }

  [[nodiscard]] bool has_nothing_to_do() const {
    if (op_.aliasing == Aliasing::updates && call_.inputs.size() > 1 && inputs_[1]->numel() == 0) {
      return true;
    }
    return std::ranges::all_of(outputs_, [](const Tensor& y) { return y.numel() == 0; });
  }

  static bool reads_in_place(const Kernel& kernel, const Tensor& input) {
    return fits(kernel.layouts, input) || packing_of(input);
  }

  [[nodiscard]] bool writes_in_place(const Kernel& kernel, const Tensor& output,
                                     bool may_overlap = true) const {
    if (!fits(kernel.layouts, output)) return false;
    if (!may_overlap) return true;
    const ByteRange written = address_range(output);
    return std::ranges::all_of(call_.inputs, [&](const Tensor* input) {
      return !written.overlaps(address_range(*input)) ||
             (op_.aliasing != Aliasing::none && same_view(*input, output));
    });
  }

  void launch(const Kernel& kernel, Call& call) const {
    if (!kernel.workspace && !recording_) return call.device->launch(kernel, call);
    const auto bytes = static_cast<std::int64_t>(kernel.workspace ? kernel.workspace(call) : 0);
    const Tensor workspace = bytes > 0 ? allocate(DType::u8, {bytes}) : Tensor();
    call.workspace = static_cast<std::byte*>(workspace.data());
    if (recording_) {
      recording_->steps.emplace_back(kernel, call, workspace);
    } else {
      call.device->launch(kernel, call);
    }
  }

  /// For operands whose layout the row does not take, and outputs that overlap an input.
  void launch_through_copies(const Kernel& kernel) const {
    std::array<Tensor, kMaxInputs> dense_inputs;
    std::array<const Tensor*, kMaxInputs> inputs = inputs_;
    std::vector<Tensor> outputs(outputs_.begin(), outputs_.end());
    for (Tensor& output : outputs) {
      if (!writes_in_place(kernel, output)) output = allocate(output.dtype(), output.shape());
    }
    for (std::size_t i = 0; i < call_.inputs.size(); ++i) {
      const Tensor& input = *inputs_[i];
      const bool updated = i == 0 && op_.aliasing == Aliasing::updates;
      if (updated ? same_view(input, outputs[0]) : reads_in_place(kernel, input)) continue;
      dense_inputs[i] = updated ? outputs[0] : allocate(input.dtype(), input.shape());
      copy_into(dense_inputs[i], input);
      inputs[i] = &dense_inputs[i];
    }
    Call call = call_;
    call.inputs = std::span(inputs).first(call_.inputs.size());
    call.outputs = outputs;
    launch(kernel, call);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].data() != outputs_[i].data()) copy_into(outputs_[i].to(*device_), outputs[i]);
    }
  }

  const Operator& op_;
  std::array<const Tensor*, kMaxInputs> inputs_{};
  std::span<Tensor> outputs_;
  AnyOptions defaults_;
  Recording* recording_;
  const Device* device_ = nullptr;
  Call call_;
};

}  // namespace

const Kernel& dispatch(const Operator& op, std::span<const Tensor* const> inputs,
                       std::span<Tensor> outputs, const DispatchOptions& how) {
  try {
    return Dispatcher(op, inputs, outputs, how).run(how.only);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", op.name, error.what());
  }
}

}  // namespace stoker::experimental
