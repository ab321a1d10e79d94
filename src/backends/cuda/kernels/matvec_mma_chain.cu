// The calls of matvec_chain.cu, around the product of matvec_mma.cu.
#include "backends/cuda/kernels/matvec_chain.cu"
#include "backends/cuda/kernels/matvec_mma.cu"

namespace stoker::cuda {

/// A tile holds eight of the sink's pairs of rows, which are dealt out over the warps.
template <class Weights, class X, class Source, class Sink>
void matvec_mma_chain(const StagedChainArguments& args) {
  constexpr int kPairs = kWarpRows / 2;
  const Source source(args.chain);
  Sink sink(args.chain);
  source.look_ahead();
  const WarpProducts<Weights> products(args.product,
                                       [&](int tile) { return sink.row(tile * kWarpRows, 0); });
  await_inputs();

  // What the first two rounds need from memory comes during the product.
  constexpr int kTilesAtOnce = kMatvecWarps / kPairs;
  const int pair = warp() % kPairs;
  const auto first_of = [&](int index) { return products.tile(index) * kWarpRows + 2 * pair; };
  const auto begin = [&](Sink& own, int index) {
    if (first_of(index) < args.product.rows) own.begin_rows(first_of(index));
  };
  const auto finish = [&](const Sink& own, int index) {
    if (first_of(index) >= args.product.rows) return;
    const auto total = [&](int r) {
      return Weights::kSumScale *
             products.total(index, args.halves_apart ? pair + kPairs * r : 2 * pair + r, 0);
    };
    own.write(0, first_of(index), Vector<float, 2>{total(0), total(1)});
  };
  sink.begin();
  const X* x = typed<X>(source.x());
  Sink second = sink;
  int index = warp() / kPairs;
  begin(sink, index);
  begin(second, index + kTilesAtOnce);
  products.multiply(x, 1);

  finish(sink, index);
  finish(second, index + kTilesAtOnce);
#pragma unroll 2
  for (index += 2 * kTilesAtOnce; index < products.tiles(); index += kTilesAtOnce) {
    begin(sink, index);
    finish(sink, index);
  }
}

}  // namespace stoker::cuda
