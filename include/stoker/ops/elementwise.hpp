#pragma once

#include <cstdint>
#include <optional>

#include "stoker/contract.hpp"
#include "stoker/expr.hpp"
#include "stoker/scalar.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

// Binary operators broadcast as NumPy does. `out` may be exactly one of the inputs.
#define STOKER_UNARY(name, ...)                                                        \
  Tensor name(const Tensor& x, const Contract& contract = {});                         \
  void name##_into(const Tensor& out, const Tensor& x, const Contract& contract = {}); \
  Expr name(const Expr& x);
#define STOKER_BINARY(name, a, b, ...)                                          \
  Tensor name(const Tensor& a, const Tensor& b, const Contract& contract = {}); \
  void name##_into(const Tensor& out, const Tensor& a, const Tensor& b,         \
                   const Contract& contract = {});                              \
  Expr name(const Expr& a, const Expr& b);
#include "stoker/ops/elementwise.def"
#undef STOKER_UNARY
#undef STOKER_BINARY

/// For an integer tensor, both must be whole numbers.
struct AffineOptions {
  Scalar scale = 1;
  Scalar shift = 0;
};

/// scale * x + shift, rounded once.
Tensor affine(const Tensor& x, const AffineOptions& options, const Contract& contract = {});
void affine_into(const Tensor& out, const Tensor& x, const AffineOptions& options,
                 const Contract& contract = {});
Expr affine(const Expr& x, const AffineOptions& options);

struct ClampOptions {
  std::optional<Scalar> min = {};
  std::optional<Scalar> max = {};
};

/// minimum(maximum(x, min), max).
Tensor clamp(const Tensor& x, const ClampOptions& options, const Contract& contract = {});
void clamp_into(const Tensor& out, const Tensor& x, const ClampOptions& options,
                const Contract& contract = {});
Expr clamp(const Expr& x, const ClampOptions& options);

struct PowIntOptions {
  std::optional<std::int64_t> n = {};  ///< Required, and within the range of i32.
};

Tensor pow_int(const Tensor& x, const PowIntOptions& options, const Contract& contract = {});
void pow_int_into(const Tensor& out, const Tensor& x, const PowIntOptions& options,
                  const Contract& contract = {});
Expr pow_int(const Expr& x, const PowIntOptions& options);

/// `a` where `mask`, which is bool or u8, is set, else `b`. All three broadcast.
Tensor where(const Tensor& mask, const Tensor& a, const Tensor& b, const Contract& contract = {});
void where_into(const Tensor& out, const Tensor& mask, const Tensor& a, const Tensor& b,
                const Contract& contract = {});
Expr where(const Expr& mask, const Expr& a, const Expr& b);

struct MaskedFillOptions {
  std::optional<Scalar> value = {};  ///< Required. It is cast to x's dtype.
};

/// `value` where `mask`, which broadcasts to x, is set, else x.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const MaskedFillOptions& options,
                   const Contract& contract = {});
void masked_fill_into(const Tensor& out, const Tensor& x, const Tensor& mask,
                      const MaskedFillOptions& options, const Contract& contract = {});

}  // namespace stoker
