// One launch for a product of one row and the small calls around it.
#include "backends/gpu/matvec_chain.hpp"

#include <bit>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/elementwise.hpp"
#include "backends/cuda/kernels/matvec_arguments.cuh"
#include "backends/cuda/matmul_staged.hpp"
#include "backends/cuda/products.hpp"
#include "backends/cuda/teams.hpp"
#include "ops/attention.hpp"
#include "ops/elementwise.hpp"
#include "ops/norm.hpp"

namespace stoker::cuda {
namespace {

/// Normalised x lies in static shared memory, and its codes beside it, all within 48 KB.
constexpr Index kLongestNorm = 8192;

ops::NormCall norm_of(const Call& call) {
  return call.outputs.size() == 2 ? ops::NormCall::add_rms(call) : ops::NormCall::rms(call);
}

/// The team that the norm's own kernel would use.
gpu::Tiling team_of(const Call& call) {
  const ops::NormCall norm = norm_of(call);
  const Tensor& sum = norm.residual.defined() ? call.output(1) : norm.residual;
  return {Sweep::normalising(call, norm),
          gpu::Work::norm,
          team_shape(call),
          {&norm.x, &call.output(), &norm.residual, &sum},
          norm.weight.defined() && rows_aligned(norm.weight, 16)};
}

bool takes(const experimental::Launch& launch) {
  const auto& [row, call] = launch;
  if (row->op.ends_with("rms_norm")) {
    const gpu::Tiling team = team_of(*call);
    return row->name == "lines" && team.access == gpu::Access::rows && team.only_runs > 0 &&
           call->input(0).numel() <= kLongestNorm && team.members <= kMatvecThreads;
  }
  constexpr std::array kRows{"matvec_packed", "matvec_int8_packed", "map", "pairs", "index_map"};
  return std::ranges::count(kRows, row->name) > 0;
}

/// Beside this product a norm or a gate costs less in a launch of its own, during which the next
/// weight is already on its way.
bool takes_staged(const experimental::Launch& launch) {
  const auto& [row, call] = launch;
  if (row->name == "wgmma_fixed_packed") return WarpMatvec::takes(*call);
  if (row->name == "pairs") return call->input(0).shape()[-1] % kWarpRows == 0;
  return row->name == "index_map";
}

std::string add_norm(const Call& call, MatvecChainArguments& args) {
  const ops::NormCall norm = norm_of(call);
  const gpu::Tiling team = team_of(call);
  args.norm = {.x = norm.x.data(),
               .residual = norm.residual.data(),
               .weight = norm.weight.data(),
               .sum = norm.residual.defined() ? call.output(1).data() : nullptr,
               .eps = static_cast<float>(norm.eps),
               .share = static_cast<float>(1 / static_cast<double>(norm.x.numel())),
               .teams = {.length = norm.x.numel()}};
  return text("NormedSource<{}, {}, {}, {}, {}>", norm.x.dtype(), norm.weight.dtype(),
              kMatvecThreads, team.members, team.only_runs);
}

std::string add_gate(const ops::MapCall& gate, MatvecChainArguments& args) {
  args.gate.out = gate.out.data();
  std::ranges::transform(gate.parameter_bits, args.gate.parameters, [](std::uint64_t bits) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  });
  return text("GateSink<{}, Printed>", gate.out.dtype());
}

std::string add_rope(const gpu::MatvecChain& chain, ChainedRopeArguments& args) {
  const ops::RopeCall rope(*chain.rope);
  args = {.out = chain.product->output().data(),
          .cos = rope.cos.data(),
          .sin = rope.sin.data(),
          .position = scalars_of(rope.positions),
          .cos_stride = rope.cos.strides()[0],
          .sin_stride = rope.sin.strides()[0],
          .table_rows = rope.cos.shape()[0],
          .head_size = static_cast<unsigned>(rope.x.shape()[-1]),
          .turned = static_cast<unsigned>(rope.x.numel()),
          .cache = {},
          .fault = device_of(*chain.product).fault()};
  DType cached = rope.x.dtype();
  const auto where = chain.cache_write
                         ? gpu::CachedElements::of(*chain.cache_write, chain.product->output())
                         : std::nullopt;
  if (where) {
    cached = where->dtype;
    args.cache = {.data = where->cache,
                  .index = scalars_of(*where->index),
                  .last_index = where->last_index,
                  .index_step = where->index_step,
                  .run_step = where->run_step,
                  .first = static_cast<unsigned>(where->first),
                  .count = static_cast<unsigned>(where->count),
                  .run = static_cast<unsigned>(where->run),
                  .fault = where->fault};
  }
  return text("ChainedRope<{}, {}, {}, {}>", rope.x.dtype(), rope.cos.dtype(), cached,
              rope.interleaved);
}

void run(std::span<const Call> calls) {
  const gpu::MatvecChain chain(calls);
  const Call& call = *chain.product;
  const Matvec matvec = call.op->name == "matmul_quant" ? quant_matvec(call)
                                                        : float_matvec(call, chain.norm != nullptr);
  MatvecChainArguments args{.product = matvec.args};
  args.product.x = call.input(0).data();
  args.product.out = call.output().data();

  const DType dtype = call.output().dtype();
  const std::string source = chain.norm ? add_norm(*chain.norm, args) : "UnchangedSource";
  const std::string sink = chain.gate ? add_gate(ops::MapCall(*chain.gate), args)
                           : chain.rope
                               ? text("RopeSink<{}, {}>", dtype, add_rope(chain, args.rope))
                               : text("UnchangedSink<{}>", dtype);
  const MatvecShape shape(call, matvec.plan, matvec.args.weights, 1);
  args.product.head_start_offset = shape.head_start_offset;
  Program kernel = program("matvec_chain.cu", "matvec_chain", matvec.plan.product, shape.steps,
                           shape.head_start, source, sink);
  if (chain.gate) kernel.prelude = printed(ops::MapCall(*chain.gate));
  launch(call, kernel, shape.grid, args);
}

void run_staged(std::span<const Call> calls) {
  const gpu::MatvecChain chain(calls);
  const Call& call = *chain.product;
  const ops::RopeCall rope(*chain.rope);
  const WarpMatvec matvec = WarpMatvec::of(call, rope.interleaved ? 0 : rope.x.shape()[-1] / 2);
  StagedChainArguments args{.product = matvec.args};
  const std::string last_stage = add_rope(chain, args.rope);
  launch(call,
         program("matvec_mma.cu", "matvec_mma_chain", matvec.weights, rope.x.dtype(), last_stage),
         matvec.grid, args);
}

template <auto kTakes>
std::size_t reach(std::span<const experimental::Launch> launches) {
  return gpu::MatvecChain::reach(launches, kTakes);
}

}  // namespace

std::span<const Combiner> combiners() {
  static constexpr std::array kChains{
      Combiner{"matvec_chain", reach<takes>, run},
      Combiner{"matvec_mma_chain", reach<takes_staged>, run_staged}};
  return kChains;
}

}  // namespace stoker::cuda
