#pragma once

#include <cstdint>
#include <optional>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

struct CausalConv1dOptions {
  bool silu = false;  ///< Applied before the result is rounded.
};

/// Convolves each channel of `x` [B, C, L] with its own taps `w` [C, K], the last of which meets
/// the current step. `bias` is [C]. `history` [B, C, K - 1] precedes `x`, and is zeros if left out.
Tensor causal_conv1d(const Tensor& x, const Tensor& w, const Tensor& bias = {},
                     const Tensor& history = {}, const CausalConv1dOptions& options = {},
                     const Contract& contract = {});
void causal_conv1d_into(const Tensor& out, const Tensor& x, const Tensor& w,
                        const Tensor& bias = {}, const Tensor& history = {},
                        const CausalConv1dOptions& options = {}, const Contract& contract = {});

/// At each step of a scan, h = exp(dt * a) * h + dt * b * x, and y is the sum of h * c over the N
/// states. h starts as `h0`, or as zeros if that is left out.
struct ScanResult {
  Tensor y;  ///< Shaped as x. It may be written over x.
  Tensor h;  ///< The state after the last step. It may be written over h0.
};

struct SelectiveScanOptions {
  bool softplus = false;  ///< Applied to dt first.
};

/// Mamba's scan: `x` and `dt` [B, L, D], `a` [D, N], `b` and `c` [B, L, N], `h0` [B, D, N].
ScanResult selective_scan(const Tensor& x, const Tensor& dt, const Tensor& a, const Tensor& b,
                          const Tensor& c, const Tensor& h0 = {},
                          const SelectiveScanOptions& options = {}, const Contract& contract = {});
void selective_scan_into(const ScanResult& out, const Tensor& x, const Tensor& dt, const Tensor& a,
                         const Tensor& b, const Tensor& c, const Tensor& h0 = {},
                         const SelectiveScanOptions& options = {}, const Contract& contract = {});

struct SsdScanOptions {
  /// Required. It is only a hint: a kernel may cut the steps as suits its device.
  std::optional<std::int64_t> chunk_size = {};
};

/// Mamba-2's scan: `x` [B, L, H, P], `dt` [B, L, H], `a` [H], `b` and `c` [B, L, G, N], and `h0`
/// [B, H, P, N]. Runs of H / G heads share a group.
ScanResult ssd_scan(const Tensor& x, const Tensor& dt, const Tensor& a, const Tensor& b,
                    const Tensor& c, const Tensor& h0, const SsdScanOptions& options,
                    const Contract& contract = {});
void ssd_scan_into(const ScanResult& out, const Tensor& x, const Tensor& dt, const Tensor& a,
                   const Tensor& b, const Tensor& c, const Tensor& h0,
                   const SsdScanOptions& options, const Contract& contract = {});

}  // namespace stoker
