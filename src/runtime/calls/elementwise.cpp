#include "stoker/ops/elementwise.hpp"

#include <vector>

#include "ops/records.hpp"
#include "runtime/calls/call.hpp"

namespace stoker {
namespace {

std::vector<const Tensor*> pointers_to(std::span<const Tensor> inputs) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(inputs.size());
  for (const Tensor& input : inputs) pointers.push_back(&input);
  return pointers;
}

}  // namespace

#define STOKER_UNARY(name, ...)                                                    \
  Tensor name(const Tensor& x, const Contract& contract) {                         \
    return call<#name>({&x}, nullptr, contract);                                   \
  }                                                                                \
  void name##_into(const Tensor& out, const Tensor& x, const Contract& contract) { \
    call_into<#name>(out, {&x}, nullptr, contract);                                \
  }
#define STOKER_BINARY(name, ...)                                            \
  Tensor name(const Tensor& a, const Tensor& b, const Contract& contract) { \
    return call<#name>({&a, &b}, nullptr, contract);                        \
  }                                                                         \
  void name##_into(const Tensor& out, const Tensor& a, const Tensor& b,     \
                   const Contract& contract) {                              \
    call_into<#name>(out, {&a, &b}, nullptr, contract);                     \
  }
#include "stoker/ops/elementwise.def"

Tensor Formula::apply(std::span<const Tensor> inputs, const Contract& contract) const {
  const ops::FusedOptions options{*this};
  Tensor out;
  call_many<"fused_expr">({&out, 1}, pointers_to(inputs), &options, contract);
  return out;
}

void Formula::apply_into(const Tensor& out, std::span<const Tensor> inputs,
                         const Contract& contract) const {
  const ops::FusedOptions options{*this};
  Tensor outputs[]{out};
  call_many_into<"fused_expr">(outputs, pointers_to(inputs), &options, contract);
}

}  // namespace stoker
