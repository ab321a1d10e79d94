#include "stoker/ops/quant.hpp"

#include <array>

#include "runtime/calls/call.hpp"

namespace stoker {

using experimental::as_operand;

namespace {

void expect_one_result(const QuantizeOptions& options) {
  require(options.format != Format::nf4, "quantize: nf4 has two results; use quantize_nf4");
}

}  // namespace

Tensor quantize(const Tensor& x, const QuantizeOptions& options, const Contract& contract) {
  expect_one_result(options);
  return call<"quantize">({&x}, &options, contract);
}
void quantize_into(const Tensor& out, const Tensor& x, const QuantizeOptions& options,
                   const Contract& contract) {
  expect_one_result(options);
  call_into<"quantize">(out, {&x}, &options, contract);
}

Tensor dequantize(const Tensor& w, const DequantizeOptions& options, const Contract& contract) {
  return call<"dequantize">({&w, &options.absmax}, &options, contract);
}
void dequantize_into(const Tensor& out, const Tensor& w, const DequantizeOptions& options,
                     const Contract& contract) {
  call_into<"dequantize">(out, {&w, &options.absmax}, &options, contract);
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

Nf4Result quantize_nf4(const Tensor& x, const Nf4Options& options, const Contract& contract) {
  const QuantizeOptions all{Format::nf4, options.block_size, options.low_first};
  std::array<Tensor, 2> results;
  call_many<"quantize">(results, std::array{&x}, &all, contract);
  return {results[0], results[1]};
}
void quantize_nf4_into(const Nf4Result& out, const Tensor& x, const Nf4Options& options,
                       const Contract& contract) {
  const QuantizeOptions all{Format::nf4, options.block_size, options.low_first};
  std::array results{out.w, out.absmax};
  call_many_into<"quantize">(results, std::array{&x}, &all, contract);
}

Tensor matmul_nf4(const Tensor& x, const Tensor& w, const Tensor& absmax, const Nf4Options& options,
                  const Contract& contract) {
  return call<"matmul_nf4">({&x, &w, &absmax}, &options, contract);
}
void matmul_nf4_into(const Tensor& out, const Tensor& x, const Tensor& w, const Tensor& absmax,
                     const Nf4Options& options, const Contract& contract) {
  call_into<"matmul_nf4">(out, {&x, &w, &absmax}, &options, contract);
}

Tensor matmul_nf4(const Tensor& x, const PackedWeight& w, const Tensor& absmax,
                  const Nf4Options& options, const Contract& contract) {
  return matmul_nf4(x, as_operand(w), absmax, options, contract);
}
void matmul_nf4_into(const Tensor& out, const Tensor& x, const PackedWeight& w,
                     const Tensor& absmax, const Nf4Options& options, const Contract& contract) {
  matmul_nf4_into(out, x, as_operand(w), absmax, options, contract);
}

}  // namespace stoker
