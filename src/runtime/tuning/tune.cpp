#include <algorithm>
#include <cmath>
#include <map>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "dispatch/describe.hpp"
#include "runtime/observer.hpp"
#include "runtime/recording.hpp"
#include "runtime/tuning/outline.hpp"
#include "runtime/tuning/stopwatch.hpp"
#include "stoker/capture.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/experimental/tuning.hpp"

namespace stoker::experimental {
namespace {

/// Long enough that waiting for the device, some microseconds, does not show.
constexpr double kSampleSeconds = 5e-3;
constexpr double kMostCallsInASample = 256;
constexpr std::size_t kMostInstances = 64;
constexpr int kMostRounds = 9;
/// A candidate whose best time is this many times the leader's has lost.
constexpr double kHopeless = 1.4;
/// Less than this gain is taken for noise.
constexpr double kWorthwhile = 1.03;

/// The cost model's first.
std::vector<Choice> candidates_for(const Call& call) {
  std::vector<Choice> candidates;
  for (const Bid& bid : table().bids(call)) {
    if (bid.declined) continue;
    candidates.push_back({bid.row});
    for (const Tiling& tiling : bid.row->tilings) candidates.push_back({bid.row, tiling});
  }
  return candidates;
}

/// Calls that differ only in their tensors, as a model's layers do. Going round them finds the
/// weights as cold as the model does.
class Group {
 public:
  explicit Group(const Call& call)
      : op_(call.op),
        options_(op_->make_options ? op_->make_options(call.option_struct) : nullptr),
        contract_(call.contract),
        candidates_(candidates_for(call)) {
    for (const Tensor* input : call.inputs) {
      inputs_.push_back(input->defined() ? std::optional(outline_of(*input)) : std::nullopt);
    }
    for (const Tensor& output : call.outputs) outputs_.push_back(outline_of(output));
  }

  [[nodiscard]] bool has_choice() const { return candidates_.size() > 1; }
  [[nodiscard]] const std::vector<Choice>& candidates() const { return candidates_; }

  /// The results of a capture are not kept, or its plan could not reuse their memory.
  void add_instance(const Call& call) {
    if (instances_.size() == kMostInstances) return;
    std::vector<Tensor>& instance = instances_.emplace_back();
    for (const Tensor* input : call.inputs) {
      const bool real = input->defined() && detail::storage_of(*input).awaited_capture == 0;
      instance.push_back(real ? *input : Tensor());
    }
  }

  /// Makes the outputs, and the inputs that were not kept.
  void complete(const Device& device) {
    for (const Outline& output : outputs_) scratch_.push_back(unfilled(output, device));
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      Tensor stand_in;
      for (std::vector<Tensor>& instance : instances_) {
        if (!inputs_[i] || instance[i].defined()) continue;
        if (!stand_in.defined()) stand_in = filled(*inputs_[i], device);
        instance[i] = stand_in;
      }
    }
  }

  void run(const Choice& choice, int calls) {
    std::vector<const Tensor*> inputs(inputs_.size());
    for (int i = 0; i < calls; ++i) {
      std::ranges::transform(instances_[next_++ % instances_.size()], inputs.begin(),
                             [](const Tensor& input) { return &input; });
      dispatch(*op_, inputs, scratch_, {options_.get(), contract_, choice.row, choice.tiling});
    }
  }

 private:
  const Operator* op_;
  AnyOptions options_;
  Contract contract_;
  std::vector<Choice> candidates_;
  std::vector<std::optional<Outline>> inputs_;
  std::vector<Outline> outputs_;
  std::vector<std::vector<Tensor>> instances_;
  std::vector<Tensor> scratch_;
  std::size_t next_ = 0;
};

double seconds_of(const Device& device, const std::function<void()>& work) {
  device.synchronize();
  const Stopwatch clock;
  work();
  device.synchronize();
  return clock.seconds();
}

/// A candidate and its timings, of which there is always one.
class Runner {
 public:
  Runner(Group& group, const Choice& choice, const Device& device)
      : group_(&group), choice_(choice), device_(device) {
    // A GPU compiles the kernel on its first call, and is timed without the host's launches.
    const bool on_gpu = device.info().backend != Backend::cpu;
    if (on_gpu) group.run(choice, 1);
    const double once = seconds_of(device, [&] { group.run(choice, 1); });
    calls_ = static_cast<int>(std::min(std::ceil(kSampleSeconds / once), kMostCallsInASample));
    if (on_gpu && choice.row->capturable) {
      plan_ = capture(device, [&] { group.run(choice, calls_); });
      plan_->run();
    }
    take_sample();
  }

