#include "backends/cpu/simd/primitives.hpp"

#include <type_traits>

#include "backends/cpu/simd/target.hpp"
#include "core/fail.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/primitives.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using expr::Primitive;

template <class T, class Function, class... Operands>
HWY_INLINE void map(T* out, std::int64_t count, Function function, const Operands*... operands) {
  for_each_step<T>(count, [&](auto step) { step.store(function(step.load(operands)...), out); });
}

template <class T>
void apply_real(Primitive primitive, const T* const* x, T* out, std::int64_t n) {
  using V = Vector<T>;
  // clang-format off
  switch (primitive) {
    case Primitive::div: map(out, n, [](V a, V b) { return a / b; }, x[0], x[1]); break;
    case Primitive::abs: map(out, n, [](V a) { return hn::Abs(a); }, x[0]); break;
    case Primitive::exp: map(out, n, [](V a) { return exp(a); }, x[0]); break;
    case Primitive::log1p: map(out, n, [](V a) { return log1p(a); }, x[0]); break;
    case Primitive::tanh: map(out, n, [](V a) { return tanh(a); }, x[0]); break;
    case Primitive::erfc: map(out, n, [](V a) { return erfc(a); }, x[0]); break;
    default: fail(ErrorCode::no_kernel, "the CPU has no step for {}", primitive);
  }
  // clang-format on
}

template <class T>
void apply(Primitive primitive, const T* const* x, T* out, std::int64_t n) {
  using V = Vector<T>;
  const auto less = [](V a, V b) { return hn::IfThenElseZero(a < b, splat<T>(1)); };
  const auto select = [](V c, V a, V b) { return hn::IfThenElse(c == splat<T>(0), b, a); };
  // clang-format off
  switch (primitive) {
    case Primitive::add: map(out, n, [](V a, V b) { return a + b; }, x[0], x[1]); break;
    case Primitive::sub: map(out, n, [](V a, V b) { return a - b; }, x[0], x[1]); break;
    case Primitive::mul: map(out, n, [](V a, V b) { return a * b; }, x[0], x[1]); break;
    case Primitive::neg: map(out, n, [](V a) { return hn::Neg(a); }, x[0]); break;
    case Primitive::less: map(out, n, less, x[0], x[1]); break;
    case Primitive::select: map(out, n, select, x[0], x[1], x[2]); break;
    // clang-format on
    default:
      if constexpr (std::is_floating_point_v<T>) {
        apply_real(primitive, x, out, n);
      } else {
        fail(ErrorCode::no_kernel, "{} is not defined on integers", primitive);
      }
  }
}

template <class T>
constexpr auto kApply = &apply<T>;

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
void apply(expr::Primitive primitive, const T* const* operands, T* out, std::int64_t count) {
  STOKER_FOR_ACTIVE_TARGET(kApply<T>)(primitive, operands, out, count);
}

template void apply(expr::Primitive, const float* const*, float*, std::int64_t);
template void apply(expr::Primitive, const double* const*, double*, std::int64_t);
template void apply(expr::Primitive, const std::int64_t* const*, std::int64_t*, std::int64_t);

}  // namespace stoker::cpu
#endif
