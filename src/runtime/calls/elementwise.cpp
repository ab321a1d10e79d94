#include "stoker/ops/elementwise.hpp"

#include <vector>

#include "ops/records.hpp"
#include "runtime/calls/call.hpp"

namespace stoker {
namespace {

Tensor call_fused(const Formula& formula, Tensor out, std::span<const Tensor> inputs,
                  const Contract& contract) {
  std::vector<const Tensor*> pointers;
  for (const Tensor& input : inputs) pointers.push_back(&input);
  const ops::FusedOptions options{formula};
  call_many<"fused_expr">({&out, 1}, pointers, &options, contract);
  return out;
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
  return call_fused(*this, {}, inputs, contract);
}

void Formula::apply_into(const Tensor& out, std::span<const Tensor> inputs,
                         const Contract& contract) const {
  call_fused(*this, given(out), inputs, contract);
}

}  // namespace stoker
