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

double count_copies(const std::vector<Tensor>& inputs, const experimental::Cost& cost,
                    double seconds) {
  double held = 0;
  for (const Tensor& input : inputs) {
    held += static_cast<double>(input.numel()) * static_cast<double>(size_of(input.dtype()));
  }
  return std::ceil(std::min({kRotatedBytes / cost.bytes, kMostCopies, kMostHeldBytes / held,
                             kLongestRoundSeconds / seconds}));
}

/// Only a matrix can be packed.
bool has_packable_weight(const experimental::Operator& op, const experimental::Sample& sample) {
  for (std::size_t i = 0; i < sample.inputs.size(); ++i) {
    if (op.input(i).packable && sample.inputs[i].shape.size() == 2) return true;
  }
  return false;
}

}  // namespace

std::vector<Workload> benchmarks_of(const experimental::Operator& op, std::optional<DType> dtype,
                                    const Contract& contract) {
  std::vector<Workload> workloads;
  for (const experimental::Signature& dtypes : op.signatures) {
    if (!op.benchmarks || (dtype && dtypes.front() != *dtype)) continue;
    for (const experimental::Sample& sample : op.benchmarks(dtypes)) {
      workloads.push_back({&op, sample, false, contract, dtypes});
      if (has_packable_weight(op, sample))
        workloads.push_back({&op, sample, true, contract, dtypes});
    }
  }
  return workloads;
}

/// A workload with operands of its own.
class Rotation::Instance {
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

Rotation::Rotation(const Workload& workload, const Device& device) {
  std::vector<Tensor> originals = make_inputs(*workload.op, workload.sample, device, false);
  // A cost may look at any optional input.
  originals.resize(std::max(originals.size(), workload.op->inputs.size()));

  instances_.emplace_back(workload, originals);
  const double wanted = count_copies(originals, cost(), time_once(device, [this] { run(); }));
  while (static_cast<double>(copies()) < wanted) instances_.emplace_back(workload, originals);
}

Rotation::~Rotation() = default;

void Rotation::run() {
  for (Instance& instance : instances_) instance.run();
}

std::size_t Rotation::copies() const { return instances_.size(); }

const experimental::Kernel& Rotation::kernel() const { return instances_.front().kernel(); }

experimental::Cost Rotation::cost() const { return instances_.front().cost(); }

Timing measure(const Workload& workload, const Device& device) {
  Rotation rotation(workload, device);
  const double seconds = time_calls(device, [&rotation] { rotation.run(); });
  return {rotation.kernel().name, rotation.cost(),
          seconds / static_cast<double>(rotation.copies())};
}

}  // namespace stoker::cli
