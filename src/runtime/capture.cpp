#include "stoker/capture.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "runtime/combining.hpp"
#include "runtime/fusion.hpp"
#include "runtime/joining.hpp"
#include "runtime/observer.hpp"
#include "runtime/recording.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/experimental/interlude.hpp"

namespace stoker {
namespace {

constexpr std::int64_t kAlignment = 256;
/// The least that Vulkan promises of one allocation. Only a larger tensor makes a larger arena.
constexpr std::int64_t kArenaBytes = std::int64_t{1} << 30;

/// A storage made during the capture, and the steps between which its values matter.
struct Result {
  std::shared_ptr<detail::Storage> storage;
  std::size_t first_step = 0;
  std::size_t last_step = 0;
  std::int64_t uses = 0;
  std::size_t arena = 0;
  ByteRange place = {};

  /// Nothing holds it but the steps and this record.
  [[nodiscard]] bool temporary() const { return storage.use_count() == uses + 1; }
  [[nodiscard]] std::int64_t bytes() const {
    return round_up(static_cast<std::int64_t>(storage->bytes), kAlignment);
  }
};

std::vector<Result> take_results(Recording& recording) {
  std::vector<Result> results;
  std::map<const detail::Storage*, std::size_t> index;
  for (std::shared_ptr<detail::Storage>& storage : recording.deferred) {
    index[storage.get()] = results.size();
    results.push_back({std::move(storage)});
  }
  for (std::size_t step = 0; step < recording.steps.size(); ++step) {
    for (const Tensor& tensor : recording.steps[step].tensors) {
      const auto found = index.find(detail::TensorAccess::storage(tensor).get());
      if (found == index.end()) continue;
      Result& result = results[found->second];
      if (result.uses++ == 0) result.first_step = step;
      result.last_step = step;
    }
  }
  return results;
}

/// The lowest place in `next`'s arena that none of `placed` takes while it lives.
ByteRange lowest_free_place(const Result& next, std::span<const Result> placed) {
  std::vector<ByteRange> taken;
  for (const Result& other : placed) {
    const bool meets = other.first_step <= next.last_step && next.first_step <= other.last_step;
    if (meets && other.arena == next.arena) taken.push_back(other.place);
  }
  std::ranges::sort(taken, {}, &ByteRange::begin);
  ByteRange place{0, next.bytes()};
  for (const ByteRange& range : taken) {
    if (range.overlaps(place)) place = {range.end, range.end + next.bytes()};
  }
  return place;
}

/// Gives each, from the largest down, the first place that is free. Returns the arenas' sizes.
std::vector<std::int64_t> place_temporaries(std::span<Result> temporaries) {
  std::ranges::stable_sort(temporaries, std::greater{}, &Result::bytes);
  std::vector<std::int64_t> sizes;
  for (std::size_t i = 0; i < temporaries.size(); ++i) {
    Result& next = temporaries[i];
    for (;; ++next.arena) {
      if (next.arena == sizes.size()) sizes.push_back(next.bytes());
      next.place = lowest_free_place(next, temporaries.first(i));
      if (next.place.end <= std::max(sizes[next.arena], kArenaBytes)) break;
    }
    sizes[next.arena] = std::max(sizes[next.arena], next.place.end);
  }
  return sizes;
}

/// Gives every result its memory, and returns the arenas that the temporaries share.
std::vector<Tensor> settle_memory(const Device& device, std::vector<Result> results) {
  std::vector<Result> temporaries;
  for (Result& result : results) {
    if (!result.temporary()) {
      result.storage->allocate();
      result.storage->awaited_capture = 0;
    } else if (result.uses > 0) {
      temporaries.push_back(std::move(result));
    }
  }
  std::vector<Tensor> arenas;
  for (const std::int64_t size : place_temporaries(temporaries)) {
    arenas.push_back(Tensor::empty(device, DType::u8, {size}));
  }
  for (const Result& result : temporaries) {
    result.storage->base =
        static_cast<std::byte*>(arenas[result.arena].data()) + result.place.begin;
    result.storage->awaited_capture = 0;
  }
  return arenas;
}

std::function<void()> replay_of(const Device& device,
                                std::span<const experimental::Launch> launches) {
  return [launches, lowered = device.implementation().lower(launches)] {
    if (Observer* observer = Observer::current()) {
      for (const auto& [kernel, call] : launches) observer->hand_over(*kernel, *call);
    } else {
      lowered();
    }
  };
}

}  // namespace

struct Plan::State {
  std::deque<Step> steps;
  std::vector<Tensor> arenas;
  std::vector<experimental::Launch> launches;
  /// The runs of launches, and the interludes between them.
  std::vector<std::function<void()>> parts;
};

Plan::Plan() = default;
Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

void Plan::run() const {
  require(state_ != nullptr, "the plan is empty: it was never captured, or was moved from");
  Recording::forbid("running a plan");
  for (const std::function<void()>& part : state_->parts) part();
}

std::size_t Plan::launches() const { return state_ ? state_->launches.size() : 0; }

std::size_t Plan::temporary_bytes() const {
  if (!state_) return 0;
  std::size_t bytes = 0;
  for (const Tensor& arena : state_->arenas) bytes += byte_count(arena);
  return bytes;
}

Plan capture(const Device& device, const std::function<void()>& calls) {
  require(calls != nullptr, "capture needs a function that makes the calls");
  Plan plan;
  plan.state_ = std::make_unique<Plan::State>();
  Plan::State& state = *plan.state_;
  std::vector<Result> results;
  std::vector<Interlude> interludes;
  {
    Recording recording(device);
    calls();
    fuse_elementwise_steps(recording);
    join_steps(recording);
    combine_steps(recording);
    results = take_results(recording);
    state.steps = std::move(recording.steps);
    interludes = std::move(recording.interludes);
  }
  state.arenas = settle_memory(device, std::move(results));
  for (Step& step : state.steps) {
    step.call.workspace = static_cast<std::byte*>(step.tensors.back().data());
    state.launches.push_back({step.kernel, &step.call});
  }
  std::size_t lowered = 0;
  const auto lower_up_to = [&](std::size_t end) {
    const auto launches = std::span(state.launches).subspan(lowered, end - lowered);
    if (!launches.empty()) state.parts.push_back(replay_of(device, launches));
    lowered = end;
  };
  for (Interlude& interlude : interludes) {
    lower_up_to(interlude.steps_before);
    state.parts.push_back(std::move(interlude.action));
  }
  lower_up_to(state.launches.size());
  return plan;
}

void experimental::interlude(std::function<void()> action) {
  require(action != nullptr, "an interlude needs a function");
  if (Recording* recording = Recording::current()) {
    recording->interludes.push_back({recording->steps.size(), std::move(action)});
  } else {
    action();
  }
}

}  // namespace stoker
