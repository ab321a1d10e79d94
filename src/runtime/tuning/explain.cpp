#include <algorithm>

#include "dispatch/describe.hpp"
#include "runtime/observer.hpp"
#include "runtime/recording.hpp"
#include "runtime/tuning/outline.hpp"
#include "stoker/error.hpp"
#include "stoker/experimental/tuning.hpp"

namespace stoker::experimental {
namespace {

Explanation explanation_of(const Call& call) {
  Explanation found{describe_call(call), cost_of(call), table().bids(call), std::nullopt};
  if (std::ranges::count(found.bids, nullptr, &Bid::declined) > 0) {
    found.winner = table().select(call, false);
  }
  return found;
}

}  // namespace

Explanation explain(const Operator& op, std::span<const std::optional<Outline>> inputs,
                    const Device& device, const void* options, const Contract& contract) {
  // In a recording, tensors get made-up addresses and calls are not launched.
  const Recording recording(device);
  std::vector<Tensor> tensors(inputs.size());
  std::vector<const Tensor*> pointers(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) tensors[i] = unfilled(*inputs[i], device);
    pointers[i] = &tensors[i];
  }
  std::vector<Tensor> outputs(op.outputs.size());
  Explanation found;
  // Any later calls are the dense copies that the winner needs.
  const Observer observer({.see = [&found](const Call& call) {
    if (found.bids.empty()) found = explanation_of(call);
  }});
  try {
    dispatch(op, pointers, outputs, {.options = options, .contract = contract});
  } catch (const Error& error) {
    if (found.bids.empty() || error.code() != ErrorCode::no_kernel) throw;
  }
  return found;
}

}  // namespace stoker::experimental
