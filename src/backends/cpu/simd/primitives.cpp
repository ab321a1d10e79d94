#include "backends/cpu/simd/primitives.hpp"

#include <utility>

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/primitives.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/primitives-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using expr::Primitive;

template <class T, Primitive kPrimitive>
void over_arrays(const T* const* operands, T* out, std::int64_t count) {
  constexpr int kArity = expr::arity(kPrimitive);
  const T* a = operands[0];
  const T* b = operands[std::min(1, kArity - 1)];
  const T* c = operands[kArity - 1];
  // One loop for the tail too, so that the long functions are compiled once.
  for (std::int64_t i = 0; i < count; i += kLanes<T>) {
    const bool whole = i + kLanes<T> <= count;
    const TailStep tail{i, static_cast<std::size_t>(count - i)};
    const auto read = [&](const T* x) STOKER_INLINE {
      return HWY_LIKELY(whole) ? load(x + i) : tail.load(x, T{1});
    };
    const Vector<T> results = evaluate<kPrimitive>(read(a), read(b), read(c));
    HWY_LIKELY(whole) ? store(results, out + i) : tail.store(results, out);
  }
}

constexpr auto kFirst = static_cast<std::size_t>(Primitive::add);

template <class T, std::size_t... kIndex>
constexpr auto table_of(std::index_sequence<kIndex...> /*primitives*/) {
  return std::array{&over_arrays<T, static_cast<Primitive>(kFirst + kIndex)>...};
}

template <class T>
constexpr auto kFunctions = table_of<T>(
    std::make_index_sequence<static_cast<std::size_t>(expr::last_primitive(dtype_of<T>())) + 1 -
                             kFirst>());

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
ArrayFunction<T> array_function(expr::Primitive primitive) {
  const auto index = static_cast<std::size_t>(primitive) - HWY_STATIC_DISPATCH(kFirst);
  const auto& functions = STOKER_FOR_ACTIVE_TARGET(kFunctions<T>);
  require(index < functions.size(), "{} is not defined on {}", primitive, dtype_of<T>());
  return functions[index];
}

template ArrayFunction<float> array_function(expr::Primitive);
template ArrayFunction<double> array_function(expr::Primitive);
template ArrayFunction<std::int32_t> array_function(expr::Primitive);
template ArrayFunction<std::int64_t> array_function(expr::Primitive);

}  // namespace stoker::cpu
#endif
