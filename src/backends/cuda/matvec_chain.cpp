// One launch for a product of one row and the small calls around it.
#include "backends/gpu/matvec_chain.hpp"

#include <bit>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/elementwise.hpp"
#include "backends/cuda/kernels/matvec_arguments.cuh"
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

std::string add_rope(const gpu::MatvecChain& chain, MatvecChainArguments& args) {
  const ops::RopeCall rope(*chain.rope);
  args.rope = {.cos = rope.cos.data(),
               .sin = rope.sin.data(),
               .position = scalars_of(rope.positions),
               .cos_stride = rope.cos.strides()[0],
               .sin_stride = rope.sin.strides()[0],
               .table_rows = rope.cos.shape()[0],
               .head_size = static_cast<unsigned>(rope.x.shape()[-1]),
               .turned = static_cast<unsigned>(rope.x.numel())};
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
  return text("RopeSink<{}, {}, {}, {}>", rope.x.dtype(), rope.cos.dtype(), cached,
              rope.interleaved);
}

void run(std::span<const Call> calls) {
  const gpu::MatvecChain chain(calls);
  const Call& call = *chain.product;
  const Matvec matvec = call.op->name == "matmul_quant" ? quant_matvec(call)
                                                        : float_matvec(call, chain.norm != nullptr);
  MatvecChainArguments args{.product = matvec.args, .fault = device_of(call).fault()};
  args.product.x = call.input(0).data();
  args.product.out = call.output().data();

  const std::string source = chain.norm ? add_norm(*chain.norm, args) : "UnchangedSource";
  const std::string sink = chain.gate   ? add_gate(ops::MapCall(*chain.gate), args)
                           : chain.rope ? add_rope(chain, args)
                                        : text("UnchangedSink<{}>", call.output().dtype());
  const MatvecShape shape(call, matvec.plan, matvec.args.weights, 1);
  Program kernel =
      program("matvec_chain.cu", "matvec_chain", matvec.plan.product, shape.steps, source, sink);
  if (chain.gate) kernel.prelude = printed(ops::MapCall(*chain.gate));
  launch(call, kernel, shape.grid, args);
}

}  // namespace

std::span<const Combiner> combiners() {
  static constexpr Combiner kChain{
      "matvec_chain", [](auto launches) { return gpu::MatvecChain::reach(launches, takes); }, run};
  return {&kChain, 1};
}

}  // namespace stoker::cuda
