#pragma once

#include <cstdint>

#include "ops/conv.hpp"

namespace stoker::ops {

/// The gradient of a weight or a bias, which is a sum over the pixels of all images:
///   out[group, row, channel, tap] = the sum of coarse[image, group, row, pixel] times
///                                   what the tap meets there of fine[image, group, channel].
struct PixelSum {
  /// Runs of the pixels that are summed apart, and then added in order.
  struct Parts {
    std::int64_t count;
    std::int64_t length;  ///< Even. The last one may be shorter.
  };

  [[nodiscard]] std::int64_t pixels() const { return batch * geometry.pixels(); }
  /// Enough to multiply the work of one part by `wanted`, if each still has `least` pixels. The
  /// length of a chain of additions is bounded too, and so its error.
  [[nodiscard]] Parts cut(std::int64_t wanted, std::int64_t least) const;

  const Tensor& out;
  const Tensor& coarse;
  const Tensor& fine;    ///< For a bias it is undefined, and stands for ones.
  Correlation geometry;  ///< Its inputs are the fine pixels, and its outputs the coarse.
  std::int64_t groups;
  std::int64_t batch = coarse.shape()[0];
  std::int64_t rows = coarse.shape()[1] / groups;
  std::int64_t channels = fine.defined() ? fine.shape()[1] / groups : 1;
};

/// The operands of conv2d_backward or conv_transpose2d_backward.
struct ConvBackwardCall {
  explicit ConvBackwardCall(const experimental::Call& call);

  [[nodiscard]] PixelSum weight() const;
  [[nodiscard]] PixelSum bias() const;

  const Tensor& g;
  const Tensor& x;
  const Tensor& w;
  const Tensor& dw;
  const Tensor& dbias;  ///< Undefined without a bias.
  bool transposed;
  ConvTranspose2dOptions options;
};

}  // namespace stoker::ops
