// softmax and log_softmax. A thread measures its batches against a running maximum, and then writes
// them from the last, which it still holds, to the first.
#include "backends/cuda/kernels/softmax.cuh"

namespace stoker::cuda {

/// If the splits meet, the earlier batches wait in shared memory.
template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns, bool kLog, bool kMeets>
void softmax(const LineArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using W = Wide<T>;
  using Run = Packed<T, Own::kRun>;
  constexpr int kLines = Own::kLines;
  using Measured = Measure<W, kLines>;
  const Own team(args.teams, args.lines.count, kMeets);
  const Offsets<2> at = locate_line(args.lines, team.line());
  const T* x = typed<T>(args.x, at[0]);
  const Phase phase = kMeets ? Phase::meet : team.phase();
  extern __shared__ Vector<u32, 4> shared[];
  Run* kept = reinterpret_cast<Run*>(shared) + threadIdx.x;
  await_inputs();

  typename Own::template Held<T> held;
  typename Own::Widened weights;  // Kept only for a lone batch, since they take more registers.
  Measured own;
  Batch batch = phase == Phase::write ? team.last() : team.first();
  for (; phase != Phase::write; batch = team.next(batch)) {
    held = team.read(x, args.steps[0], batch);
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (kMeets && !team.is_last(batch)) kept[n * kThreads] = held[n];
    }
    auto risen = own.largest;
    team.each(batch,
              [&](int n, int i) { risen[i % kLines] = Max{}(risen[i % kLines], held[n][i]); });
    own.rise_to(risen);
    Vector<W, kLines> sums{};
    team.each(batch, [&](int n, int i) {
      sums[i % kLines] += weights[n][i] = weight_of(held[n][i] - risen[i % kLines]);
    });
    own.total = itemwise(Sum{})(own.total, sums);
    if (team.is_last(batch)) break;
    kept += Own::kHeld * kThreads;
  }

  Measured all;
  if (phase != Phase::write) all = own.over(team);
  if (phase == Phase::measure || kMeets) {
    if (team.leads()) team.template partial<Measured>(team.split()) = all;
    if (!kMeets) return;
    team.meet();
  }
  if (phase != Phase::whole) all = Measured::of_splits(team, args.teams.splits);

  const auto origin =
      phase == Phase::whole ? own.largest : all.largest;  // Of this thread's weights.
  Vector<W, kLines> factor;
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    factor[i] =
        kLog ? log(all.total[i]) : weight_of(origin[i] - all.largest[i]) * (1 / all.total[i]);
  }
  for (bool holds = phase != Phase::write;; holds = false, batch = team.previous(batch)) {
    if (!holds) kept -= Own::kHeld * kThreads;
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (!holds) held[n] = kMeets ? kept[n * kThreads] : team.read(x, args.steps[0], batch, n);
    }
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (!team.has(batch, n)) continue;
      auto results = held[n].wide();
#pragma unroll
      for (int i = 0; i < Own::kRun; ++i) {
        const int line = i % kLines;
        const W weight = Own::kOneBatch ? weights[n][i] : weight_of(results[i] - origin[line]);
        results[i] = kLog ? results[i] - all.largest[line] - factor[line] : weight * factor[line];
      }
      team.write(typed<T>(args.y, at[1]), args.steps[1], batch, n, narrow<T>(results));
    }
    if (team.is_first(batch)) break;
  }
}

}  // namespace stoker::cuda
