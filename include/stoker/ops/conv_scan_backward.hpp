// The gradients of the convolutions and of the state-space scans. Each takes `g`, the gradient of
// its forward's y, and then the forward's own arguments. The gradient of an input has its shape,
// and is undefined if the input was left out.
#pragma once

#include "stoker/contract.hpp"
#include "stoker/ops/conv.hpp"
#include "stoker/ops/state_space.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

struct ConvGradients {
  Tensor dx;
  Tensor dw;
  Tensor dbias = {};
};

ConvGradients conv2d_backward(const Tensor& g, const Tensor& x, const Tensor& w,
                              const Tensor& bias = {}, const Conv2dOptions& options = {},
                              const Contract& contract = {});
void conv2d_backward_into(const ConvGradients& out, const Tensor& g, const Tensor& x,
                          const Tensor& w, const Tensor& bias = {},
                          const Conv2dOptions& options = {}, const Contract& contract = {});

ConvGradients conv_transpose2d_backward(const Tensor& g, const Tensor& x, const Tensor& w,
                                        const Tensor& bias = {},
                                        const ConvTranspose2dOptions& options = {},
                                        const Contract& contract = {});
void conv_transpose2d_backward_into(const ConvGradients& out, const Tensor& g, const Tensor& x,
                                    const Tensor& w, const Tensor& bias = {},
                                    const ConvTranspose2dOptions& options = {},
                                    const Contract& contract = {});

struct CausalConvGradients {
  Tensor dx;
  Tensor dw;
  Tensor dbias = {};
  Tensor dhistory = {};
};

CausalConvGradients causal_conv1d_backward(const Tensor& g, const Tensor& x, const Tensor& w,
                                           const Tensor& bias = {}, const Tensor& history = {},
                                           const CausalConv1dOptions& options = {},
                                           const Contract& contract = {});
void causal_conv1d_backward_into(const CausalConvGradients& out, const Tensor& g, const Tensor& x,
                                 const Tensor& w, const Tensor& bias = {},
                                 const Tensor& history = {},
                                 const CausalConv1dOptions& options = {},
                                 const Contract& contract = {});

struct ScanGradients {
  Tensor dx;
  Tensor ddt;
  Tensor da;
  Tensor db;
  Tensor dc;
  Tensor dh0 = {};
};

/// `gh` is the gradient of the final state h, and is zeros if left out.
ScanGradients selective_scan_backward(const Tensor& g, const Tensor& x, const Tensor& dt,
                                      const Tensor& a, const Tensor& b, const Tensor& c,
                                      const Tensor& h0 = {}, const Tensor& gh = {},
                                      const SelectiveScanOptions& options = {},
                                      const Contract& contract = {});
void selective_scan_backward_into(const ScanGradients& out, const Tensor& g, const Tensor& x,
                                  const Tensor& dt, const Tensor& a, const Tensor& b,
                                  const Tensor& c, const Tensor& h0 = {}, const Tensor& gh = {},
                                  const SelectiveScanOptions& options = {},
                                  const Contract& contract = {});

ScanGradients ssd_scan_backward(const Tensor& g, const Tensor& x, const Tensor& dt, const Tensor& a,
                                const Tensor& b, const Tensor& c, const Tensor& h0,
                                const Tensor& gh, const SsdScanOptions& options,
                                const Contract& contract = {});
void ssd_scan_backward_into(const ScanGradients& out, const Tensor& g, const Tensor& x,
                            const Tensor& dt, const Tensor& a, const Tensor& b, const Tensor& c,
                            const Tensor& h0, const Tensor& gh, const SsdScanOptions& options,
                            const Contract& contract = {});

}  // namespace stoker
