// rms_norm_backward and layer_norm_backward, by a `gpu::NormBackwardPlan`. A row that is one batch
// is read once, and the sums over rows then stay in registers.
#include "backends/cuda/kernels/team.cuh"
#include "backends/cuda/kernels/training_arguments.cuh"

namespace stoker::cuda {

/// `kSums` counts dweight and dbias.
template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns, class Weight,
          bool kCentred, bool kScaled, bool kResidual, int kSums>
void norm_backward(const NormBackwardArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using W = Wide<T>;
  const Own team(args.teams, args.team_count);
  const Index width = args.teams.length;
  const W share = W(args.share);
  W* partials = typed<W>(args.teams.partials, team.line() * kSums * width);
  await_inputs();

  typename Own::template Held<T> x, g, residual;
  typename Own::template Held<Weight> weight;
  typename Own::Widened sums[kSums > 0 ? kSums : 1] = {};
  const auto store_sums = [&](Batch batch) {
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
#pragma unroll
      for (int n = 0; n < Own::kHeld; ++n)
        team.write(partials + s * width, 1, batch, n, sums[s][n]);
    }
  };

  // Teams beyond the last row touch no memory, but keep step with the others.
  for (Index first_row = 0; first_row < args.lines.count; first_row += args.team_count) {
    const bool live = first_row + team.line() < args.lines.count;
    const Offsets<4> at = locate_line(args.lines, live ? first_row + team.line() : 0);
    const auto each_batch = [&](auto visit) {
      for (Batch batch = team.first();; batch = team.next(batch)) {
        visit(Batch{batch.first, live ? batch.size : 0});
        if (team.is_last(batch)) break;
      }
    };
    const auto hold = [&](Batch batch) {
      x = team.read(typed<T>(args.x, at[0]), 1, batch);
      g = team.read(typed<T>(args.g, at[2]), 1, batch);
      if (kScaled) weight = team.read(typed<Weight>(args.weight), 1, batch);
    };
    const auto hold_residual = [&](Batch batch) {
      if (kResidual) residual = team.read(typed<T>(args.residual, at[3]), 1, batch);
    };
    const auto u = [&](int n, int i) {
      return kScaled ? product(g[n][i], W(weight[n][i])) : g[n][i];
    };
    if constexpr (Own::kOneBatch) {
      each_batch(hold);
      each_batch(hold_residual);
    }

    // Measuring from the first element keeps the mean's digits when it dwarfs the spread.
    const W pivot = kCentred && live ? widen(*typed<T>(args.x, at[0])) : W(0);
    W mean = 0;
    if constexpr (kCentred) {
      each_batch([&](Batch batch) {
        if (!Own::kOneBatch) x = team.read(typed<T>(args.x, at[0]), 1, batch);
        W part = 0;
        team.each(batch, [&](int n, int i) { part += x[n][i] - pivot; });
        mean += part;
      });
      mean = product(team.reduce(mean, Sum{}), share);
    }
    const auto distance = [&](int n, int i) { return kCentred ? x[n][i] - pivot - mean : x[n][i]; };

    // Of the squared distances, of their products with u, and of u.
    using Totals = Vector<W, kCentred ? 4 : 2>;
    Totals totals{};
    each_batch([&](Batch batch) {
      if (!Own::kOneBatch) hold(batch);
      Totals part{};
      team.each(batch, [&](int n, int i) {
        part[0] = fma(distance(n, i), distance(n, i), part[0]);
        part[1] = fma(distance(n, i), u(n, i), part[1]);
        if constexpr (kCentred) part[2] += u(n, i);
      });
      totals = itemwise(Sum{})(totals, part);
    });
    totals = team.reduce(totals, itemwise(Sum{}));
    const W r = rsqrt(fma(totals[0], share, W(args.eps)));
    const W slope = totals[1] * share * r;
    const W shift = kCentred ? product(totals[kCentred ? 2 : 0], share) : W(0);

    each_batch([&](Batch batch) {
      if constexpr (!Own::kOneBatch) {
        hold(batch);
        hold_residual(batch);
        const Batch earlier{batch.first, first_row > 0 ? batch.size : 0};
#pragma unroll
        for (int s = 0; s < kSums; ++s) {
#pragma unroll
          for (int n = 0; n < Own::kHeld; ++n) {
            sums[s][n] = team.read(partials + s * width, 1, earlier, n).items();
          }
        }
      }
#pragma unroll
      for (int n = 0; n < Own::kHeld; ++n) {
        if (!team.has(batch, n)) continue;
        Vector<W, Own::kRun> dx;
#pragma unroll
        for (int i = 0; i < Own::kRun; ++i) {
          const W z = product(distance(n, i), r);
          if constexpr (kSums > 0) sums[0][n][i] = fma(g[n][i], z, sums[0][n][i]);
          if constexpr (kSums > 1) sums[1][n][i] += g[n][i];
          dx[i] = fma(fma(-z, slope, u(n, i) - shift), r, kResidual ? residual[n][i] : W(0));
        }
        team.write(typed<T>(args.dx, at[1]), 1, batch, n, narrow<T>(dx));
      }
      if (!Own::kOneBatch) store_sums(batch);
    });
  }
  if (Own::kOneBatch && team.line() < args.lines.count) store_sums(team.first());
}

/// A block takes `kColumns` columns, and its threads share their rows.
template <class Out, int kThreads, int kColumns>
void sum_columns(const ColumnSumArguments& args) {
  using W = Wide<Out>;
  __shared__ W by_warp[kThreads / 32][kColumns];
  const Index column = Index{blockIdx.x} * kColumns + threadIdx.x % kColumns;
  const Index rows = column < args.columns ? args.rows : 0;
  await_inputs();

  W sum = 0;
#pragma unroll 8
  for (Index row = threadIdx.x / kColumns; row < rows; row += kThreads / kColumns) {
    sum += *typed<W>(args.partials, row * args.columns + column);
  }
  sum = warp_reduce<32, kColumns>(sum, Sum{});
  if (lane() < kColumns) by_warp[warp()][lane()] = sum;
  __syncthreads();
  if (threadIdx.x >= kColumns || column >= args.columns) return;
#pragma unroll
  for (int other = 1; other < kThreads / 32; ++other) sum += by_warp[other][threadIdx.x];
  const bool second = column >= args.width;
  *typed<Out>(second ? args.outputs[1] : args.outputs[0], second ? column - args.width : column) =
      narrow<Out>(sum);
}

}  // namespace stoker::cuda
