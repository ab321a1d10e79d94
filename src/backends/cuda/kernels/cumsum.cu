#include "backends/cuda/kernels/team.cuh"

namespace stoker::cuda {

/// A split line's first launch writes nothing but each split's sum.
template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns>
void cumsum(const LineArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using W = Wide<T>;
  using Result = Choose<kInteger<T>, i64, T>;
  using Sums = typename Own::template PerLine<W>;
  constexpr int kRun = Own::kRun;
  constexpr int kHeld = Own::kHeld;
  const auto add = itemwise(Sum{});
  const Own team(args.teams, args.lines.count);
  const Offsets<2> at = locate_line(args.lines, team.line());
  const T* x = typed<T>(args.x, at[0]);
  Result* y = typed<Result>(args.y, at[1]);
  await_inputs();

  Batch batch = team.first();
  auto coming = team.read(x, args.steps[0], batch);
  Total<W> carries[Own::kLines];
  if (team.phase() == Phase::write) {
    Sums earlier{};
    team.template each_partial<Sums>(blockIdx.y, [&](Sums part) { earlier = add(earlier, part); });
    earlier = team.reduce(earlier, add);
#pragma unroll
    for (int i = 0; i < Own::kLines; ++i) carries[i].value = earlier[i];
  }

  for (;; batch = team.next(batch)) {
    typename Own::Widened sums;
#pragma unroll
    for (int n = 0; n < kHeld; ++n) sums[n] = coming[n].wide();
    // The next batch is on its way while the team waits for its members.
    if (!Own::kOneBatch) coming = team.read(x, args.steps[0], team.next(batch));

    // Each thread sums the elements that follow one another: its runs' columns, or each run.
    Vector<W, kAccess == kColumns ? kRun : kHeld> own;
    if constexpr (kAccess == kColumns) {
#pragma unroll
      for (int n = 1; n < kHeld; ++n) sums[n] = add(sums[n - 1], sums[n]);
      own = sums[kHeld - 1];
    } else {
#pragma unroll
      for (int n = 0; n < kHeld; ++n) {
#pragma unroll
        for (int i = 1; i < kRun; ++i) sums[n][i] += sums[n][i - 1];
        own[n] = sums[n][kRun - 1];
      }
    }

    if (team.phase() == Phase::measure) {
#pragma unroll
      for (int i = 0; i < sizeof(own) / sizeof(W); ++i) carries[i % Own::kLines].add(own[i]);
    } else {
      auto [bases, totals] = team.scan(own);
#pragma unroll
      for (int i = 0; i < sizeof(own) / sizeof(W); ++i) {
        bases[i] += carries[i % Own::kLines].value;
        carries[i % Own::kLines].add(totals[i]);
      }
#pragma unroll
      for (int n = 0; n < kHeld; ++n) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) sums[n][i] += bases[kAccess == kColumns ? i : n];
        team.write(y, args.steps[1], batch, n, narrow<Result>(sums[n]));
      }
    }
    if (team.is_last(batch)) break;
  }

  if (team.phase() != Phase::measure) return;
  Sums split;
#pragma unroll
  for (int i = 0; i < Own::kLines; ++i) split[i] = carries[i].value;
  split = team.reduce(split, add);
  if (team.leads()) team.template partial<Sums>(blockIdx.y) = split;
}

}  // namespace stoker::cuda
