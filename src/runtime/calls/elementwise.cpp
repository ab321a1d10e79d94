#include "stoker/ops/elementwise.hpp"

#include <vector>

#include "ops/elementwise.hpp"
#include "runtime/calls/call.hpp"
#include "stoker/experimental/trace.hpp"

namespace stoker {
namespace {

std::vector<const Tensor*> pointers_to(std::span<const Tensor> inputs) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(inputs.size());
  for (const Tensor& input : inputs) pointers.push_back(&input);
  return pointers;
}

Expr trace(std::string_view op, const Expr& x, const void* options) {
  return experimental::trace(experimental::table().find(op), {&x, 1}, options);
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

Tensor affine(const Tensor& x, const AffineOptions& options, const Contract& contract) {
  return call<"affine">({&x}, &options, contract);
}
void affine_into(const Tensor& out, const Tensor& x, const AffineOptions& options,
                 const Contract& contract) {
  call_into<"affine">(out, {&x}, &options, contract);
}
Expr affine(const Expr& x, const AffineOptions& options) { return trace("affine", x, &options); }

Tensor clamp(const Tensor& x, const ClampOptions& options, const Contract& contract) {
  return call<"clamp">({&x}, &options, contract);
}
void clamp_into(const Tensor& out, const Tensor& x, const ClampOptions& options,
                const Contract& contract) {
  call_into<"clamp">(out, {&x}, &options, contract);
}
Expr clamp(const Expr& x, const ClampOptions& options) { return trace("clamp", x, &options); }

Tensor pow_int(const Tensor& x, const PowIntOptions& options, const Contract& contract) {
  return call<"pow_int">({&x}, &options, contract);
}
void pow_int_into(const Tensor& out, const Tensor& x, const PowIntOptions& options,
                  const Contract& contract) {
  call_into<"pow_int">(out, {&x}, &options, contract);
}
Expr pow_int(const Expr& x, const PowIntOptions& options) { return trace("pow_int", x, &options); }

Tensor where(const Tensor& mask, const Tensor& a, const Tensor& b, const Contract& contract) {
  return call<"where">({&mask, &a, &b}, nullptr, contract);
}
void where_into(const Tensor& out, const Tensor& mask, const Tensor& a, const Tensor& b,
                const Contract& contract) {
  call_into<"where">(out, {&mask, &a, &b}, nullptr, contract);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const MaskedFillOptions& options,
                   const Contract& contract) {
  return call<"masked_fill">({&x, &mask}, &options, contract);
}
void masked_fill_into(const Tensor& out, const Tensor& x, const Tensor& mask,
                      const MaskedFillOptions& options, const Contract& contract) {
  call_into<"masked_fill">(out, {&x, &mask}, &options, contract);
}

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
