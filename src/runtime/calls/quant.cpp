#include "stoker/ops/quant.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {

using experimental::as_operand;

Tensor quantize(const Tensor& x, const QuantOptions& options, const Contract& contract) {
  return call<"quantize">({&x}, &options, contract);
}
void quantize_into(const Tensor& out, const Tensor& x, const QuantOptions& options,
                   const Contract& contract) {
  call_into<"quantize">(out, {&x}, &options, contract);
}

Tensor dequantize(const Tensor& w, const DequantizeOptions& options, const Contract& contract) {
  return call<"dequantize">({&w}, &options, contract);
}
void dequantize_into(const Tensor& out, const Tensor& w, const DequantizeOptions& options,
                     const Contract& contract) {
  call_into<"dequantize">(out, {&w}, &options, contract);
}

Tensor matmul_quant(const Tensor& x, const Tensor& w, const QuantOptions& options,
                    const Contract& contract) {
  return call<"matmul_quant">({&x, &w}, &options, contract);
}
void matmul_quant_into(const Tensor& out, const Tensor& x, const Tensor& w,
                       const QuantOptions& options, const Contract& contract) {
  call_into<"matmul_quant">(out, {&x, &w}, &options, contract);
}

Tensor matmul_quant(const Tensor& x, const PackedWeight& w, const QuantOptions& options,
                    const Contract& contract) {
  return call<"matmul_quant">({&x, &as_operand(w)}, &options, contract);
}
void matmul_quant_into(const Tensor& out, const Tensor& x, const PackedWeight& w,
                       const QuantOptions& options, const Contract& contract) {
  call_into<"matmul_quant">(out, {&x, &as_operand(w)}, &options, contract);
}

}  // namespace stoker
