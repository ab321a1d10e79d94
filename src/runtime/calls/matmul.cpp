#include "stoker/ops/matmul.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {

using experimental::as_operand;

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options,
              const Contract& contract) {
  return call<"matmul">({&a, &b}, &options, contract);
}
void matmul_into(const Tensor& out, const Tensor& a, const Tensor& b, const MatmulOptions& options,
                 const Contract& contract) {
  call_into<"matmul">(out, {&a, &b}, &options, contract);
}

Tensor matmul(const Tensor& a, const PackedWeight& b, const MatmulOptions& options,
              const Contract& contract) {
  return call<"matmul">({&a, &as_operand(b)}, &options, contract);
}
void matmul_into(const Tensor& out, const Tensor& a, const PackedWeight& b,
                 const MatmulOptions& options, const Contract& contract) {
  call_into<"matmul">(out, {&a, &as_operand(b)}, &options, contract);
}

Tensor matmul_bias(const Tensor& a, const Tensor& b, const Tensor& bias,
                   const MatmulOptions& options, const Contract& contract) {
  return call<"matmul_bias">({&a, &b, &bias}, &options, contract);
}
void matmul_bias_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias,
                      const MatmulOptions& options, const Contract& contract) {
  call_into<"matmul_bias">(out, {&a, &b, &bias}, &options, contract);
}

Tensor matmul_bias(const Tensor& a, const PackedWeight& b, const Tensor& bias,
                   const MatmulOptions& options, const Contract& contract) {
  return call<"matmul_bias">({&a, &as_operand(b), &bias}, &options, contract);
}
void matmul_bias_into(const Tensor& out, const Tensor& a, const PackedWeight& b, const Tensor& bias,
                      const MatmulOptions& options, const Contract& contract) {
  call_into<"matmul_bias">(out, {&a, &as_operand(b), &bias}, &options, contract);
}

Tensor matmul_rows(const Tensor& a, const Tensor& b, const Tensor& rows,
                   const MatmulOptions& options, const Contract& contract) {
  return call<"matmul_rows">({&a, &b, &rows}, &options, contract);
}
void matmul_rows_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& rows,
                      const MatmulOptions& options, const Contract& contract) {
  call_into<"matmul_rows">(out, {&a, &b, &rows}, &options, contract);
}

Tensor matmul_rows(const Tensor& a, const PackedWeight& b, const Tensor& rows,
                   const MatmulOptions& options, const Contract& contract) {
  return call<"matmul_rows">({&a, &as_operand(b), &rows}, &options, contract);
}
void matmul_rows_into(const Tensor& out, const Tensor& a, const PackedWeight& b, const Tensor& rows,
                      const MatmulOptions& options, const Contract& contract) {
  call_into<"matmul_rows">(out, {&a, &as_operand(b), &rows}, &options, contract);
}

}  // namespace stoker
