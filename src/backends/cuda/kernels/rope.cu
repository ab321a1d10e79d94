#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

/// A thread turns one pair, or passes one element through.
template <class T, class Table>
void rope(const RopeArguments& args) {
  using W = Wide<T>;
  const Index pairs = args.rotated / 2;
  for (Index item = grid_thread(); item < args.rows.count * args.row_items;
       item += grid_threads()) {
    const Offsets<3> at = locate(args.rows, item / args.row_items);
    const Index pair = item % args.row_items;
    const Index i = args.interleaved ? 2 * pair : pair;
    const Index j = args.interleaved ? i + 1 : i + pairs;
    T* y = typed<T>(args.y, at[0]);
    const T* x = typed<T>(args.x, at[1]);
    await_inputs();

    if (pair >= pairs) {
      y[pair + pairs] = x[pair + pairs];
      continue;
    }
    const W first = widen(x[i]);
    const W second = widen(x[j]);
    const Index row = args.positions.data ? read_index(args.positions, at[2]) : at[2];
    if (row < 0 || row >= args.table_rows) {
      *args.fault = Fault::rope;
      continue;
    }
    const Table* cos = typed<Table>(args.cos, row * args.cos_stride);
    const Table* sin = typed<Table>(args.sin, row * args.sin_stride);
    const W first_sine = args.backward ? -widen(sin[j]) : widen(sin[i]);
    const W second_sine = args.backward ? -widen(sin[i]) : widen(sin[j]);
    const W turned_first = first * widen(cos[i]) - second * first_sine;
    const W turned_second = second * widen(cos[j]) + first * second_sine;
    y[i] = narrow<T>(turned_first);
    y[j] = narrow<T>(turned_second);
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
