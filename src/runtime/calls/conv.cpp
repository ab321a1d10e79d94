#include "stoker/ops/conv.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {

Tensor conv2d(const Tensor& x, const Tensor& w, const Tensor& bias, const Conv2dOptions& options,
              const Contract& contract) {
  return call<"conv2d">({&x, &w, &bias}, &options, contract);
}
void conv2d_into(const Tensor& out, const Tensor& x, const Tensor& w, const Tensor& bias,
                 const Conv2dOptions& options, const Contract& contract) {
  call_into<"conv2d">(out, {&x, &w, &bias}, &options, contract);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& w, const Tensor& bias,
                        const ConvTranspose2dOptions& options, const Contract& contract) {
  return call<"conv_transpose2d">({&x, &w, &bias}, &options, contract);
}
void conv_transpose2d_into(const Tensor& out, const Tensor& x, const Tensor& w, const Tensor& bias,
                           const ConvTranspose2dOptions& options, const Contract& contract) {
  call_into<"conv_transpose2d">(out, {&x, &w, &bias}, &options, contract);
}

}  // namespace stoker
