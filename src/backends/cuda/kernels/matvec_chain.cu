// A product of one row with the calls before and after it, as in gpu/matvec_chain.hpp. Each stage
// repeats the arithmetic of its own kernel, and so its bits.
#include "backends/cuda/kernels/chained_rope.cuh"
#include "backends/cuda/kernels/matvec.cuh"
#include "backends/cuda/kernels/primitives.cuh"
#include "backends/cuda/kernels/team.cuh"

namespace stoker::cuda {

struct UnchangedSource : PlainSource {
  explicit UnchangedSource(const MatvecChainArguments& all) : PlainSource{all.product} {}
};

/// Every block normalises x for itself, into shared memory. The last also stores the results.
template <class T, class Weight, int kThreads, int kMembers, int kRuns>
class NormedSource {
 public:
  // Only a block's first team has a line.
  explicit NormedSource(const MatvecChainArguments& all)
      : args_(all.norm),
        y_(typed<T>(all.product.x)),
        team_(all.norm.teams, Index{blockIdx.x} * (kThreads / kMembers) + 1) {}

  /// The weights come from far, and nothing else hides that.
  void look_ahead() const {
#pragma unroll
    for (int n = 0; n < kRuns; ++n) {
      if (blockIdx.x % 16 == 0 && team_.has(team_.first(), n)) {
        prefetch(typed<Weight>(args_.weight, team_.place(n)));
      }
    }
  }

  template <class Meanwhile>
  const void* x(Meanwhile meanwhile) const {
    __shared__ Vector<T, Own::kRun> staged[kMembers * kRuns];
    const Batch batch = team_.first();
    const auto weight = team_.read(typed<Weight>(args_.weight), 1, batch);
    auto held = team_.read(typed<T>(args_.x), 1, batch);
    const Batch added{0, args_.residual ? batch.size : 0};
    const auto addends = team_.read(typed<T>(args_.residual), 1, added);
    meanwhile();
    if (args_.residual) {
#pragma unroll
      for (int n = 0; n < kRuns; ++n) {
        held[n] = held[n].of(narrow<T>(itemwise(Sum{})(held[n].wide(), addends[n].wide())));
      }
    }

    float squares = 0;
    team_.each(batch, [&](int n, int i) { squares = fma(held[n][i], held[n][i], squares); });
    const float factor = rsqrt(fma(team_.reduce(squares, Sum{}), args_.share, args_.eps));
#pragma unroll
    for (int n = 0; n < kRuns; ++n) {
      auto values = held[n].wide();
#pragma unroll
      for (int i = 0; i < Own::kRun; ++i) values[i] = values[i] * factor * weight[n][i];
      team_.write(typed<T>(staged), 1, batch, n, narrow<T>(values));
      if (blockIdx.x + 1 < gridDim.x) continue;
      team_.write(y_, 1, batch, n, narrow<T>(values));
      team_.write(typed<T>(args_.sum), 1, added, n, held[n].items());
    }
    __syncthreads();
    return staged;
  }

 private:
  using Own = Team<T, kThreads, kRows, kMembers, kRuns>;

  const MatvecChainArguments::Norm& args_;
  T* y_;
  Own team_;
};

template <class T>
struct UnchangedSink : PlainSink<T> {
  explicit UnchangedSink(const MatvecChainArguments& all) : PlainSink<T>{all.product} {}
};

/// A warp takes a row from each half of the weight.
template <class T, class Formula>
class GateSink {
 public:
  explicit GateSink(const MatvecChainArguments& all) : args_(all.gate), plain_{all.product} {}

  Index row(Index first, int r) const {
    return (u32(first) + r * u32(plain_.args.weights.rows)) / 2;
  }
  void begin() const {}
  void begin_rows(Index /*first*/) const {}

  void write(Index /*token*/, Index first, const Vector<float, 2>& sums) const {
    if (lane() != 0) return;
    float halves[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const T value = plain_.result(sums[r], row(first, r));
      plain_.put(0, row(first, r), value);
      halves[r] = widen(value);
    }
    *typed<T>(args_.out, first / 2) = narrow<T>(Formula::of(halves, args_.parameters));
  }

 private:
  const MatvecChainArguments::Gate& args_;
  PlainSink<T> plain_;
};

/// A warp takes the two rows of a pair.
template <class T, class Rope>
class RopeSink : public Rope {
 public:
  explicit RopeSink(const MatvecChainArguments& all) : Rope(all.rope), plain_{all.product} {}

  void write(Index /*token*/, Index first, const Vector<float, 2>& sums) const {
    const int r = lane() % 2;
    const u32 own = Rope::row(first, r);
    Rope::finish(own, plain_.result(r == 0 ? sums[0] : sums[1], own), lane() < 2);
  }

 private:
  PlainSink<T> plain_;
};

template <class Product, int kSteps, bool kHeadStart, class Source, class Sink>
void matvec_chain(const MatvecChainArguments& args) {
  stream_weight<Product, 1, 2, kSteps, kHeadStart>(args.product, Source(args), Sink(args));
}

}  // namespace stoker::cuda
