// softmax and log_softmax. A thread measures its batches against a running maximum, and then writes
// them from the last, which it still holds, to the first.
#include "backends/cuda/kernels/team.cuh"

namespace stoker::cuda {

/// e^x for x <= 0. The error grows with |x|, and so only where the result hardly counts.
inline float weight_of(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504F));
  return power;
}
inline double weight_of(double x) { return exp(x); }

template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns, bool kLog>
void softmax(const LineArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using W = Wide<T>;
  using PerLine = typename Own::template PerLine<W>;
  constexpr int kLines = Own::kLines;
  struct Partial {
    PerLine largest;
    PerLine total;
  };
  const Own team(args.teams, args.lines.count);
  const Offsets<2> at = locate_line(args.lines, team.line());
  const Phase phase = team.phase();
  await_inputs();

  // Being finite, it turns an entry of -inf into 0 and not NaN.
  const PerLine lowest =
      filled<kLines>(W(sizeof(W) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023));
  PerLine largest = lowest;
  PerLine total{};
  const auto rise_to = [&](const PerLine& risen) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) total[i] = product(total[i], weight_of(largest[i] - risen[i]));
    largest = risen;
  };
  typename Own::Widened held;
  const auto hold = [&](Batch batch) {
    const auto stored = team.read(typed<T>(args.x, at[0]), args.steps[0], batch);
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) held[n] = stored[n].wide();
  };

  Batch batch = phase == Phase::write ? team.last() : team.first();
  if (phase == Phase::write) {
    team.template each_partial<Partial>(args.teams.splits, [&](Partial part) {
      rise_to(itemwise(Max{})(largest, part.largest));
#pragma unroll
      for (int i = 0; i < kLines; ++i)
        total[i] += part.total[i] * weight_of(part.largest[i] - largest[i]);
    });
  }
  for (; phase != Phase::write; batch = team.next(batch)) {
    hold(batch);
    PerLine risen = largest;
    team.each(batch,
              [&](int n, int i) { risen[i % kLines] = Max{}(risen[i % kLines], held[n][i]); });
    rise_to(risen);
    PerLine sums{};
    team.each(batch, [&](int n, int i) {
      const W weight = weight_of(held[n][i] - largest[i % kLines]);
      sums[i % kLines] += weight;
      if (!kLog) held[n][i] = weight;
    });
    total = itemwise(Sum{})(total, sums);
    if (team.is_last(batch)) break;
  }

  PerLine origin = largest;  // Of the weights that this thread holds.
  rise_to(team.reduce(largest, itemwise(Max{})));
  total = team.reduce(total, itemwise(Sum{}));
  if (phase == Phase::measure) {
    if (team.leads()) team.template partial<Partial>(blockIdx.y) = {largest, total};
    return;
  }

  if (phase == Phase::write) origin = largest;
  PerLine factor;
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    factor[i] = kLog ? log(total[i]) : weight_of(origin[i] - largest[i]) * (1 / total[i]);
  }
  for (bool holds = phase == Phase::whole;; holds = false, batch = team.previous(batch)) {
    if (!holds) {
      hold(batch);
      if (!kLog)
        team.each(batch,
                  [&](int n, int i) { held[n][i] = weight_of(held[n][i] - origin[i % kLines]); });
    }
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (!team.has(batch, n)) continue;
#pragma unroll
      for (int i = 0; i < Own::kRun; ++i) {
        const int line = i % kLines;
        held[n][i] = kLog ? held[n][i] - largest[line] - factor[line] : held[n][i] * factor[line];
      }
      team.write(typed<T>(args.y, at[1]), args.steps[1], batch, n, narrow<T>(held[n]));
    }
    if (team.is_first(batch)) break;
  }
}

}  // namespace stoker::cuda
