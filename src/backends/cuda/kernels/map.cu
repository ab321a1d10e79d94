// The elementwise driver, which serves formulas, casts, copies and cache writes.
#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

// The primitives that a printed formula calls. Integers come as i64, and wrap.
// clang-format off
template <class T> T op_add(T a, T b) { return a + b; }
template <class T> T op_sub(T a, T b) { return a - b; }
template <class T> T op_mul(T a, T b) { return a * b; }
template <class T> T op_div(T a, T b) { return a / b; }
template <class T> T op_neg(T x) { return -x; }
template <class T> T op_less(T a, T b) { return a < b; }
template <class T> T op_select(T condition, T a, T b) { return condition != 0 ? a : b; }
template <class T> T op_abs(T x) { return fabs(x); }
template <class T> T op_exp(T x) { return exp(x); }
template <class T> T op_log1p(T x) { return log1p(x); }
template <class T> T op_tanh(T x) { return tanh(x); }
template <class T> T op_erfc(T x) { return erfc(x); }
inline i64 op_add(i64 a, i64 b) { return u64(a) + u64(b); }
inline i64 op_sub(i64 a, i64 b) { return u64(a) - u64(b); }
inline i64 op_mul(i64 a, i64 b) { return u64(a) * u64(b); }
inline i64 op_neg(i64 x) { return -u64(x); }
inline float op_nan() { return not_a_number(); }
inline float op_infinity() { return infinity(); }
// clang-format on

struct Copy {
  template <class Out>
  static Out apply(const Out* x) {
    return x[0];
  }
};

struct Cast {
  template <class Out, class In>
  static Out apply(const In* x) {
    return narrow<Out>(widen(x[0]));
  }
};

struct SaturatingCast {
  template <class Out, class In>
  static Out apply(const In* x) {
    return to_f8e4m3(float(widen(x[0])), true);
  }
};

/// The host prints `Formula::evaluate` for the inputs at hand.
template <class Formula>
struct Evaluate {
  template <class Out, class In>
  static Out apply(const In* x) {
    return narrow<Out>(Formula::template evaluate<Wide<In>>(x));
  }
};

template <class Function, class Out, class In, int kInputs, int kCount, int kSlots>
void map(const MapArguments<kSlots>& args) {
  Index step = grid_thread();
  Offsets<kSlots + 1> at = locate(args.walk, step);
  await_inputs();

  Out* out = typed<Out>(args.out);
  if (args.position.data) {
    const Index position = read_index(args.position, 0);
    if (position < 0 || position > args.last_position) {
      if (step == 0) *args.fault = Fault::cache_write_at;
      return;
    }
    out += position * args.step;
  }

  while (step < args.walk.count) {
    Vector<In, kCount> inputs[kInputs];
#pragma unroll
    for (int i = 0; i < kInputs; ++i)
      inputs[i] = load<kCount>(typed<In>(args.inputs[i], at[i + 1]));
    Vector<Out, kCount> results;
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      In x[kInputs];
#pragma unroll
      for (int i = 0; i < kInputs; ++i) x[i] = inputs[i][e];
      results[e] = Function::template apply<Out>(x);
    }
    store(out + at[0], results);
    step += grid_threads();
    if (step < args.walk.count) at = locate(args.walk, step);
  }
}

}  // namespace stoker::cuda
