#pragma once

#include <array>
#include <cstdint>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/conv.hpp"

namespace stoker::ops {

inline constexpr std::array kConvolutions{"conv2d", "conv_transpose2d"};

/// One axis of a cross-correlation: at output o, tap t meets the input at origin + o * stride +
/// t * dilation, or a zero if there is none.
struct ConvAxis {
  std::int64_t inputs;
  std::int64_t outputs;
  std::int64_t taps;
  std::int64_t origin;
  std::int64_t stride;
  std::int64_t dilation;
  // Where those taps lie in w, and those outputs in y.
  std::int64_t first_tap = 0;
  std::int64_t tap_step = 1;
  std::int64_t first_output = 0;
  std::int64_t output_step = 1;
};

/// What kernels compute. conv2d is one. In conv_transpose2d, outputs that lie a whole number of
/// strides apart meet the same taps, and each such phase is one.
struct Correlation {
  [[nodiscard]] std::int64_t pixels() const { return down.outputs * across.outputs; }
  [[nodiscard]] std::int64_t taps() const { return down.taps * across.taps; }

  ConvAxis down;
  ConvAxis across;
};

/// The option struct of either, as the one that has all fields.
ConvTranspose2dOptions conv_options(bool transposed, const void* given);

/// The operands of conv2d or conv_transpose2d.
struct ConvCall {
  explicit ConvCall(const experimental::Call& call);

  [[nodiscard]] std::int64_t phases() const;
  /// The first has the most outputs.
  [[nodiscard]] Correlation phase(std::int64_t index) const;
  /// Of w, seen as [groups, out_channels, in_channels, Kh, Kw].
  [[nodiscard]] std::array<std::int64_t, 5> weight_strides() const;

  const Tensor& x;
  const Tensor& w;
  const Tensor& bias;
  bool transposed;
  ConvTranspose2dOptions options;  ///< For conv2d, with no output padding.
  std::int64_t batch = 0;
  std::int64_t in_channels = 0;  ///< Of one group, and so are the next.
  std::int64_t out_channels = 0;
  HeightWidth out_size = 0;
};

}  // namespace stoker::ops
