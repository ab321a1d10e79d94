#pragma once

#include <cstddef>
#include <span>

#include "stoker/experimental/device_interface.hpp"
#include "stoker/experimental/kernel.hpp"

namespace stoker {

/// A backend's offer to do neighbouring steps of a plan in one launch. That launch writes all of
/// their outputs, with the bits that their rows would have given, and has no workspace.
struct Combiner {
  const char* name;
  /// How many of the launches it takes, from the first. Their addresses may be made up.
  std::size_t (*reach)(std::span<const experimental::Launch> launches);
  void (*run)(std::span<const experimental::Call> calls);
};

}  // namespace stoker
