#include "dispatch/selection.hpp"

#include "core/layout.hpp"
#include "dispatch/rows.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker {

using experimental::Call;
using experimental::Kernel;

namespace {

bool has_packed_input(const Call& call) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.op->input(i).packable && experimental::packing_of(call.input(i))) return true;
  }
  return false;
}

}  // namespace

experimental::Decline decline(const Kernel& row, const Call& call, bool capturing) {
  const experimental::Guarantee& promised = *row.guarantee;
  const Contract& asked = call.contract;
  if (promised.precision > asked.precision) return "it is less precise than the contract asks";
  if (asked.repeatable && !promised.repeatable) return "it is not repeatable";
  if (asked.batch_invariant && !promised.batch_invariant) return "it is not batch invariant";
  if (capturing && !row.capturable) return "it cannot be captured";
  if (row.packed != has_packed_input(call)) {
    return row.packed ? "it takes only a packed weight" : "it takes no packed weight";
  }
  return row.supports ? row.supports(call) : nullptr;
}

double estimate_seconds(const Kernel& row, const Call& call) {
  // Two rows that are each invariant still differ from each other, so size must not choose.
  if (call.contract.batch_invariant) return 1 / row.efficiency.compute;

  double copied_bytes = 0;
  const auto count_copy = [&](const Tensor& operand) {
    if (fits(row.layouts, operand) || experimental::packing_of(operand)) return;
    copied_bytes += 2 * static_cast<double>(byte_count(operand));
  };
  for (const Tensor* input : call.inputs) count_copy(*input);
  for (const Tensor& output : call.outputs) count_copy(output);

  const experimental::Cost cost = experimental::cost_of(call);
  const experimental::PeakRates& peak = call.device->peak_rates();
  return cost.flops / (peak.flops_per_second * row.efficiency.compute) +
         (cost.bytes / row.efficiency.memory + copied_bytes) / peak.bytes_per_second;
}

}  // namespace stoker
