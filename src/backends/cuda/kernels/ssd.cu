// The three passes of `gpu::ChunkPlan`. With D(s, t) for the product of the decays after step s up
// to step t, a chunk gives
//   y[t] = D(start, t) c[t] h + the sum over s <= t of D(s, t) dt[s] (c[t] b[s]) x[s],
//   h    = D(start, end) h    + the sum over s      of D(s, end) dt[s] b[s] x[s].
// D is multiplied up: as a difference of summed logarithms it would cancel after a long step.
#include "backends/cuda/kernels/ssd_tile.cuh"

namespace stoker::cuda {

/// Some channels of one head, over one chunk.
template <class T>
struct Piece {
  Piece(const ChunkArguments& args, u32 tile) : scan(args.scan) {
    const u32 across = ceil_div<Index>(scan.channels, kColumns);
    const u32 heads = scan.heads;
    const u32 chunks = args.chunks;
    // Heads vary first, since they share b and c, and lie side by side in x.
    const u32 chunk = tile / across / heads % chunks;
    channel = tile % across * kColumns;
    head = tile / across % heads;
    batch = tile / across / heads / chunks;
    group = head / (heads / u32(scan.groups));
    first = Index{chunk} * kRows;
    steps = min(scan.steps - first, Index{kRows});
    channels = min(scan.channels - channel, Index{kColumns});
    index = (Index{batch} * heads + head) * chunks + chunk;
    states = args.states + index * scan.states * scan.channels + channel;
    scores = args.scores + ((batch * scan.groups + group) * chunks + chunk) * kRows * kRows;
  }

  Patch<T> x() const {
    return {element<T>(scan.x, batch, first, head, channel), scan.x.strides[1], steps, channels};
  }
  Patch<T> by_state(const Strided& operand, int first_state) const {
    return {element<T>(operand, batch, first, group, first_state), operand.strides[1], steps,
            int(scan.states) - first_state};
  }
  /// dt and the decay. Steps past the end change nothing.
  Vector<float, 2> step(int t) const {
    if (t >= steps) return {0, 1};
    const float delta = widen(*element<T>(scan.dt, batch, first + t, head));
    return {delta, expf(delta * widen(*element<T>(scan.a, 0, head)))};
  }

