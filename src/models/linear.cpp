#include "models/linear.hpp"

#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/matmul.hpp"
#include "stoker/ops/quant.hpp"

namespace stoker::models {
namespace {

std::int64_t outputs_of(const PackedWeight& weight) {
  return weight.shape()[weight.format() ? 0 : 1];
}

void project_into(const Tensor& out, const Tensor& x, const PackedWeight& weight,
                  const Tensor& bias, const Contract& contract) {
  if (weight.format()) {
    matmul_quant_into(out, x, weight, {}, contract);
    if (bias.defined()) add_into(out, out, bias, contract);
  } else if (bias.defined()) {
    matmul_bias_into(out, x, weight, bias, {.out_dtype = out.dtype()}, contract);
  } else {
    matmul_into(out, x, weight, {.out_dtype = out.dtype()}, contract);
  }
}

}  // namespace

std::int64_t Linear::outputs() const {
  std::int64_t sum = 0;
  for (const PackedWeight& weight : weights) sum += outputs_of(weight);
  return sum;
}

Tensor Linear::operator()(const Tensor& x, const Tensor& buffer, const Contract& contract) const {
  Tensor out = buffer.slice(0, 0, x.shape()[0]);
  for (std::int64_t begin = 0; const PackedWeight& weight : weights) {
    const std::int64_t end = begin + outputs_of(weight);
    project_into(out.slice(1, begin, end), x, weight,
                 bias.defined() ? bias.slice(0, begin, end) : bias, contract);
    begin = end;
  }
  return out;
}

}  // namespace stoker::models
