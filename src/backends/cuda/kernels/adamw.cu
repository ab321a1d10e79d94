// One step of AdamW on a `gpu::AdamWBatch`. Each block works within one parameter.
#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/training_arguments.cuh"

namespace stoker::cuda {

/// The elements from `first` on of a tensor, four at most.
struct FourElements {
  template <class T>
  Vector<Wide<T>, 4> read(const void* data) const {
    T* elements = typed<T>(data);
    return widen(whole ? load<4>(elements + first)
                       : Line<T, 4, false>{elements, count}.read(first));
  }

  template <class T, class W>
  void write(void* data, const Vector<W, 4>& values) const {
    if (whole) {
      store(typed<T>(data, first), narrow<T>(values));
    } else {
      Line<T, 4, false>{typed<T>(data), count}.write(first, narrow<T>(values));
    }
  }

  Index first;
  Index count;  ///< Of the tensor.
  bool whole;   ///< There are four, and they are aligned.
};

template <class P, class G, class M>
void adamw(const AdamWArguments& args) {
  using W = Wide<P>;
  int number = 0;
#pragma unroll
  for (int jump = AdamWArguments::kMost / 2; jump > 0; jump /= 2) {
    if (number + jump < args.count && args.members[number + jump].first_block <= blockIdx.x) {
      number += jump;
    }
  }
  const AdamWArguments::Member& own = args.members[number];
  const Index begin = Index{blockIdx.x - own.first_block} * AdamWArguments::kBlockElements;
  const Index end = min(begin + AdamWArguments::kBlockElements, own.count);
  await_inputs();

  const W step = args.steps.data ? W(read_index(args.steps, 0)) : W(args.step);
  const W lr = args.lrs.data ? read_float<W>(args.lrs, 0) : W(args.lr);
  const W scale = args.grad_scales.data ? read_float<W>(args.grad_scales, 0) : W(args.grad_scale);
  if (step <= 0) {
    *args.fault = Fault::adamw_update;
    return;
  }
  // 1 - beta^step, from a logarithm taken in f64. In this form nothing cancels.
  const W step_size = lr / -expm1(step * W(args.logs[0]));
  const W root_scale = rsqrt(-expm1(step * W(args.logs[1])));
  const W decay = fma(-lr, W(args.weight_decay), W(1));
  const W betas[]{W(args.betas[0]), W(args.betas[1])};
  const W rests[]{W(args.rests[0]), W(args.rests[1])};
  const W eps = W(args.eps);

#pragma unroll 1
  for (Index first = begin + 4 * threadIdx.x; first < end; first += 4 * blockDim.x) {
    const FourElements run{first, own.count, own.in_runs && first + 4 <= own.count};
    auto p = run.read<P>(own.p);
    auto m = run.read<M>(own.m);
    auto v = run.read<M>(own.v);
    const auto g = run.read<G>(own.g);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const W gradient = g[i] * scale;
      m[i] = fma(m[i], betas[0], gradient * rests[0]);
      v[i] = fma(v[i], betas[1], gradient * rests[1] * gradient);
      p[i] = fma(-step_size, m[i] / fma(sqrt(v[i]), root_scale, eps), p[i] * decay);
    }
    run.write<P>(own.p, p);
    run.write<M>(own.m, m);
    run.write<M>(own.v, v);
    if constexpr (kSame<P, f32>) {
      if (own.rounded && own.rounded_type == Type::bf16) run.write<bf16>(own.rounded, p);
      if (own.rounded && own.rounded_type == Type::f16) run.write<f16>(own.rounded, p);
    }
  }
}

}  // namespace stoker::cuda
