// A few rows of x against a weight that is streamed once. Each warp owns whole rows of the weight,
// and a lane one group of each stretch of 32 groups.
//
// A `Source` gives x. A `Sink` says which rows of the weight a warp takes together, and stores
// their sums. Whatever loads x calls `meanwhile` once those loads are on their way.
#pragma once

#include "backends/cuda/kernels/matvec_head_start.cuh"
#include "backends/cuda/kernels/matvec_products.cuh"

namespace stoker::cuda {

struct PlainSource {
  void look_ahead() const {}
  template <class Meanwhile>
  const void* x(Meanwhile /*meanwhile*/) const {
    return args.x;
  }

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

/// Where a warp is in the weight. It takes kRows rows at a time, in stretches of kStretch groups.
template <int kRows, int kStretch>
struct Place {
  /// Neighbouring rows go to different blocks, so that the last, partial round is spread evenly.
  static Place first() { return {Index{agreed(warp() * gridDim.x + blockIdx.x)} * kRows, 0}; }

  Place next(int groups) const {
    if (base + kStretch < groups) return {row, base + kStretch};
    return {row + gridDim.x * (kMatvecThreads / 32 * kRows), 0};
  }

  Index row;
  int base;
};

/// A lane keeps kRows * kSteps loads in flight, and issues the first of them before it waits for x.
/// Asking L2 for later ones as well only slows it. A token's arithmetic depends on none of the
/// template's numbers.
template <class Product, int kTokens, int kRows, int kSteps, bool kHeadStart, class Source,
          class Sink>
void stream_weight(const MatvecArguments& args, Source source, Sink sink) {
  constexpr int kStretch = 32 * kSteps;
  const Index rows = args.weights.rows;
  const int groups = args.weights.groups;
  const Index first_token = kHeadStart ? 0 : Index{blockIdx.y} * kTokens;
  const int tokens = kTokens == 1 ? 1 : min(args.tokens - first_token, Index{kTokens});
  Product product(args);

  auto at = Place<kRows, kStretch>::first();
  typename Product::Weights weights[kSteps][kRows];
  const auto fetch = [&] {
    const auto fill = [&](auto load) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int r = 0; r < kRows; ++r) weights[step][r] = load(sink.row(at.row, r), 32 * step);
      }
    };
    if (kSteps > 1 && at.base + kStretch <= groups) {
      fill([&](Index own, int beyond) { return product.weights(own, at.base + lane(), beyond); });
    } else {
      // Loads past the edge repeat the last group, and are not used.
      fill([&](Index own, int beyond) {
        return product.weights(own, min(at.base + lane() + beyond, groups - 1), 0);
      });
    }
  };

  if constexpr (!Product::kPacked) await_inputs();
  source.look_ahead();
  if (at.row < rows) fetch();
  const auto second = at.next(groups);
  Choose<kHeadStart, HeadStart<Product, kRows, kSteps>, NoHeadStart> head_start(
      args, product, second.row < rows, [&](int r) { return sink.row(second.row, r); },
      second.base);
  const auto ask_for_more = [&] { head_start.ask(); };
  await_inputs();
  sink.begin();
  product.prepare(source.x(ask_for_more), first_token, tokens, ask_for_more);

  while (at.row < rows) {
    const Index row = at.row;
    sink.begin_rows(row);
    Vector<float, kRows> sums[kTokens] = {};
    const auto add_stretch = [&](bool is_whole) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int group = at.base + 32 * step + lane();
#pragma unroll
        for (int t = 0; t < kTokens; ++t) {
          if ((!is_whole && group >= groups) || t >= tokens) continue;
          const auto x = product.activations(t, group);
#pragma unroll
          for (int r = 0; r < kRows; ++r) {
            sums[t][r] = Product::accumulate(weights[step][r], x, sums[t][r]);
          }
        }
      }
    };
    do {
      // Without branches the steps overlap, which is how a warp catches up with its head start.
      kHeadStart&& at.base + kStretch <= groups ? add_stretch(true) : add_stretch(false);
      at = at.next(groups);
      if (at.row < rows && !head_start.take(weights)) fetch();
    } while (at.base > 0);
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[t][r] = warp_reduce(sums[t][r], Sum{});
      if (t < tokens) sink.write(first_token + t, row, sums[t]);
    }
  }
}

}  // namespace stoker::cuda
