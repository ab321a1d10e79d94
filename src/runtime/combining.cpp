#include "runtime/combining.hpp"

#include <map>
#include <mutex>
#include <utility>

namespace stoker {
namespace {

using experimental::Call;
using experimental::Kernel;
using experimental::Launch;
using experimental::Operator;

/// One of the calls of a combined step, whose operands lie end to end. It holds no tensor, since
/// the plan tells temporaries by who holds them.
struct Part {
  const Operator* op;
  experimental::AnyOptions options;
  Contract contract;
  std::size_t inputs;
  std::size_t outputs;
};
using Parts = std::vector<Part>;

std::vector<Call> calls_within(const Call& whole) {
  std::vector<Call> calls;
  Call rest = whole;
  for (const Part& part : whole.options<Parts>()) {
    Call& call = calls.emplace_back(rest);
    call.op = part.op;
    call.option_struct = part.options.get();
    call.contract = part.contract;
    call.inputs = rest.inputs.first(part.inputs);
    call.outputs = rest.outputs.first(part.outputs);
    rest.inputs = rest.inputs.subspan(part.inputs);
    rest.outputs = rest.outputs.subspan(part.outputs);
  }
  return calls;
}

experimental::Cost total_cost(const Call& whole) {
  experimental::Cost total;
  for (const Call& call : calls_within(whole)) {
    const experimental::Cost cost = experimental::cost_of(call);
    total = {total.flops + cost.flops, total.bytes + cost.bytes};
  }
  return total;
}

/// The record and the row of a combined step, which are in no table.
struct Combination {
  Combination(const Combiner& combiner, const StepRun& steps, const std::string& name)
      : op{.name = name,
           .outputs = {},
           .make_options = experimental::make_options<Parts>,
           .cost = total_cost},
        row{.op = name,
            .backend = steps.front().kernel->backend,
            .name = combiner.name,
            .run = [run = combiner.run](const Call& whole) { run(calls_within(whole)); }} {
    double most_flops = -1;
    for (const Step& step : steps) {
      const Call& call = step.call;
      for (std::size_t i = 0; i < call.inputs.size(); ++i) op.inputs.push_back(call.op->input(i));
      op.outputs.insert(op.outputs.end(), call.op->outputs.begin(), call.op->outputs.end());
      // A trace picks its ceiling by the dtypes.
      const double flops = experimental::cost_of(call).flops;
      if (flops > most_flops) row.dtypes = step.kernel->dtypes;
      most_flops = std::max(most_flops, flops);
    }
  }

  Operator op;
  Kernel row;
};

/// Kept for good, as the table's entries are: a timeline may outlive its plan.
const Combination& combination_of(const Combiner& combiner, const StepRun& steps) {
  using Key = std::pair<const Combiner*, std::vector<const Kernel*>>;
  static std::mutex mutex;
  static auto& known = *new std::map<Key, Combination>;

  Key key{&combiner, {}};
  std::string name;
  for (const Step& step : steps) {
    key.second.push_back(step.kernel);
    name += (name.empty() ? "" : "+") + step.kernel->op;
  }
  const std::scoped_lock lock(mutex);
  return known.try_emplace(key, combiner, steps, name).first->second;
}

void add_as_one(std::deque<Step>& steps, const Combiner& combiner, const StepRun& run) {
  std::vector<const Tensor*> inputs;
  std::vector<Tensor> outputs;
  Parts parts;
  for (const Step& step : run) {
    const Call& call = step.call;
    inputs.insert(inputs.end(), call.inputs.begin(), call.inputs.end());
    outputs.insert(outputs.end(), call.outputs.begin(), call.outputs.end());
    parts.push_back(
        {call.op, step.options, call.contract, call.inputs.size(), call.outputs.size()});
  }
  const Combination& combination = combination_of(combiner, run);
  const Call& first = run.front().call;
  steps.emplace_back(combination.row,
                     Call{&combination.op, first.device, inputs, outputs, &parts, first.contract},
                     Tensor());
}

void add_combined(std::deque<Step>& steps, const StepRun& all,
                  std::span<const Combiner> combiners) {
  std::vector<Launch> launches;
  for (const Step& step : all) launches.push_back({step.kernel, &step.call});
  for (auto first = all.begin(); first != all.end();) {
    const auto rest = std::span(launches).last(all.end() - first);
    const auto taker = std::ranges::find_if(
        combiners, [&](const Combiner& combiner) { return combiner.reach(rest) > 1; });
    if (taker == combiners.end()) {
      steps.emplace_back(*first->kernel, first->call, first->tensors.back());
      ++first;
    } else {
      const auto end = first + static_cast<std::ptrdiff_t>(taker->reach(rest));
      add_as_one(steps, *taker, {std::exchange(first, end), end});
    }
  }
}

}  // namespace

void combine_steps(Recording& recording) {
  const std::span<const Combiner> combiners = combiners_of(recording.device().info().backend);
  if (combiners.empty()) return;
  recording.rewrite(
      [&](std::deque<Step>& steps, const StepRun& run) { add_combined(steps, run, combiners); });
}

}  // namespace stoker
