#include "stoker/ops/conv_scan_backward.hpp"

#include <array>

#include "runtime/calls/call.hpp"

namespace stoker {
namespace {

/// Gradient i is that of the input after input i, and is undefined where that was left out.
template <OperatorName kName, class Gradients, std::size_t kCount>
Gradients gradients(InputList inputs, const void* options, const Contract& contract) {
  std::array<Tensor, kCount> outputs;
  call_many<kName>(outputs, inputs, options, contract);
  for (std::size_t i = 0; i < kCount; ++i) {
    if (!inputs.begin()[i + 1]->defined()) outputs[i] = {};
  }
  return std::apply([](const auto&... each) { return Gradients{each...}; }, outputs);
}

template <OperatorName kName, std::size_t kCount>
void gradients_into(std::array<Tensor, kCount> outputs, InputList inputs, const void* options,
                    const Contract& contract) {
  for (std::size_t i = 0; i < kCount; ++i) {
    require(outputs[i].defined() || !inputs.begin()[i + 1]->defined(), "{}: output {} is undefined",
            kName.letters, i);
  }
  call_many<kName>(outputs, inputs, options, contract);
}

std::array<Tensor, 6> listed(const ScanGradients& out) {
  return {out.dx, out.ddt, out.da, out.db, out.dc, out.dh0};
}

}  // namespace

ConvGradients conv2d_backward(const Tensor& g, const Tensor& x, const Tensor& w, const Tensor& bias,
                              const Conv2dOptions& options, const Contract& contract) {
  return gradients<"conv2d_backward", ConvGradients, 3>({&g, &x, &w, &bias}, &options, contract);
}
void conv2d_backward_into(const ConvGradients& out, const Tensor& g, const Tensor& x,
                          const Tensor& w, const Tensor& bias, const Conv2dOptions& options,
                          const Contract& contract) {
  gradients_into<"conv2d_backward">(std::array{out.dx, out.dw, out.dbias}, {&g, &x, &w, &bias},
                                    &options, contract);
}

ConvGradients conv_transpose2d_backward(const Tensor& g, const Tensor& x, const Tensor& w,
                                        const Tensor& bias, const ConvTranspose2dOptions& options,
                                        const Contract& contract) {
  return gradients<"conv_transpose2d_backward", ConvGradients, 3>({&g, &x, &w, &bias}, &options,
                                                                  contract);
}
void conv_transpose2d_backward_into(const ConvGradients& out, const Tensor& g, const Tensor& x,
                                    const Tensor& w, const Tensor& bias,
                                    const ConvTranspose2dOptions& options,
                                    const Contract& contract) {
  gradients_into<"conv_transpose2d_backward">(std::array{out.dx, out.dw, out.dbias},
                                              {&g, &x, &w, &bias}, &options, contract);
}

CausalConvGradients causal_conv1d_backward(const Tensor& g, const Tensor& x, const Tensor& w,
                                           const Tensor& bias, const Tensor& history,
                                           const CausalConv1dOptions& options,
                                           const Contract& contract) {
  return gradients<"causal_conv1d_backward", CausalConvGradients, 4>({&g, &x, &w, &bias, &history},
                                                                     &options, contract);
}
void causal_conv1d_backward_into(const CausalConvGradients& out, const Tensor& g, const Tensor& x,
                                 const Tensor& w, const Tensor& bias, const Tensor& history,
                                 const CausalConv1dOptions& options, const Contract& contract) {
  gradients_into<"causal_conv1d_backward">(std::array{out.dx, out.dw, out.dbias, out.dhistory},
                                           {&g, &x, &w, &bias, &history}, &options, contract);
}

ScanGradients selective_scan_backward(const Tensor& g, const Tensor& x, const Tensor& dt,
                                      const Tensor& a, const Tensor& b, const Tensor& c,
                                      const Tensor& h0, const Tensor& gh,
                                      const SelectiveScanOptions& options,
                                      const Contract& contract) {
  return gradients<"selective_scan_backward", ScanGradients, 6>({&g, &x, &dt, &a, &b, &c, &h0, &gh},
                                                                &options, contract);
}
void selective_scan_backward_into(const ScanGradients& out, const Tensor& g, const Tensor& x,
                                  const Tensor& dt, const Tensor& a, const Tensor& b,
                                  const Tensor& c, const Tensor& h0, const Tensor& gh,
                                  const SelectiveScanOptions& options, const Contract& contract) {
  gradients_into<"selective_scan_backward">(listed(out), {&g, &x, &dt, &a, &b, &c, &h0, &gh},
                                            &options, contract);
}

ScanGradients ssd_scan_backward(const Tensor& g, const Tensor& x, const Tensor& dt, const Tensor& a,
                                const Tensor& b, const Tensor& c, const Tensor& h0,
                                const Tensor& gh, const SsdScanOptions& options,
                                const Contract& contract) {
  return gradients<"ssd_scan_backward", ScanGradients, 6>({&g, &x, &dt, &a, &b, &c, &h0, &gh},
                                                          &options, contract);
}
void ssd_scan_backward_into(const ScanGradients& out, const Tensor& g, const Tensor& x,
                            const Tensor& dt, const Tensor& a, const Tensor& b, const Tensor& c,
                            const Tensor& h0, const Tensor& gh, const SsdScanOptions& options,
                            const Contract& contract) {
  gradients_into<"ssd_scan_backward">(listed(out), {&g, &x, &dt, &a, &b, &c, &h0, &gh}, &options,
                                      contract);
}

}  // namespace stoker
