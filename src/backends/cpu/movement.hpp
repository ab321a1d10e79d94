#pragma once

#include <cstdint>

#include "backends/cpu/line.hpp"
#include "ops/index_map.hpp"

namespace stoker::cpu {

/// Carries out a map, as all or part of a call.
void move(const experimental::Call& call, ops::IndexMap map);

/// Throws out_of_range.
[[noreturn]] void reject_index(const experimental::Call& call, std::int64_t index,
                               std::int64_t last);

/// Calls `function` with a pointer to the first of `indices`.
template <class Function>
void with_indices(const Line& indices, const Function& function) {
  if (indices.dtype == DType::i64) {
    function(indices.as<const std::int64_t>());
  } else if (indices.dtype == DType::i32) {
    function(indices.as<const std::int32_t>());
  } else {
    function(indices.as<const std::uint32_t>());
  }
}

/// Calls `function` with a zero of the unsigned type that is as wide as `dtype`.
template <class Function>
void with_bits_of(DType dtype, const Function& function) {
  // NOLINTBEGIN(bugprone-branch-clone): the arguments' types differ
  switch (size_of(dtype)) {
    case 1: function(std::uint8_t{}); break;
    case 2: function(std::uint16_t{}); break;
    case 4: function(std::uint32_t{}); break;
    default: function(std::uint64_t{});
  }
  // NOLINTEND(bugprone-branch-clone)
}

}  // namespace stoker::cpu
