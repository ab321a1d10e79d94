// rms_norm, add_rms_norm and layer_norm. A thread measures its batches, and then writes them from
// the last, which it still holds, to the first.
#include "backends/cuda/kernels/team.cuh"

namespace stoker::cuda {

/// Of some elements' distances from the pivot, which is a row's first element. Measuring from there
/// keeps the mean's digits when it dwarfs the spread. Unless centred, there are only squares.
template <class W, bool kCentred>
struct Moments {
  void merge(const Moments& other) {
    squares += other.squares;
    if (!kCentred || other.count == 0) return;
    const W gap = other.mean - mean;
    const W share = count == 0 ? 1 : other.count / (count + other.count);
    squares += gap * count * share * gap;
    mean += gap * share;
    count += other.count;
    pivot = other.pivot;
  }

  W pivot = 0;
  W count = 0;
  W mean = 0;
  W squares = 0;  ///< About that mean.
};

template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns, class Weight, class Bias,
          bool kResidual, bool kCentred, bool kScaled, bool kShifted>
void norm(const NormArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using W = Wide<T>;
  using Measured = Moments<W, kCentred>;
  const Own team(args.teams, args.lines.count);
  const Offsets<4> at = locate_line(args.lines, team.line());
  const Phase phase = team.phase();
  const T* x = typed<T>(args.x, at[0]);
  const auto* weights = typed<Weight>(args.weight.data);
  const auto* biases = typed<Bias>(args.bias.data);
  Batch batch = phase == Phase::write ? team.last() : team.first();
  // In decode the weights come from far, and nothing else hides that. One block asks for all.
  if (kAccess == kRows && blockIdx.x == 0) {
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (kScaled && team.has(batch, n)) prefetch(weights + batch.first + team.place(n));
      if (kShifted && team.has(batch, n)) prefetch(biases + batch.first + team.place(n));
    }
  }
  await_inputs();

  typename Own::template Held<T> held;
  const auto hold = [&] {
    held = team.read(x, args.steps[0], batch);
    if constexpr (kResidual) {
      const auto addends = team.read(typed<T>(args.residual, at[2]), args.steps[2], batch);
#pragma unroll
      for (int n = 0; n < Own::kHeld; ++n) {
        held[n] = held[n].of(narrow<T>(itemwise(Sum{})(held[n].wide(), addends[n].wide())));
      }
    }
  };

  Measured own;
  if (phase == Phase::write) {
    if (kCentred) own.pivot = team.template partial<Measured>(0).pivot;
    team.template each_partial<Measured>(args.teams.splits,
                                         [&](Measured part) { own.merge(part); });
  } else if (kCentred) {
    own.pivot = widen(x[0]);
  }
  for (; phase != Phase::write; batch = team.next(batch)) {
    hold();
    Measured part{own.pivot};
    if constexpr (kCentred) {
      team.each(batch, [&](int n, int i) {
        part.mean += held[n][i] - own.pivot;
        if (kAccess == kScattered || i == 0) part.count += kAccess == kScattered ? 1 : Own::kRun;
      });
      part.mean /= max(part.count, W(1));
    }
    team.each(batch, [&](int n, int i) {
      const W distance = kCentred ? held[n][i] - own.pivot - part.mean : held[n][i];
      part.squares = fma(distance, distance, part.squares);
    });
    own.merge(part);
    if (team.is_last(batch)) break;
  }

  Measured all{own.pivot};
  if constexpr (kCentred) {
    W share = W(args.share);
    if (phase == Phase::measure) share = 1 / max(all.count = team.reduce(own.count, Sum{}), W(1));
    all.mean = product(team.reduce(product(own.count, own.mean), Sum{}), share);
    own.squares = fma((own.mean - all.mean) * own.count, own.mean - all.mean, own.squares);
  }
  all.squares = team.reduce(own.squares, Sum{});
  if (phase == Phase::measure) {
    if (team.leads()) team.template partial<Measured>(blockIdx.y) = all;
    return;
  }

  const W factor = rsqrt(fma(all.squares, W(args.share), W(args.eps)));
  for (bool holds = phase == Phase::whole;; holds = false, batch = team.previous(batch)) {
    if (!holds) hold();
    // All at once, since a store to y might change them for all that the compiler knows.
    typename Own::template Held<Weight> weight;
    typename Own::template Held<Bias> bias;
    if (kScaled) weight = team.read(weights, args.weight.stride, batch);
    if (kShifted) bias = team.read(biases, args.bias.stride, batch);
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (!team.has(batch, n)) continue;
      if constexpr (kResidual)
        team.write(typed<T>(args.sum, at[3]), args.steps[3], batch, n, held[n].items());
      auto values = held[n].wide();
#pragma unroll
      for (int i = 0; i < Own::kRun; ++i) {
        values[i] = (kCentred ? values[i] - all.pivot - all.mean : values[i]) * factor;
        const W scale = kScaled ? weight[n][i] : 1;
        values[i] = kShifted ? fma(values[i], scale, W(bias[n][i])) : values[i] * scale;
      }
      team.write(typed<T>(args.y, at[1]), args.steps[1], batch, n, narrow<T>(values));
    }
    if (team.is_first(batch)) break;
  }
}

}  // namespace stoker::cuda
