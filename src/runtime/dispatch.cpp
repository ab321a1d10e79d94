// The path of every call. It is timed in nanoseconds, so all that is rare is kept out of line.
#include <algorithm>
#include <array>
#include <new>
#include <vector>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/left_out.hpp"
#include "core/storage.hpp"
#include "dispatch/rows.hpp"
#include "runtime/observer.hpp"
#include "runtime/recording.hpp"
#include "runtime/tape/hooks.hpp"
#include "runtime/updates.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::experimental {
namespace {

using detail::Storage;
using detail::storage_of;

/// Strided views may interleave, so that their ranges meet while their elements do not.
bool certainly_overlap(const Tensor& a, const Tensor& b) {
  return address_range(a).overlaps(address_range(b)) &&
         (a.data() == b.data() || (a.is_dense() && b.is_dense()));
}

[[gnu::noinline]] Tiling checked_tiling(const DispatchOptions& how) {
  require(how.tiling == Tiling{} || std::ranges::count(how.only->tilings, how.tiling) > 0,
          "the row {} has no tiling {}", how.only->name, how.tiling);
  return how.tiling;
}

/// Takes one call from its arguments to its launch.
class Dispatcher {
 public:
  Dispatcher(const Operator& op, std::span<const Tensor* const> inputs, std::span<Tensor> outputs,
             const DispatchOptions& how)
      : op_(op),
        outputs_(outputs),
        recording_(Recording::current()),
        observer_(Observer::current()),
        call_{.op = &op,
              .device = nullptr,
              .inputs = gather(inputs),
              .option_struct = how.options,
              .contract = how.contract} {
    if (how.options == nullptr && op.make_options) {
      defaults_ = op.make_options(nullptr);
      call_.option_struct = defaults_.get();
    }
    if (op.outputs_asked || outputs.size() != op.outputs.size()) keep_asked_outputs();
    if (op.aliasing == Aliasing::updates) name_updated_outputs();
    device_ = recording_ ? &recording_->device()
                         : &storage_of(outputs[0].defined() ? outputs[0] : call_.input(0)).device;
    call_.device = &device_->implementation();
  }

  const Kernel& run(const DispatchOptions& how) {
    static const Table& rows = table();
    for (std::size_t i = 0; i < call_.inputs.size(); ++i) {
      check_operand(op_.input(i).name, call_.input(i), op_.input(i).packable);
    }
    if (outputs_.size() == 1) {
      prepare_outputs<1>();
    } else {
      prepare_outputs<kMaxOutputs>();
    }
    if (observer_) observer_->show(call_);
    const Choice choice = rows.select(call_, recording_ != nullptr, how.only);
    const Kernel& kernel = *choice.row;
    call_.tiling = how.only ? checked_tiling(how) : choice.tiling;
    if (has_nothing_to_do()) return kernel;
    if (tape::open_tapes.load(std::memory_order_relaxed) > 0) {
      execute_observed(kernel);
    } else {
      execute(kernel);
    }
    return kernel;
  }

 private:
  [[gnu::always_inline]] void execute(const Kernel& kernel) {
    if ((kernel.layouts == Layouts::strided && !outputs_meet_inputs_) || needs_no_copy(kernel)) {
      launch(kernel, call_);
    } else {
      launch_through_copies(kernel);
    }
  }

  [[gnu::cold, gnu::noinline]] void execute_observed(const Kernel& kernel) {
    tape::observe(call_, outputs_are_new_, [&] { execute(kernel); });
  }

  template <class Wanted, class Given>
  [[noreturn, gnu::noinline]] static void reject_count(const char* bound, const Wanted& wanted,
                                                       Given given, const char* kind) {
    fail(ErrorCode::invalid_argument, "expected {}{} {}, got {}", bound, wanted.size(), kind,
         given.size());
  }

  /// An output that the call does not ask for may have an entry, if that is undefined.
  [[gnu::noinline]] void keep_asked_outputs() {
    const auto asked = std::span(op_.outputs).first(op_.output_count(call_));
    if (outputs_.size() < asked.size() || outputs_.size() > op_.outputs.size() ||
        std::ranges::any_of(outputs_.subspan(asked.size()), &Tensor::defined)) {
      reject_count("", asked, outputs_, "outputs");
    }
    outputs_ = outputs_.first(asked.size());
  }

