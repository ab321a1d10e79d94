// The gradients of the softmaxes and of amax_to_shape. A thread measures its batches, and then
// writes them from the last, which it still holds, to the first.
#include "backends/cuda/kernels/team.cuh"
#include "backends/cuda/kernels/training_arguments.cuh"

namespace stoker::cuda {

/// `hold(batch)` loads a batch, `measure(batch)` adds it to `state`, and `finish(batch)` writes it
/// once `state` is that of the whole line. `state` starts as the identity of `combine`.
template <class Own, class State, class Combine, class Hold, class Measure, class Finish>
void measure_and_write(const Own& team, int splits, State& state, Combine combine, Hold hold,
                       Measure measure, Finish finish) {
  const Phase phase = team.phase();
  Batch batch = phase == Phase::write ? team.last() : team.first();
  for (; phase != Phase::write; batch = team.next(batch)) {
    hold(batch);
    measure(batch);
    if (team.is_last(batch)) break;
  }
  if (phase == Phase::write) {
    team.template each_partial<State>(splits, [&](State part) { state = combine(state, part); });
  }
  state = team.reduce(state, combine);
  if (phase == Phase::measure) {
    if (team.leads()) team.template partial<State>(team.split()) = state;
    return;
  }
  for (bool holds = phase == Phase::whole;; holds = false, batch = team.previous(batch)) {
    if (!holds) hold(batch);
    finish(batch);
    if (team.is_first(batch)) break;
  }
}

template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns, bool kLog>
void softmax_backward(const LineGradientArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using W = Wide<T>;
  constexpr int kLines = Own::kLines;
  const Own team(args.teams, args.lines.count);
  const Offsets<3> at = locate_line(args.lines, team.line());
  await_inputs();

  typename Own::template Held<T> y, g;
  Total<W> totals[kLines];
  Vector<W, kLines> sums{};
  const auto hold = [&](Batch batch) {
    y = team.read(typed<T>(args.x, at[0]), args.steps[0], batch);
    g = team.read(typed<T>(args.g, at[2]), args.steps[2], batch);
  };
  const auto measure = [&](Batch batch) {
    Vector<W, kLines> terms{};
    team.each(batch, [&](int n, int i) {
      terms[i % kLines] = fma(g[n][i], kLog ? W(1) : y[n][i], terms[i % kLines]);
    });
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      totals[i].add(terms[i]);
      sums[i] = totals[i].value;
    }
  };
  const auto finish = [&](Batch batch) {
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (!team.has(batch, n)) continue;
      auto values = y[n].wide();
#pragma unroll
      for (int i = 0; i < Own::kRun; ++i) {
        const W sum = sums[i % kLines];
        values[i] = kLog ? fma(-exp(values[i]), sum, g[n][i]) : values[i] * (g[n][i] - sum);
      }
      team.write(typed<T>(args.dx, at[1]), args.steps[1], batch, n, narrow<T>(values));
    }
  };
  measure_and_write(team, args.teams.splits, sums, itemwise(Sum{}), hold, measure, finish);
}

/// The largest of some elements, and how many tie for it, or NaN if one of them is NaN.
template <class W>
struct Peak {
  Peak with(Peak other) const {
    const W top = Max{}(largest, other.largest);
    return {top, ties * W(largest == top) + other.ties * W(other.largest == top)};
  }

  W largest;
  W ties;
};

/// Unless `kFlat`, a line runs over several axes. dx lies as x does.
template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns, bool kFlat>
void amax_backward(const LineGradientArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using W = Wide<T>;
  constexpr int kLines = Own::kLines;
  const Own team(args.teams, args.lines.count);
  const Offsets<3> at = locate_line(args.lines, team.line());
  const auto offset = offsets_along<Own, kAccess, kFlat>(args.along);
  await_inputs();

  Vector<W, kLines> g;
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    g[i] = widen(*typed<T>(args.g, at[2] + i * args.lines.axes[0].strides[2]));
  }
  typename Own::template Held<T> x;
  auto peaks = filled<kLines>(Peak<W>{-W(infinity()), 0});
  const auto hold = [&](Batch batch) {
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      x[n] = team.gather(typed<T>(args.x, at[0]), batch, n, offset);
    }
  };
  const auto measure = [&](Batch batch) {
    team.each(batch, [&](int n, int i) {
      const W value = x[n][i];
      peaks[i % kLines] = peaks[i % kLines].with({value, value == value ? W(1) : value});
    });
  };
  const auto finish = [&](Batch batch) {
    Vector<W, kLines> shares;
#pragma unroll
    for (int i = 0; i < kLines; ++i) shares[i] = g[i] / peaks[i].ties;
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (!team.has(batch, n)) continue;
      auto values = x[n].wide();
#pragma unroll
      for (int i = 0; i < Own::kRun; ++i) {
        const Peak<W> peak = peaks[i % kLines];
        values[i] = values[i] == peak.largest || peak.ties != peak.ties ? shares[i % kLines] : W(0);
      }
      team.scatter(typed<T>(args.dx, at[1]), batch, n, narrow<T>(values), offset);
    }
  };
  measure_and_write(team, args.teams.splits, peaks,
                    itemwise([](Peak<W> a, Peak<W> b) { return a.with(b); }), hold, measure,
                    finish);
}

}  // namespace stoker::cuda
