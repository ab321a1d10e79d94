// Choosing rows by the clock, and asking why a row was chosen.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/experimental/table.hpp"

namespace stoker::experimental {

/// An input without memory.
struct Outline {
  DType dtype = DType::f32;
  Dims shape = {};
  std::optional<Dims> strides = {};  ///< Dense if absent.
  std::optional<Packing> packing = {};
};

struct Explanation {
  std::string call;
  Cost cost;
  std::vector<Bid> bids;
  std::optional<Choice> winner;  ///< Absent if every row declines.
};

/// What the table would do with a call. It runs nothing, and the inputs may be of any size.
Explanation explain(const Operator& op, std::span<const std::optional<Outline>> inputs,
                    const Device& device, const void* options = nullptr,
                    const Contract& contract = {});

struct TuneOptions {
  /// The time to aim for. Every row is still timed once.
  double seconds = 90;
  std::function<void(std::size_t done, std::size_t total, std::string_view call)> on_progress = {};
};

struct Timed {
  Choice choice;
  double seconds = 0;
};

struct Tuned {
  std::string call;
  Timed untuned;  ///< The cost model's choice.
  Timed best;     ///< The same, unless another is clearly faster.
};

/// Runs `calls`, then times the rows and tilings of each distinct call that this thread made or
/// captured on `device`. The timings read the calls' inputs and write none of their outputs. Calls
/// that leave no choice, that update an input or that are batch invariant are left out.
std::vector<Tuned> tune(const Device& device, const std::function<void()>& calls,
                        const TuneOptions& options = {});

/// $STOKER_PROFILE, or else a file in the cache folder. Empty if there is to be no profile.
std::string default_profile_path();

/// Adds the results to the profile at `path`, which is replaced whole or not at all.
void save_profile(const std::string& path, const Device& device, std::span<const Tuned> results);

/// From now on this process chooses by the profile at `path`, or by none if that is empty. Plans
/// keep the rows that they have.
void use_profile(const std::string& path);

}  // namespace stoker::experimental
