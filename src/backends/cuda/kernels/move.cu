// The driver of index maps. `gpu::MovePlan` says which kernel suits which map.
#include "backends/cuda/kernels/index_map.cuh"

namespace stoker::cuda {

/// What a kernel holds kCount elements in.
template <class T, int kCount>
using Unit = Choose<sizeof(T) * kCount == 16, Chunk, Vector<T, kCount>>;

template <class To, class From, int kRun, int kItems>
void move_units(const MoveArguments& args) {
  using Source = Unit<From, kRun>;
  Index place;
  Row row = own_row(args, place);
  await_inputs();
  if (grid_thread() >= args.threads || !look_up(args, row)) return;

  const MoveArguments::Axis& columns = args.axes[0];
  Source values[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const Index column = place + i * args.row_threads;
    values[i] = filled<Source>(args.fill);
    if (column >= columns.extent) continue;
    const Index at = source_position(column - row.before, row.length, args.border);
    if (at >= 0) values[i] = *typed<Source>(args.from, row.from + at * columns.from_step);
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const Index column = place + i * args.row_threads;
    if (column >= columns.extent) continue;
    auto* to = typed<Unit<To, kRun>>(args.to, row.to + column * columns.to_step);
    if constexpr (kSame<To, From>) {
      *to = values[i];
    } else {
      *to = narrow<To>(bit_cast<Vector<From, kRun>>(values[i]));
    }
  }
}

template <class T, class Entry, int kItems>
void move_gathers(const MoveArguments& args) {
  Index place;
  const Row row = own_row(args, place);
  await_inputs();
  if (grid_thread() >= args.threads) return;

  // Past the end, a thread repeats its first column, which keeps branches from between the loads.
  const MoveArguments::Axis& axis = args.axes[0];
  Index columns[kItems];
  Entry indices[kItems];
  bool in_range = true;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    columns[i] = place + i * args.row_threads < axis.extent ? place + i * args.row_threads : place;
    indices[i] = *typed<Entry>(args.indices.data, row.index + columns[i] * axis.index_step);
    in_range &= u64(Index{indices[i]}) < u64(args.last_index + 1);
  }
  if (!in_range) {
    *args.fault = args.fault_code;
    return;
  }
  T values[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    values[i] = *typed<T>(args.from,
                          row.from + indices[i] * args.lookup_step + columns[i] * axis.from_step);
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i)
    *typed<T>(args.to, row.to + columns[i] * axis.to_step) = values[i];
}

/// From any alignment, with the widest loads that stay inside the 16 bytes.
template <class T>
Chunk load_chunk(const T* from) {
  const auto address = reinterpret_cast<u64>(from);
  if (address % 16 == 0) return *typed<Chunk>(from);
  Chunk chunk;
  if (sizeof(T) >= 4 || address % 4 == 0) {
#pragma unroll
    for (int i = 0; i < 4; ++i) chunk[i] = *typed<u32>(from, i);
    return chunk;
  }
  const u32 head = -address % 4;
  const u8* bytes = typed<u8>(from);
  u32 words[5]{};
#pragma unroll
  for (int i = 0; i < 3; ++i) words[i + 1] = *typed<u32>(bytes + head, i);
  if constexpr (sizeof(T) == 2) {
    words[0] = u32{*typed<u16>(from)} << 16;
    words[4] = *typed<u16>(from, 7);
  } else {
    words[0] = (bytes[0] | bytes[1] << 8 | bytes[2] << 16) << 8 * (4 - head);
    words[4] = u32(bytes[13] | bytes[14] << 8 | bytes[15] << 16) >> 8 * (head - 1);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) chunk[i] = __funnelshift_r(words[i], words[i + 1], 8 * (4 - head));
  return chunk;
}

/// A dense row of the target, and its source.
template <class T>
struct ChunkedRow {
  static constexpr int kRun = 16 / sizeof(T);

  /// Chunks are aligned in memory, so the first may begin before the row.
  Index first_column(Index chunk) const {
    return chunk * kRun - Index(reinterpret_cast<u64>(to) % 16 / sizeof(T));
  }
  bool is_whole(Index first) const { return first >= 0 && first + kRun <= width; }

  Chunk read(Index first) const {
    Index at = first - before;
    if (border == Border::circular && at >= length) at = source_position(at, length, border);
    if (is_whole(first) && at >= 0 && at + kRun <= length && step != 0) {
      const Chunk chunk = load_chunk(step > 0 ? from + at : from - at - (kRun - 1));
      return step > 0 ? chunk : reversed<T>(chunk);
    }
    if (border == Border::constant && (at + kRun <= 0 || at >= length)) return filled<Chunk>(fill);
    Vector<T, kRun> values;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      values[i] = T(fill);
      if (first + i < 0 || first + i >= width) continue;
      const Index position = source_position(at + i, length, border);
      if (position >= 0) values[i] = from[position * step];
    }
    return bit_cast<Chunk>(values);
  }

  void write(Index first, const Chunk& chunk) const {
    if (is_whole(first)) {
      store_chunk(to + first, chunk);
      return;
    }
    const auto values = bit_cast<Vector<T, kRun>>(chunk);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (first + i >= 0 && first + i < width) to[first + i] = values[i];
    }
  }

  template <int kItems>
  void move(Index place, Index row_threads) const {
    Chunk chunks[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) chunks[i] = read(first_column(place + i * row_threads));
#pragma unroll
    for (int i = 0; i < kItems; ++i) write(first_column(place + i * row_threads), chunks[i]);
  }

  T* to;
  const T* from;
  Index width;
  Index length;
  Index before = 0;
  int step = 1;
  Border border = Border::constant;
  u64 fill = 0;
};

template <class T, int kItems>
void move_chunks(const MoveArguments& args) {
  Index place;
  Row row = own_row(args, place);
  await_inputs();
  if (grid_thread() >= args.threads || !look_up(args, row)) return;
  const ChunkedRow<T> chunks{typed<T>(args.to, row.to),
                             typed<T>(args.from, row.from),
                             args.axes[0].extent,
                             row.length,
                             row.before,
                             int(args.axes[0].from_step),
                             args.border,
                             args.fill};
  chunks.template move<kItems>(place, args.row_threads);
}

template <class T, int kItems>
void move_pieces(const PiecesArguments& args) {
  int own = args.count - 1;
  while (args.pieces[own].first_block > blockIdx.x) --own;
  const PiecesArguments::Piece& piece = args.pieces[own];
  const Index thread = grid_thread() - piece.first_block * blockDim.x;
  const Index row = thread / piece.row_threads;
  await_inputs();
  if (thread >= piece.threads) return;
  const ChunkedRow<T> chunks{typed<T>(piece.to, row * piece.to_step),
                             typed<T>(piece.from, row * piece.from_step), piece.width, piece.width};
  chunks.template move<kItems>(thread - row * piece.row_threads, piece.row_threads);
}

}  // namespace stoker::cuda
