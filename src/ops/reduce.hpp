#pragma once

#include <array>
#include <cstdint>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/reduce.hpp"

namespace stoker::ops {

enum class Fold : std::uint8_t { sum, mean, max, min, argmax, argmin };

constexpr bool adds(Fold fold) { return fold == Fold::sum || fold == Fold::mean; }
constexpr bool gives_index(Fold fold) { return fold == Fold::argmax || fold == Fold::argmin; }
constexpr bool seeks_least(Fold fold) { return fold == Fold::min || fold == Fold::argmin; }

/// A bit for each axis of x.
struct AxisSet {
  static constexpr AxisSet only(int axis) { return {1U << static_cast<unsigned>(axis)}; }
  [[nodiscard]] constexpr bool has(int axis) const { return (bits & only(axis).bits) != 0; }

  unsigned bits = 0;
};

// The axes of `shape` that each option struct names. They refuse options that do not suit it.
AxisSet listed_axes(const Dims& shape, const void* reduce_options);
AxisSet single_axis(const Dims& shape, const void* arg_reduce_options);
AxisSet broadcast_axes(const Dims& shape, const void* to_shape_options);

/// A reducing operator, as kernels see it.
struct Reduction {
  const char* name;
  Fold fold;
  AxisSet (*axes)(const Dims& shape, const void* options);
  const char* summary;
};

inline constexpr std::array kReductions{
    Reduction{"sum", Fold::sum, listed_axes, "The sum over some axes; i64 for integers"},
    Reduction{"mean", Fold::mean, listed_axes, "The mean over some axes"},
    Reduction{"amax", Fold::max, listed_axes,
              "The largest element over some axes, or NaN if any is"},
    Reduction{"amin", Fold::min, listed_axes, "The least element over some axes, or NaN if any is"},
    Reduction{"argmax", Fold::argmax, single_axis,
              "The index of the first NaN, or else the first largest element, along one axis"},
    Reduction{"argmin", Fold::argmin, single_axis,
              "The index of the first NaN, or else the first least element, along one axis"},
    Reduction{"sum_to_shape", Fold::sum, broadcast_axes,
              "The sum over the axes along which `shape` broadcasts to x; i64 for integers"},
    Reduction{"amax_to_shape", Fold::max, broadcast_axes,
              "The largest element over the axes along which `shape` broadcasts to x"}};

}  // namespace stoker::ops
