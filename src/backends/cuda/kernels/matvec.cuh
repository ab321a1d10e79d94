// A few rows of x against a weight that is streamed once. Each warp owns whole rows of the weight,
// and a lane one group of each stretch of 32 groups.
//
// A `Source` gives x. A `Sink` says which rows of the weight a warp takes together, and stores
// their sums.
#pragma once

#include "backends/cuda/kernels/matvec_products.cuh"

namespace stoker::cuda {

struct PlainSource {
  void look_ahead() const {}
  const void* x() const { return args.x; }

  const MatvecArguments& args;
};

template <class Out>
struct PlainSink {
  /// Row r of the rows that begin at `first`. Those past the edge repeat the last.
  Index row(Index first, int r) const { return min(first + r, args.weights.rows - 1); }
  void begin() const {}
  void begin_rows(Index /*first*/) const {}

  template <int kRows>
  void write(Index token, Index first, const Vector<float, kRows>& sums) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (lane() == 0 && first + r < args.weights.rows)
        put(token, first + r, result(sums[r], first + r));
    }
  }

  Out result(float sum, Index row) const {
    return narrow<Out>(args.bias.data ? sum + read_float<float>(args.bias, row) : sum);
  }
  void put(Index token, Index row, Out value) const {
    *typed<Out>(args.out, token * args.weights.rows + row) = value;
  }

  const MatvecArguments& args;
};

/// A lane keeps kRows * kSteps loads in flight, and issues the first of them before it waits for x.
/// Asking L2 for later ones as well only slows it. A token's arithmetic depends on none of the
/// template's numbers.
template <class Product, int kTokens, int kRows, int kSteps, class Source, class Sink>
void stream_weight(const MatvecArguments& args, Source source, Sink sink) {
  constexpr int kStretch = 32 * kSteps;
  const Index rows = args.weights.rows;
  const int groups = args.weights.groups;
  const Index first_token = Index{blockIdx.y} * kTokens;
  const int tokens = kTokens == 1 ? 1 : min(args.tokens - first_token, Index{kTokens});
  Product product(args);

  // Neighbouring rows go to different blocks, so that the last, partial round is spread evenly.
  Index row = (Index{warp()} * gridDim.x + blockIdx.x) * kRows;
  int base = 0;
  typename Product::Weights weights[kSteps][kRows];
  const auto fetch = [&] {
    const auto fill = [&](auto load) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int r = 0; r < kRows; ++r) weights[step][r] = load(sink.row(row, r), 32 * step);
      }
    };
    if (row >= rows) return;
    if (kSteps > 1 && base + kStretch <= groups) {
      fill([&](Index own, int beyond) { return product.weights(own, base + lane(), beyond); });
    } else {
      // Loads past the edge repeat the last group, and are not used.
      fill([&](Index own, int beyond) {
        return product.weights(own, min(base + lane() + beyond, groups - 1), 0);
      });
    }
  };

  if constexpr (!Product::kPacked) await_inputs();
  source.look_ahead();
  fetch();
  await_inputs();
  sink.begin();
  product.prepare(source.x(), first_token, tokens);

  while (row < rows) {
    const Index own_row = row;
    sink.begin_rows(own_row);
    Vector<float, kRows> sums[kTokens] = {};
    do {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int group = base + 32 * step + lane();
#pragma unroll
        for (int t = 0; t < kTokens; ++t) {
          if (group >= groups || t >= tokens) continue;
          const auto x = product.activations(t, group);
#pragma unroll
          for (int r = 0; r < kRows; ++r) {
            sums[t][r] = Product::accumulate(weights[step][r], x, sums[t][r]);
          }
        }
      }
      base = base + kStretch < groups ? base + kStretch : 0;
      if (base == 0) row += grid_threads() / 32 * kRows;
      fetch();
    } while (base > 0);
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[t][r] = warp_reduce(sums[t][r], Sum{});
      if (t < tokens) sink.write(first_token + t, own_row, sums[t]);
    }
  }
}

}  // namespace stoker::cuda
