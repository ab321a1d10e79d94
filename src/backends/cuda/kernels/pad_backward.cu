// A thread gathers the copies of a few elements of one row, which lie `row_threads` apart.
#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/training_arguments.cuh"

namespace stoker::cuda {

/// A call, since few elements need it and it takes many registers.
template <class T>
__noinline__ Wide<T> sum_in_border(const ops::PaddedAxis& axis, const T* g, Index i) {
  Wide<T> sum = 0;
#pragma unroll 1
  for (Index copy = axis.copies(i) - 1; copy > 0; --copy) sum += widen(g[axis.offset(i, copy)]);
  return sum;
}

template <class T>
void pad_backward(const PadBackwardArguments& args) {
  constexpr int kItems = PadBackwardArguments::kItems;
  const ops::PaddedAxis& inner = args.padding.axes[0];
  const Index row = grid_thread() / args.row_threads;
  const Index first = grid_thread() - row * args.row_threads;
  const Index reach = inner.mode == inner.constant ? 0 : max(inner.before, inner.after) + 1;
  await_inputs();
  if (grid_thread() >= args.threads) return;

  Wide<T> sums[kItems] = {};
  for (Index copy = 0, copies = 1; copy < copies; ++copy) {
    const ops::PaddedAxes::RowCopy source = args.padding.copy_of_row(row, copy);
    copies = source.copies;
    const T* g = typed<T>(args.g, source.offset);
    T inside[kItems];  // These loads are in flight together.
#pragma unroll
    for (int n = 0; n < kItems; ++n) {
      inside[n] = g[inner.before + min(first + n * args.row_threads, inner.length - 1)];
    }
#pragma unroll
    for (int n = 0; n < kItems; ++n) {
      const Index i = first + n * args.row_threads;
      sums[n] += widen(inside[n]);
      // Only positions that lie about a border's width from either end have further copies.
      if (i >= inner.length || (i >= reach && i < inner.length - reach)) continue;
      sums[n] += sum_in_border(inner, g, i);
    }
  }
#pragma unroll
  for (int n = 0; n < kItems; ++n) {
    const Index i = first + n * args.row_threads;
    if (i < inner.length) *typed<T>(args.dx, row * inner.length + i) = narrow<T>(sums[n]);
  }
}

}  // namespace stoker::cuda
