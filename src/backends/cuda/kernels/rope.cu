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
    const W turned_first = first * widen(cos[i]) - second * widen(sin[i]);
    const W turned_second = second * widen(cos[j]) + first * widen(sin[j]);
    y[i] = narrow<T>(turned_first);
    y[j] = narrow<T>(turned_second);
  }
}

}  // namespace stoker::cuda
