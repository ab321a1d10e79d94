// Long rows of an index map. A warp cuts its part of one into runs whose sources are evenly spaced,
// so that borders and alignment are settled once a run, and not once a chunk.
#include "backends/cuda/kernels/index_map.cuh"

namespace stoker::cuda {

/// Calls `finish(chunk, fetch(chunk))` on each of `count`, with several fetches in flight.
template <class Fetch, class Finish>
void for_each_chunk(int count, Fetch fetch, Finish finish) {
  constexpr int kBatch = 4;
#pragma unroll 1
  for (int first = lane(); first < count; first += 32 * kBatch) {
    decltype(fetch(0)) held[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + 32 * i < count) held[i] = fetch(first + 32 * i);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + 32 * i < count) finish(first + 32 * i, held[i]);
    }
  }
}

/// Writes `count` aligned chunks. If `from` is not aligned to a word, up to three bytes on either
/// side of the source are read too.
template <class T, int kStep>
void write_chunks(Chunk* to, const T* from, int count) {
  const auto address = reinterpret_cast<u64>(kStep > 0 ? from : from + 1 - 16 / sizeof(T));
  const auto put = [=](int i, const Chunk& chunk) {
    store_chunk(to + i, kStep > 0 ? chunk : reversed<T>(chunk));
  };
  if (address % 16 == 0) {
    const auto* chunks = reinterpret_cast<const Chunk*>(address);
    for_each_chunk(count, [=](int i) { return chunks[kStep * i]; }, put);
    return;
  }
  const u32 shift = sizeof(T) < 4 ? address % 4 * 8 : 0;
  const auto* words = reinterpret_cast<const u32*>(address & ~u64{3});
  struct Window {
    u32 words[5];
  };
  const auto fetch = [=](int i) {
    const u32* own = words + 4 * kStep * i;
    return Window{own[0], own[1], own[2], own[3], shift != 0 ? own[4] : 0};
  };
  for_each_chunk(count, fetch, [=](int i, const Window& window) {
    Chunk chunk;
#pragma unroll
    for (int w = 0; w < 4; ++w)
      chunk[w] = __funnelshift_r(window.words[w], window.words[w + 1], shift);
    put(i, chunk);
  });
}

/// to[i] = from[i * step], where `step` is 1, -1 or 0. Without `from`, each is `fill`.
template <class T>
void write_run(T* to, const T* from, int step, int count, T fill) {
  constexpr int kRun = 16 / sizeof(T);
  constexpr int kSector = 2 * kRun;
  // The ends go element by element: up to a whole sector of the target, and past the margin that
  // `write_chunks` may read.
  constexpr int kMargin = 3 / sizeof(T);
  constexpr int kEnds = sizeof(T) == 1 ? 2 : 1;
  const int skew = (reinterpret_cast<u64>(to) / sizeof(T) + kMargin) % kSector;
  const int head = min(kMargin + (kSector - skew) % kSector, count);
  const int chunks = max(count - head - kMargin, 0) / kRun;
  int places[kEnds];
  T ends[kEnds];
#pragma unroll
  for (int i = 0; i < kEnds; ++i) {
    const int number = lane() + 32 * i;
    places[i] = number < head ? number : number + chunks * kRun;
    ends[i] = from && places[i] < count ? from[places[i] * step] : fill;
  }

  auto* body = typed<Chunk>(to + head);
  if (step > 0) {
    write_chunks<T, 1>(body, from + head, chunks);
  } else if (step < 0) {
    write_chunks<T, -1>(body, from - head, chunks);
  } else if (chunks > 0) {
    Vector<T, kRun> repeated;
#pragma unroll
    for (int i = 0; i < kRun; ++i) repeated[i] = from ? *from : fill;
    for (int i = lane(); i < chunks; i += 32) store_chunk(body + i, bit_cast<Chunk>(repeated));
  }
#pragma unroll
  for (int i = 0; i < kEnds; ++i) {
    if (places[i] < count) to[places[i]] = ends[i];
  }
}

template <class T>
void move_runs(const MoveArguments& args) {
  Index place;
  Row row = own_row(args, place);
  await_inputs();
  if (grid_thread() >= args.threads || !look_up(args, row)) return;

  const Index end = min((place / 32 + 1) * args.span, args.axes[0].extent);
  const int step = args.axes[0].from_step;
  for (Index column = place / 32 * args.span; column < end;) {
    Index at = column - row.before;
    if (args.border == Border::circular && row.length > 0) {
      at = source_position(at, row.length, args.border);
    }
    const bool inside = at >= 0 && at < row.length;
    const int count = min(end - column, inside ? row.length - at : at < 0 ? -at : args.span);
    const int direction = inside ? 1 : args.border == Border::reflect ? -1 : 0;
    at = source_position(at, row.length, args.border);
    const T* from = at < 0 ? nullptr : typed<T>(args.from, row.from + at * step);
    write_run(typed<T>(args.to, row.to + column), from, from ? direction * step : 0, count,
              T(args.fill));
    column += count;
  }
}

}  // namespace stoker::cuda