  const ScanArguments& scan;
  u32 batch, head, group;
  int steps, channels;
  Index first, channel, index;
  float* states;
  const float* scores;
};

template <class T>
void ssd_gather(const ChunkArguments& args) {
  __shared__ float weights[kRows];
  const u32 down = ceil_div<Index>(args.scan.states, kRows);
  const Piece<T> piece(args, blockIdx.x / down);
  const int first_state = blockIdx.x % down * kRows;
  await_inputs();

  const int t = threadIdx.x;
  const Vector<float, 2> own = piece.step(t);
  float onward = own[1];  // The product of the decays from step t on.
  for (int span = 1;; span *= 2) {
    weights[t] = onward;
    __syncthreads();
    if (span == kRows) break;
    if (t + span < kRows) onward *= weights[t + span];
    __syncthreads();
  }
  const float later = t + 1 < kRows ? weights[t + 1] : 1;
  __syncthreads();
  weights[t] = own[0] * later;
  if (t == 0 && piece.channel == 0 && first_state == 0) args.decays[piece.index] = onward;

  Tile tile;
  tile.accumulate<kDepth>(Panel<T, kRows, false>{piece.by_state(args.scan.b, first_state)},
                          Panel<T, kColumns, false>{piece.x(), weights}, piece.steps);
  tile.for_each_run([&](int row, int column, const Run& run) {
    if (first_state + row >= args.scan.states || column >= piece.channels) return;
    store(piece.states + (first_state + row) * args.scan.channels + column, run);
  });
}

/// Half of a chunk's c[t] b[s], stored as [s / 4, place of t, 4].
template <class T>
void score(const ChunkArguments& args, u32 half_chunk) {
  const ScanArguments& scan = args.scan;
  const u32 chunks = args.chunks;
  const u32 groups = scan.groups;
  const Index first = Index{half_chunk / 2 % chunks} * kRows;
  const auto from = [&](const Strided& operand, Index step) -> Patch<T> {
    return {element<T>(operand, half_chunk / 2 / chunks / groups, step,
                       half_chunk / 2 / chunks % groups),
            operand.strides[1], int(min(scan.steps - step, Index{kRows})), int(scan.states)};
  };
  Tile tile;
  tile.accumulate<kDepth>(Panel<T, kRows, true>{from(scan.c, first)},
                          Panel<T, kColumns, true>{from(scan.b, first + half_chunk % 2 * kColumns)},
                          scan.states);
  float* scores = args.scores + Index{half_chunk} * kRows * kColumns;
  tile.for_each_run(
      [&](int row, int column, const Run& run) { store(scores + column * kRows + row * 4, run); });
}

/// Replaces what each chunk adds to four channels of a state by what they are when it begins.
template <class T>
void carry(const ChunkArguments& args, Index run) {
  constexpr int kAhead = 8;
  const ScanArguments& scan = args.scan;
  const Index size = scan.states * scan.channels;
  const Index sequence = run * 4 / size;
  const Index within = run * 4 - sequence * size;
  const Index batch = sequence / scan.heads;
  const Index head = sequence - batch * scan.heads;
  const Index state = within / scan.channels;
  const Index channel = within - state * scan.channels;
  float* states = args.states + sequence * args.chunks * size + within;
  const float* decays = args.decays + sequence * args.chunks;

  Run h;
#pragma unroll
  for (int i = 0; i < 4; ++i) h[i] = element_or_zero<T>(scan.h0, batch, head, channel + i, state);
  for (Index first = 0; first < args.chunks; first += kAhead) {
    Run added[kAhead];
    float decay[kAhead];
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      const Index chunk = min(first + k, args.chunks - 1);
      added[k] = load<4>(states + chunk * size);
      decay[k] = decays[chunk];
    }
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      if (first + k >= args.chunks) break;
      store(states + (first + k) * size, h);
#pragma unroll
      for (int i = 0; i < 4; ++i) h[i] = fmaf(decay[k], h[i], added[k][i]);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    *element<T>(scan.h, batch, head, channel + i, state) = narrow<T>(h[i]);
}

/// One waits for arithmetic and the other for memory, so they share a launch.
template <class T>
void ssd_carry(const ChunkArguments& args) {
  await_inputs();
  if (blockIdx.x < args.score_tiles) return score<T>(args, blockIdx.x);
  const Index run = grid_thread() - args.score_tiles * kRows;
  if (run < args.carried_runs) carry<T>(args, run);
}

template <class T>
void ssd_output(const ChunkArguments& args) {
  // This pass has nine products, which in full would not fit the instruction cache.
  constexpr int kUnrolled = 4;
  __shared__ Vector<float, 2> steps[kRows];
  __shared__ float from_start[kRows];
  const Piece<T> piece(args, blockIdx.x);
  await_inputs();
  steps[threadIdx.x] = piece.step(threadIdx.x);

  // Each thread weighs one row of the scores, from its own step back to the start.
  const int t = step_at(threadIdx.x);
  float decay = 1;
  Panel<T, kColumns, false> x{piece.x()};
  Run scores[kDepth / 4];
  const auto fetch = [&](int first) {
    x.fetch(first);
#pragma unroll
    for (int i = 0; i < kDepth / 4; ++i)
      scores[i] = load<4>(piece.scores + (first + 4 * i) * kRows + threadIdx.x * 4);
  };
  fetch((piece.steps - 1) / kDepth * kDepth);
  Tile tile;
#pragma unroll
  for (int first = kRows - kDepth; first >= 0; first -= kDepth) {
    if (first >= piece.steps) continue;
    __syncthreads();
#pragma unroll
    for (int k = kDepth - 1; k >= 0; --k) {
      const Vector<float, 2> step = steps[first + k];
      slab<kRows>()[k][threadIdx.x] = decay * step[0] * scores[k / 4][k % 4];
      if (first + k <= t) decay *= step[1];
    }
    x.stage(first);
    __syncthreads();
    if (first > 0) fetch(first - kDepth);
    tile.multiply<kUnrolled>(first / kDepth);
  }
  from_start[threadIdx.x] = decay;

  const Patch<float> h{piece.states, args.scan.channels, int(args.scan.states), piece.channels};
  tile.accumulate<kUnrolled>(Panel<T, kRows, true>{piece.by_state(args.scan.c, 0), from_start},
                             Panel<float, kColumns, false>{h}, args.scan.states);
  T* y = element<T>(args.scan.y, piece.batch, piece.first, piece.head, piece.channel);
  tile.for_each_run([&](int row, int column, const Run& run) {
    if (step_at(row) >= piece.steps || column >= piece.channels) return;
    store(y + step_at(row) * args.scan.y.strides[1] + column, narrow<T>(run));
  });
}

}  // namespace stoker::cuda
