// The driver of formulas and casts.
#include "backends/cuda/kernels/elementwise_arguments.cuh"
#include "backends/cuda/kernels/primitives.cuh"

namespace stoker::cuda {

/// How a thread reads its run of an input.
enum class Access { whole, repeated, strided };

/// Input number kNumber, and a thread's runs of it.
template <int kNumber, class In, Access kAccess>
struct Source {
  template <int kCount>
  struct Runs {
    using Run = Vector<In, kCount>;
    /// Narrow elements would otherwise wait in a register each.
    using Held = Choose<sizeof(Run) % 4 == 0, Vector<u32, (sizeof(Run) + 3) / 4>, Run>;

    /// With kFlat, the place of a whole run follows from its `step` alone, which costs less.
    template <bool kFlat, class Arguments, class At>
    void fetch(int run, const Arguments& args, const At& at, Index step) {
      const bool dense = kFlat && kAccess == Access::whole;
      const In* first = typed<In>(args.inputs[kNumber], dense ? step * kCount : at[kNumber + 1]);
      if constexpr (kAccess == Access::whole) {
        held[run] = *reinterpret_cast<const Held*>(first);
      } else {
        Run values;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          values[i] = first[kAccess == Access::repeated ? 0 : i * args.steps[kNumber + 1]];
        }
        held[run] = bit_cast<Held>(values);
      }
    }

    Run get(int run) const { return bit_cast<Run>(held[run]); }

    Held held[kMostRuns];
  };
};

struct Cast {
  template <class Out, int kCount, class In>
  static Vector<Out, kCount> apply(const auto&, const Vector<In, kCount>& x) {
    if constexpr (kSame<Out, In>) {
      return x;
    } else {
      return narrow<Out>(widen(x));
    }
  }
};

struct SaturatingCast {
  template <class Out, int kCount, class In>
  static Vector<Out, kCount> apply(const auto&, const Vector<In, kCount>& x) {
    Vector<Out, kCount> y;
#pragma unroll
    for (int i = 0; i < kCount; ++i) y[i] = to_f8e4m3(float(widen(x[i])), true);
    return y;
  }
};

/// The host prints `Formula::of`.
template <class Formula, class T, bool kDivides = false>
struct Evaluate {
  template <class Out, int kCount, class... In>
  static Vector<Out, kCount> apply(const auto& args, const Vector<In, kCount>&... runs) {
    const T parameters[]{bit_cast<T>(Unsigned<T>(args.parameters[0])),
                         bit_cast<T>(Unsigned<T>(args.parameters[1]))};
    Vector<T, kCount> y;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const T x[]{T(widen(runs[i]))...};
      if (kDivides && x[sizeof...(In) - 1] == 0) *args.fault = Fault::remainder;
      y[i] = Formula::of(x, parameters);
    }
    return narrow<Out>(y);
  }
};

/// The last input is an integer divisor.
template <class Formula, class T>
using Divide = Evaluate<Formula, T, true>;

/// A thread loads all of its runs before it computes any. They lie a block apart.
template <class Function, class Out, int kCount, bool kFlat, int kSlots, class... Sources>
void elementwise(const ElementwiseArguments<kSlots>& args) {
  const auto place = [&](Index step, const Index* strides) {
    Offsets<kSlots + 1> at;
#pragma unroll
    for (int i = 0; i <= kSlots; ++i) at.of[i] = step * strides[i];
    return at;
  };
  const auto finish = [&]<int kLength>(Index offset, const auto&... x) {
    store(typed<Out>(args.out, offset), Function::template apply<Out, kLength>(args, x...));
  };
  const Index first = Index{blockIdx.x} * args.runs * kMapThreads + threadIdx.x;
  const int runs = min(Index{args.runs}, ceil_div<Index>(args.walk.count - first, kMapThreads));
  await_inputs();

  struct : Sources::template Runs<kCount>... {
  } all;
  Index targets[kMostRuns];
#pragma unroll
  for (int run = 0; run < kMostRuns; ++run) {
    if (run >= runs) break;
    const Index step = first + run * kMapThreads;
    const auto at = kFlat ? place(step, args.walk.axes[0].strides) : locate(args.walk, step);
    (static_cast<typename Sources::template Runs<kCount>&>(all).template fetch<kFlat>(run, args, at,
                                                                                      step),
     ...);
    targets[run] = kFlat ? step * kCount : at[0];
  }
#pragma unroll
  for (int run = 0; run < kMostRuns; ++run) {
    if (run >= runs) break;
    finish.template operator()<kCount>(
        targets[run], static_cast<typename Sources::template Runs<kCount>&>(all).get(run)...);
  }

  if constexpr (kFlat && kCount > 1) {
    if (first >= args.tail) return;
    const auto at = place(args.walk.count * kCount + first, args.steps);
    const auto single = [&](auto source) {
      source.template fetch<false>(0, args, at, 0);
      return source.get(0);
    };
    finish.template operator()<1>(at[0], single(typename Sources::template Runs<1>{})...);
  }
}

}  // namespace stoker::cuda
