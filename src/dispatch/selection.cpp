#include "dispatch/selection.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "dispatch/profile.hpp"
#include "dispatch/rows.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker {

using experimental::Bid;
using experimental::Call;
using experimental::Choice;
using experimental::Kernel;

namespace {

bool has_packed_input(const Call& call) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.op->input(i).packable && experimental::packing_of(call.input(i))) return true;
  }
  return false;
}

/// Includes the dense copies that the row needs.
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

std::vector<Bid> by_cost(Rows rows, const Call& call) {
  std::vector<Bid> bids;
  bids.reserve(rows.size());
  for (const Kernel* row : rows) {
    const Bid bid{row, estimate_seconds(*row, call)};
    bids.insert(std::ranges::upper_bound(bids, bid.seconds, {}, &Bid::seconds), bid);
  }
  return bids;
}

const Kernel& cheapest(Rows rows, const Call& call, bool capturing) {
  // Rows are asked in order of cost, as a vendor's row may load its library to answer.
  std::vector<Bid> bids = by_cost(rows, call);
  for (Bid& bid : bids) {
    bid.declined = decline(*bid.row, call, capturing);
    if (bid.declined == nullptr) return *bid.row;
  }
  std::string reasons;
  for (const Bid& bid : bids) reasons += text("\n  {}: {}", bid.row->name, bid.declined);
  fail(ErrorCode::no_kernel, "no {} kernel takes this call:{}", call.device->info().backend,
       reasons);
}

Choice choose(Rows rows, const Call& call, bool capturing) {
  if (!call.contract.batch_invariant) {
    const std::optional<Choice> tuned = Profile::in_use().choice_for(rows, call);
    if (tuned && !decline(*tuned->row, call, capturing)) return *tuned;
  }
  return {&cheapest(rows, call, capturing)};
}

}  // namespace stoker
