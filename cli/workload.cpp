#include "workload.hpp"

#include <algorithm>
#include <cmath>

#include "stoker/experimental/table.hpp"
#include "stoker/experimental/verify.hpp"
#include "stoker/ops/movement.hpp"
#include "timing.hpp"

namespace stoker::cli {
namespace {

/// Several times the last-level cache of a large CPU or GPU.
constexpr double kRotatedBytes = 384e6;
/// A call so small that this many copies still fit in a cache is bound by its latency.
constexpr double kMostCopies = 2048;
/// For calls that touch little of a large operand, as `embedding` does.
constexpr double kMostHeldBytes = 2e9;
/// Calls that take longer than this to go round are bound by arithmetic, and gain little by a
/// cache.
constexpr double kLongestRoundSeconds = 0.1;

/// A workload with operands of its own.
class Instance {
 public:
  Instance(const Workload& workload, const std::vector<Tensor>& originals)
      : workload_(&workload), outputs_(workload.op->outputs.size()) {
    for (std::size_t i = 0; i < originals.size(); ++i) inputs_.push_back(clone(originals[i], i));
    for (const Tensor& input : inputs_) pointers_.push_back(&input);
    run();  // Allocates the outputs.
  }
  Instance(const Instance&) = delete;
  Instance(Instance&&) = default;

  void run() {
    kernel_ = &experimental::dispatch(
        *workload_->op, pointers_, outputs_,
        {.options = workload_->sample.options.get(), .contract = workload_->contract});
  }

  /// The row that the last run used.
  [[nodiscard]] const experimental::Kernel& kernel() const { return *kernel_; }

  [[nodiscard]] experimental::Cost cost() const {
    const experimental::Operator& op = *workload_->op;
    const experimental::AnyOptions options =
        op.make_options ? op.make_options(workload_->sample.options.get()) : nullptr;
    return cost_of(experimental::Call{
        .op = &op, .inputs = pointers_, .outputs = outputs_, .option_struct = options.get()});
  }

 private:
  [[nodiscard]] Tensor clone(const Tensor& original, std::size_t index) const {
    if (!original.defined()) return {};
    if (!workload_->packed || !workload_->op->input(index).packable) return copy(original);
    return experimental::as_operand(pack(original, workload_->sample.inputs[index].format));
  }

  const Workload* workload_;
  std::vector<Tensor> inputs_;
  std::vector<const Tensor*> pointers_;
  std::vector<Tensor> outputs_;
  const experimental::Kernel* kernel_ = nullptr;
};

double count_copies(const std::vector<Tensor>& inputs, const experimental::Cost& cost,
                    double seconds) {
  double held = 0;
  for (const Tensor& input : inputs) {
    held += static_cast<double>(input.numel()) * static_cast<double>(size_of(input.dtype()));
  }
  return std::ceil(std::min({kRotatedBytes / cost.bytes, kMostCopies, kMostHeldBytes / held,
                             kLongestRoundSeconds / seconds}));
}

}  // namespace

Timing measure(const Workload& workload, const Device& device) {
  std::vector<Tensor> originals = make_inputs(*workload.op, workload.sample, device, false);
  // A cost may look at any optional input.
  originals.resize(std::max(originals.size(), workload.op->inputs.size()));

  std::vector<Instance> instances;
  const experimental::Cost cost = instances.emplace_back(workload, originals).cost();
  const double copies =
      count_copies(originals, cost, time_once(device, [&] { instances.front().run(); }));
  while (static_cast<double>(instances.size()) < copies) {
    instances.emplace_back(workload, originals);
  }

  const double seconds = time_calls(device, [&instances] {
    for (Instance& instance : instances) instance.run();
  });
  return {instances.front().kernel().name, cost, seconds / copies};
}

}  // namespace stoker::cli