  [[gnu::noinline]] void name_updated_outputs() {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const std::optional<std::size_t> input = updated_input(op_, i);
      if (input && !outputs_[i].defined()) outputs_[i] = call_.input(*input);
    }
  }

  /// One entry for each input of the record.
  std::span<const Tensor* const> gather(std::span<const Tensor* const> given) {
    const std::size_t count = op_.inputs.size();
    if (given.size() > count) return gather_repeated(given);
    for (std::size_t i = 0; i < count; ++i) {
      const bool present = i < given.size() && given[i] != nullptr && given[i]->defined();
      require(present || op_.inputs[i].optional, "the input {} is missing", op_.inputs[i].name);
      inputs_[i] = present ? given[i] : &left_out();
    }
    return std::span(inputs_).first(count);
  }

  [[nodiscard, gnu::noinline]] std::span<const Tensor* const> gather_repeated(
      std::span<const Tensor* const> given) const {
    if (!op_.variadic) reject_count("at most ", op_.inputs, given, "inputs");
    for (std::size_t i = 0; i < given.size(); ++i) {
      require(given[i] != nullptr && given[i]->defined(), "input {} is missing", i);
    }
    return given;
  }

  void check_operand(const std::string& name, const Tensor& operand, bool packable) const {
    if (!operand.defined()) return;
    const Storage& storage = storage_of(operand);
    if (storage.awaited_capture != 0) expect_memory(operand, recording_);
    require(!storage.packing || packable, "{} cannot be a packed weight", name);
    const DeviceInterface& home = storage.device.implementation();
    require(&home == call_.device || home.shares_memory_with(*call_.device),
            "{} is on {}, but the call runs on {}", name, home.info().name,
            call_.device->info().name);
  }

