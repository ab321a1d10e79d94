// Which elements of a run of memory a tensor shows.
#pragma once

#include <cstdint>
#include <optional>

#include "stoker/tensor.hpp"

namespace stoker::tape {

/// A tensor without its memory.
struct View {
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;  ///< Of the first element, from the start of the run.

  /// The same elements of `run`, a dense vector.
  [[nodiscard]] Tensor of(const Tensor& run) const {
    return run.as_strided(shape, strides, offset);
  }
  /// With an extent of 1 on each axis that is broadcast.
  [[nodiscard]] View without_repeats() const;
  [[nodiscard]] bool has_strides_of(const Tensor& tensor) const;
  /// New memory without gaps, whose axes lie in the same order as these.
  [[nodiscard]] Tensor allocate(const Device& device, DType dtype) const;

  friend bool operator==(const View&, const View&) = default;
};

/// Columns `begin` to `end - 1` of a run that is seen as rows of `period` elements. Any slice on
/// one axis of a dense tensor is a band, however it was reshaped or transposed since.
struct Band {
  std::int64_t period;
  std::int64_t begin;
  std::int64_t end;

  [[nodiscard]] std::int64_t width() const { return end - begin; }
  [[nodiscard]] bool is_whole() const { return width() == period; }
};

/// The band of a run of `size` elements that `view` shows, each element once, if there is one.
std::optional<Band> band_of(const View& view, std::int64_t size);

/// False if it is certain that no element is in both, as for the column blocks of a matrix.
bool may_meet(const Tensor& a, const Tensor& b);

}  // namespace stoker::tape
