#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/kernels/rope.cuh"

namespace stoker::cuda {

/// A thread turns kRun pairs, which it reads as two runs, or passes one run through.
template <class T, class Table, int kRun, bool kInterleaved>
void rope(const RopeArguments& args) {
  const Index pairs = args.rotated / 2;
  for (Index item = grid_thread(); item < args.rows.count * args.row_items;
       item += grid_threads()) {
    const Offsets<3> at = locate(args.rows, item / args.row_items);
    const Index pair = item % args.row_items * kRun;
    const Index first = kInterleaved ? 2 * pair : pair;
    const Index second = first + (kInterleaved ? kRun : pairs);
    T* y = typed<T>(args.y, at[0]);
    const T* x = typed<T>(args.x, at[1]);
    await_inputs();

    if (pair >= pairs) {
      store(y + pair + pairs, load<kRun>(x + pair + pairs));
      continue;
    }
    const auto both_runs = [&]<class U>(const U* line) {
      const Vector<Vector<U, kRun>, 2> runs{load<kRun>(line + first), load<kRun>(line + second)};
      return widen(bit_cast<Vector<U, 2 * kRun>>(runs));
    };
    auto values = both_runs(x);
    const Index row = args.positions.data ? read_index(args.positions, at[2]) : at[2];
    if (row < 0 || row >= args.table_rows) {
      *args.fault = Fault::rope;
      continue;
    }
    const auto cos = both_runs(typed<Table>(args.cos, row * args.cos_stride));
    const auto sin = both_runs(typed<Table>(args.sin, row * args.sin_stride));
#pragma unroll
    for (int n = 0; n < kRun; ++n) {
      const int i = kInterleaved ? 2 * n : n;
      const int j = kInterleaved ? i + 1 : i + kRun;
      const Wide<T> a = values[i];
      const Wide<T> b = values[j];
      values[i] = turned<Wide<T>>(a, cos[i], -b, args.backward ? -sin[j] : sin[i]);
      values[j] = turned<Wide<T>>(b, cos[j], a, args.backward ? -sin[i] : sin[j]);
    }
    const auto runs = bit_cast<Vector<Vector<T, kRun>, 2>>(narrow<T>(values));
    store(y + first, runs[0]);
    store(y + second, runs[1]);
  }
}

/// A thread sums the gradients of one pair in a row of the tables, over the tokens that used it.
template <class T, class Table>
void rope_tables(const RopeTableArguments& args) {
  await_inputs();
  for (Index item = grid_thread(); item < args.table_rows * args.pairs; item += grid_threads()) {
    const Index row = item / args.pairs;
    const Index i = item % args.pairs * (args.interleaved ? 2 : 1);
    const Index j = i + (args.interleaved ? 1 : args.pairs);
    const bool picked = args.positions.data != nullptr;
    Wide<T> sums[4] = {};
    for (Index sequence = 0; sequence < args.sequences; ++sequence) {
      for (Index step = picked ? 0 : row; step < (picked ? args.steps : row + 1); ++step) {
        if (picked && read_index(args.positions, sequence * args.sequence_stride + step) != row) {
          continue;
        }
        for (Index head = 0; head < args.heads; ++head) {
          const auto at = locate(args.rows, (sequence * args.heads + head) * args.steps + step);
          const T* g = typed<T>(args.g, at[0]);
          const T* x = typed<T>(args.x, at[1]);
          sums[0] += widen(g[i]) * widen(x[i]);
          sums[1] += widen(g[j]) * widen(x[j]);
          sums[2] -= widen(g[i]) * widen(x[j]);
          sums[3] += widen(g[j]) * widen(x[i]);
        }
      }
    }
    Table* dcos = typed<Table>(args.sums, row * 2 * args.pairs);
    Table* dsin = dcos + args.table_rows * 2 * args.pairs;
    dcos[i] = narrow<Table>(sums[0]);
    dcos[j] = narrow<Table>(sums[1]);
    dsin[i] = narrow<Table>(sums[2]);
    dsin[j] = narrow<Table>(sums[3]);
  }
}

}  // namespace stoker::cuda
