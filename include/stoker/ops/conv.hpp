#pragma once

#include <cstdint>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

/// A number for each axis of an image. A single one stands for both.
struct HeightWidth {
  HeightWidth(std::int64_t both) : height(both), width(both) {}
  HeightWidth(std::int64_t down, std::int64_t across) : height(down), width(across) {}

  std::int64_t height;
  std::int64_t width;
};

struct Conv2dOptions {
  HeightWidth stride = 1;
  HeightWidth padding = 0;  ///< Zeros, on both sides.
  HeightWidth dilation = 1;
  /// Cuts the input and the output channels into this many runs, which meet only each other.
  std::int64_t groups = 1;
};

/// The cross-correlation of x [B, Ci, H, W] with w [Co, Ci / groups, Kh, Kw]. `bias` is [Co], and
/// may be left out as `{}`.
Tensor conv2d(const Tensor& x, const Tensor& w, const Tensor& bias = {},
              const Conv2dOptions& options = {}, const Contract& contract = {});
void conv2d_into(const Tensor& out, const Tensor& x, const Tensor& w, const Tensor& bias = {},
                 const Conv2dOptions& options = {}, const Contract& contract = {});

struct ConvTranspose2dOptions {
  HeightWidth stride = 1;
  HeightWidth padding = 0;         ///< Taken off both sides of the result.
  HeightWidth output_padding = 0;  ///< Added after its end. Below the stride or the dilation.
  HeightWidth dilation = 1;
  std::int64_t groups = 1;
};

/// The transpose of `conv2d`, with w [Ci, Co / groups, Kh, Kw]: each x[i] times w[k] is added at
/// i * stride + k * dilation - padding.
Tensor conv_transpose2d(const Tensor& x, const Tensor& w, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {}, const Contract& contract = {});
void conv_transpose2d_into(const Tensor& out, const Tensor& x, const Tensor& w,
                           const Tensor& bias = {}, const ConvTranspose2dOptions& options = {},
                           const Contract& contract = {});

}  // namespace stoker