  /// Most calls have one output, and should not pay for clearing the specs of many.
  template <std::size_t kRoom>
  void prepare_outputs() {
    std::array<TensorSpec, kRoom> specs;
    op_.infer(call_, std::span(specs).first(outputs_.size()));
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i].defined()) {
        check_output(i, specs[i]);
      } else {
        allocate(outputs_[i], *device_, specs[i].dtype, specs[i].shape, recording_);
      }
    }
    call_.outputs = outputs_;
  }

  void check_output(std::size_t index, const TensorSpec& spec) {
    const std::string& name = op_.outputs[index];
    const Tensor& output = outputs_[index];
    outputs_are_new_ = false;
    check_operand(name, output, false);
    require(output.dtype() == spec.dtype && output.shape() == spec.shape,
            "the output {} must be {} {}, got {} {}", name, spec.dtype, spec.shape, output.dtype(),
            output.shape());
    require(output.is_dense() || !may_overlap_itself(output),
            "elements of the output {} may share memory: its strides are {}", name,
            output.strides());
    for (std::size_t other = 0; other < index; ++other) {
      require(!certainly_overlap(output, outputs_[other]), "the outputs {} and {} overlap",
              op_.outputs[other], name);
    }
    for (const Tensor* input : call_.inputs) {
      outputs_meet_inputs_ |= input->defined() && storage_of(*input).overlaps(storage_of(output));
    }
    if (op_.aliasing == Aliasing::updates) check_update(index);
  }

  [[gnu::noinline]] void check_update(std::size_t index) const {
    const std::optional<std::size_t> input = updated_input(op_, index);
    if (!input) return;
    const std::string& name = op_.inputs[*input].name;
    require(same_view(outputs_[index], call_.input(*input)), "the output must be {} itself", name);
    for (std::size_t other = 0; other < call_.inputs.size(); ++other) {
      require(other == *input || !certainly_overlap(outputs_[index], call_.input(other)),
              "{} must not overlap {}", op_.input(other).name, name);
    }
  }

  [[nodiscard]] bool has_nothing_to_do() const {
    if (op_.aliasing == Aliasing::updates && call_.inputs.size() > 1) {
      const Tensor& source = call_.input(1);
      if (source.defined() && source.numel() == 0) return true;
    }
    return outputs_[0].numel() == 0 &&
           std::ranges::all_of(outputs_, [](const Tensor& y) { return y.numel() == 0; });
  }

  static bool reads_in_place(const Kernel& kernel, const Tensor& input) {
    return fits(kernel.layouts, input) || packing_of(input);
  }

  [[nodiscard]] bool writes_in_place(const Kernel& kernel, const Tensor& output) const {
    const auto is_harmless = [&](const Tensor* input) {
      return !address_range(output).overlaps(address_range(*input)) ||
             (op_.aliasing != Aliasing::none && same_view(*input, output));
    };
    return fits(kernel.layouts, output) &&
           (!outputs_meet_inputs_ || std::ranges::all_of(call_.inputs, is_harmless));
  }

  [[nodiscard, gnu::noinline]] bool needs_no_copy(const Kernel& kernel) const {
    const auto is_read = [&](const Tensor* input) { return reads_in_place(kernel, *input); };
    const auto is_written = [&](const Tensor& output) { return writes_in_place(kernel, output); };
    return std::ranges::all_of(call_.inputs, is_read) && std::ranges::all_of(outputs_, is_written);
  }

  void launch(const Kernel& kernel, Call& call) const {
    if (kernel.workspace || recording_ || observer_) {
      launch_with_workspace(kernel, call);
    } else {
      call.device->launch(kernel, call);
    }
  }

  [[gnu::noinline]] void launch_with_workspace(const Kernel& kernel, Call& call) const {
    const auto bytes = static_cast<std::int64_t>(kernel.workspace ? kernel.workspace(call) : 0);
    const Tensor workspace = bytes != 0 ? Tensor::empty(*device_, DType::u8, {bytes}) : Tensor();
    call.workspace = static_cast<std::byte*>(workspace.data());
    if (recording_) {
      recording_->steps.emplace_back(kernel, call, workspace);
    } else if (observer_) {
      observer_->hand_over(kernel, call);
    } else {
      call.device->launch(kernel, call);
    }
  }

  [[nodiscard]] Tensor dense_like(const Tensor& tensor) const {
    return Tensor::empty(*device_, tensor.dtype(), tensor.shape());
  }

  /// For operands whose layout the row does not take, and outputs that overlap an input.
  [[gnu::noinline]] void launch_through_copies(const Kernel& kernel) const {
    std::vector<Tensor> outputs(outputs_.begin(), outputs_.end());
    for (Tensor& output : outputs) {
      if (!writes_in_place(kernel, output)) output = dense_like(output);
    }
    std::vector<Tensor> dense_inputs(call_.inputs.size());
    std::vector<const Tensor*> inputs(call_.inputs.begin(), call_.inputs.end());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (const auto input = updated_input(op_, i)) dense_inputs[*input] = outputs[i];
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = *inputs[i];
      const bool updated = dense_inputs[i].defined();
      if (updated ? same_view(input, dense_inputs[i]) : reads_in_place(kernel, input)) continue;
      if (!updated) dense_inputs[i] = dense_like(input);
      copy_into(dense_inputs[i], input);
      inputs[i] = &dense_inputs[i];
    }
    Call call = call_;
    call.inputs = inputs;
    call.outputs = outputs;
    launch(kernel, call);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].data() == outputs_[i].data()) continue;
      // The copy must run with the call's handle, which a capture sees to by itself.
      copy_into(recording_ ? outputs_[i] : outputs_[i].to(*device_), outputs[i]);
    }
  }

  const Operator& op_;
  std::array<const Tensor*, kMaxInputs> inputs_;
  std::span<Tensor> outputs_;
  AnyOptions defaults_;
  Recording* recording_;
  Observer* observer_;
  const Device* device_ = nullptr;
  Call call_;
  /// An output lies in the same buffer as an input, so that their elements may overlap.
  bool outputs_meet_inputs_ = false;
  bool outputs_are_new_ = true;
};

}  // namespace

const Kernel& dispatch(const Operator& op, std::span<const Tensor* const> inputs,
                       std::span<Tensor> outputs, const DispatchOptions& how) {
  try {
    return Dispatcher(op, inputs, outputs, how).run(how);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", op.name, error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "{}: out of memory on the host", op.name);
  }
}

}  // namespace stoker::experimental