  void take_sample() {
    const auto work = [&] { plan_ ? plan_->run() : group_->run(choice_, calls_); };
    const double seconds = seconds_of(device_, work) / calls_;
    samples_.insert(std::ranges::upper_bound(samples_, seconds), seconds);
  }

  [[nodiscard]] double least() const { return samples_.front(); }
  [[nodiscard]] double median() const { return samples_[(samples_.size() - 1) / 2]; }
  [[nodiscard]] Timed result() const { return {choice_, median()}; }

 private:
  Group* group_;
  Choice choice_;
  Device device_;
  int calls_ = 1;  ///< In a sample.
  std::optional<Plan> plan_;
  std::vector<double> samples_;  ///< Sorted.
};

/// The other candidates, but for the tilings of rows that are far behind.
std::vector<Runner> rivals_of(const Runner& untuned, Group& group, const Device& device) {
  std::vector<Runner> rivals;
  double leader = untuned.least();
  double own_rule = leader;  // Of the row at hand.
  for (const Choice& choice : std::span(group.candidates()).subspan(1)) {
    const bool tiled = choice.tiling != Tiling{};
    if (tiled && own_rule > kHopeless * kHopeless * leader) continue;
    const double seconds = rivals.emplace_back(group, choice, device).least();
    leader = std::min(leader, seconds);
    if (!tiled) own_rule = seconds;
  }
  return rivals;
}

/// The candidates take turns, so that a machine whose speed drifts slows them all alike.
Tuned race(const std::string& call, Group group, const Device& device, double seconds) {
  const Stopwatch clock;
  group.complete(device);
  Runner untuned(group, group.candidates().front(), device);
  std::vector<Runner> rivals = rivals_of(untuned, group, device);
  for (int round = 1; round < kMostRounds && clock.seconds() < seconds; ++round) {
    double leader = untuned.least();
    for (const Runner& rival : rivals) leader = std::min(leader, rival.least());
    std::erase_if(rivals, [&](const Runner& rival) { return rival.least() > kHopeless * leader; });
    if (rivals.empty()) break;
    untuned.take_sample();
    for (Runner& rival : rivals) rival.take_sample();
  }
  const auto fastest = std::ranges::min_element(rivals, {}, &Runner::median);
  const bool wins = fastest != rivals.end() && fastest->median() * kWorthwhile < untuned.median() &&
                    fastest->least() * kWorthwhile < untuned.least();
  return {call, untuned.result(), (wins ? *fastest : untuned).result()};
}

std::map<std::string, Group> collect(const Device& device, const std::function<void()>& calls) {
  std::map<std::string, Group> groups;
  const auto see = [&](const Call& call) {
    if (call.op->aliasing == Aliasing::updates || call.contract.batch_invariant ||
        !call.device->shares_memory_with(device.implementation()) || call.output().numel() == 0) {
      return;
    }
    Group& group = groups.try_emplace(describe_call(call), call).first->second;
    if (group.has_choice()) group.add_instance(call);
  };
  const Observer observer({.see = see});
  calls();
  std::erase_if(groups, [](const auto& entry) { return !entry.second.has_choice(); });
  return groups;
}

}  // namespace

std::vector<Tuned> tune(const Device& device, const std::function<void()>& calls,
                        const TuneOptions& options) {
  require(calls != nullptr, "tuning needs a function that makes the calls");
  Recording::forbid("tuning");
  const Stopwatch clock;
  std::map<std::string, Group> groups = collect(device, calls);
  std::vector<Tuned> results;
  for (auto& [call, group] : groups) {
    if (options.on_progress) options.on_progress(results.size(), groups.size(), call);
    const auto left = static_cast<double>(groups.size() - results.size());
    results.push_back(
        race(call, std::move(group), device, (options.seconds - clock.seconds()) / left));
  }
  return results;
}

}  // namespace stoker::experimental
