// Random programs of operators on overlapping views, with what the references make of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stoker/experimental/table.hpp"

namespace stoker::test {

/// The values that feed later calls are small integers, so every dtype and every order of
/// additions gives exactly the reference's.
struct Chain {
  struct Buffer {
    DType dtype = DType::f32;
    std::vector<float> initial;  ///< Empty for one that a call makes.
    std::vector<float> expected;
    bool exact = true;  ///< Else it holds a rounded result, which nothing reads.
    bool kept = true;   ///< Else a plan may fuse it away, or reuse its memory.
  };

  struct View {
    std::size_t buffer = 0;
    Dims shape;
    Dims strides;
    std::int64_t offset = 0;
  };

  struct Step {
    const experimental::Operator* op = nullptr;
    experimental::AnyOptions options;
    std::vector<View> inputs;
    View output;
    bool makes_output = true;
  };

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
};

Chain random_chain(std::uint64_t seed);

/// A line for each step.
std::string describe(const Chain& chain);

}  // namespace stoker::test
