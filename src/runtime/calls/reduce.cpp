#include "stoker/ops/reduce.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {

Tensor sum(const Tensor& x, const ReduceOptions& options, const Contract& contract) {
  return call<"sum">({&x}, &options, contract);
}
void sum_into(const Tensor& out, const Tensor& x, const ReduceOptions& options,
              const Contract& contract) {
  call_into<"sum">(out, {&x}, &options, contract);
}

Tensor mean(const Tensor& x, const ReduceOptions& options, const Contract& contract) {
  return call<"mean">({&x}, &options, contract);
}
void mean_into(const Tensor& out, const Tensor& x, const ReduceOptions& options,
               const Contract& contract) {
  call_into<"mean">(out, {&x}, &options, contract);
}

Tensor amax(const Tensor& x, const ReduceOptions& options, const Contract& contract) {
  return call<"amax">({&x}, &options, contract);
}
void amax_into(const Tensor& out, const Tensor& x, const ReduceOptions& options,
               const Contract& contract) {
  call_into<"amax">(out, {&x}, &options, contract);
}

Tensor amin(const Tensor& x, const ReduceOptions& options, const Contract& contract) {
  return call<"amin">({&x}, &options, contract);
}
void amin_into(const Tensor& out, const Tensor& x, const ReduceOptions& options,
               const Contract& contract) {
  call_into<"amin">(out, {&x}, &options, contract);
}

Tensor argmax(const Tensor& x, const ArgReduceOptions& options, const Contract& contract) {
  return call<"argmax">({&x}, &options, contract);
}
void argmax_into(const Tensor& out, const Tensor& x, const ArgReduceOptions& options,
                 const Contract& contract) {
  call_into<"argmax">(out, {&x}, &options, contract);
}

Tensor argmin(const Tensor& x, const ArgReduceOptions& options, const Contract& contract) {
  return call<"argmin">({&x}, &options, contract);
}
void argmin_into(const Tensor& out, const Tensor& x, const ArgReduceOptions& options,
                 const Contract& contract) {
  call_into<"argmin">(out, {&x}, &options, contract);
}

Tensor sum_to_shape(const Tensor& x, const ToShapeOptions& options, const Contract& contract) {
  return call<"sum_to_shape">({&x}, &options, contract);
}
void sum_to_shape_into(const Tensor& out, const Tensor& x, const ToShapeOptions& options,
                       const Contract& contract) {
  call_into<"sum_to_shape">(out, {&x}, &options, contract);
}

Tensor amax_to_shape(const Tensor& x, const ToShapeOptions& options, const Contract& contract) {
  return call<"amax_to_shape">({&x}, &options, contract);
}
void amax_to_shape_into(const Tensor& out, const Tensor& x, const ToShapeOptions& options,
                        const Contract& contract) {
  call_into<"amax_to_shape">(out, {&x}, &options, contract);
}

Tensor cumsum(const Tensor& x, const CumsumOptions& options, const Contract& contract) {
  return call<"cumsum">({&x}, &options, contract);
}
void cumsum_into(const Tensor& out, const Tensor& x, const CumsumOptions& options,
                 const Contract& contract) {
  call_into<"cumsum">(out, {&x}, &options, contract);
}

}  // namespace stoker
