#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

/// Moves rows as words of kBytes, whatever they hold.
template <int kBytes>
void gather(const GatherArguments& args) {
  using Word = Vector<u8, kBytes>;
  await_inputs();
  for (Index i = grid_thread(); i < args.count * args.width; i += grid_threads()) {
    const Index row = read_index(args.ids, i / args.width);
    if (row < 0 || row >= args.table_rows) {
      *args.fault = Fault::embedding;
      continue;
    }
    *typed<Word>(args.out, i) =
        *typed<Word>(args.table, row * args.row_stride + i % args.width * args.column_stride);
  }
}

}  // namespace stoker::cuda
