#include "runtime/joining.hpp"

#include <algorithm>
#include <utility>

#include "core/layout.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker {
namespace {

bool are_alike(const Step& a, const Step& b) {
  return a.kernel == b.kernel && a.kernel->joins_calls && !a.tensors.back().defined() &&
         std::ranges::all_of(a.call.op->parameters, [&](const experimental::Parameter& parameter) {
           return parameter.get(a.options.get()) == parameter.get(b.options.get());
         });
}

bool are_independent(const StepRun& steps) {
  struct Use {
    ByteRange range;
    bool writes;
  };
  std::vector<Use> uses;
  for (const Step& step : steps) {
    for (const Tensor& output : step.call.outputs) uses.push_back({address_range(output), true});
    for (const Tensor* input : step.inputs) {
      const auto is_input = [&](const Tensor& output) { return same_view(*input, output); };
      if (input->numel() == 0 || std::ranges::any_of(step.call.outputs, is_input)) continue;
      uses.push_back({address_range(*input), false});
    }
  }
  std::ranges::sort(uses, {}, [](const Use& use) { return use.range.begin; });
  std::int64_t used_to = 0;
  std::int64_t written_to = 0;
  for (const auto& [range, writes] : uses) {
    if (range.begin < (writes ? used_to : written_to)) return false;
    used_to = std::max(used_to, range.end);
    if (writes) written_to = range.end;
  }
  return true;
}

void add_as_one(std::deque<Step>& steps, const StepRun& run) {
  std::vector<const Tensor*> inputs;
  std::vector<Tensor> outputs;
  for (const Step& step : run) {
    inputs.insert(inputs.end(), step.inputs.begin(), step.inputs.end());
    outputs.insert(outputs.end(), step.call.outputs.begin(), step.call.outputs.end());
  }
  experimental::Call call = run.front().call;
  call.inputs = inputs;
  call.outputs = outputs;
  steps.emplace_back(*run.front().kernel, call, run.front().tensors.back());
}

void add_joined(std::deque<Step>& steps, const StepRun& all) {
  for (auto first = all.begin(); first != all.end();) {
    const auto end = std::find_if_not(first + 1, all.end(),
                                      [&](const Step& next) { return are_alike(*first, next); });
    const auto length = end - first > 1 && are_independent({first, end}) ? end - first : 1;
    for (; first != end; first += length) add_as_one(steps, {first, first + length});
  }
}

}  // namespace

void join_steps(Recording& recording) {
  if (std::ranges::adjacent_find(recording.steps, are_alike) == recording.steps.end()) return;
  recording.rewrite(add_joined);
}

void run_joined(const Device& device, const std::function<void()>& calls) {
  if (Recording::current()) {
    calls();
    return;
  }
  std::deque<Step> steps;
  {
    Recording recording(device);
    calls();
    join_steps(recording);
    for (const std::shared_ptr<detail::Storage>& storage : recording.deferred) {
      storage->allocate();
      storage->awaited_capture = 0;
    }
    steps = std::move(recording.steps);
  }
  for (Step& step : steps) {
    step.call.workspace = static_cast<std::byte*>(step.tensors.back().data());
    step.call.device->launch(*step.kernel, step.call);
  }
}

}  // namespace stoker
