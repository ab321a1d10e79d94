#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "stoker/dims.hpp"
#include "stoker/dtype.hpp"
#include "stoker/experimental/parameter.hpp"
#include "stoker/format.hpp"

namespace stoker::experimental {

/// What references compute in: it holds every f64 and every i64 exactly.
using Exact = long double;

/// A dense host array, as references read and write it. It is empty for an input left out.
struct Array {
  DType dtype = DType::f32;
  Dims shape = {};
  std::vector<Exact> values = {};
};

/// A seeded generator that gives the same numbers on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits();
  std::int64_t below(std::int64_t limit);
  /// In [0, 1).
  double uniform();
  /// Bell-shaped, with mean 0 and variance 1.
  double normal();

 private:
  std::uint64_t state_;
};

/// Describes an input without holding its values, which are rounded to `dtype` once drawn.
struct SampleInput {
  DType dtype = DType::f32;
  Dims shape = {};
  /// The value of the element at a row-major index. Empty for an input left out.
  std::function<Exact(Random& random, std::int64_t index)> draw = {};
  std::optional<Format> format = {};  ///< Of a quantised weight.
  bool batched = false;  ///< Its first axis is the outputs' first, whose rows are independent.
};

/// Normal floats times `scale`, or integers over the dtype's whole range.
SampleInput random_input(DType dtype, const Dims& shape, double scale = 1);

/// A call to check or to time.
struct Sample {
  std::vector<SampleInput> inputs = {};
  AnyOptions options = {};  ///< The defaults if null.
};

}  // namespace stoker::experimental
