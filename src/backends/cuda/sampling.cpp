#include "ops/sampling.hpp"

#include <algorithm>

#include "backends/cuda/families.hpp"
#include "backends/cuda/launch.hpp"

namespace stoker::cuda {
namespace {

constexpr int kThreads = 512;
/// Each block of topk sorts in a workspace of its own.
constexpr Index kMostTopkBlocks = 512;

/// `result` keeps the axis.
RankArguments rank_arguments(const Tensor& x, const Tensor& result, int axis) {
  return {.x = x.data(),
          .indices = static_cast<Index*>(result.data()),
          .width = x.shape()[axis],
          .k = result.shape()[axis],
          .x_step = x.strides()[axis],
          .result_step = result.strides()[axis],
          .lines = walk_of<2>(LoopNest::lines(axis, {&x, &result}))};
}

RankArguments topk_arguments(const Call& call) {
  const Tensor& x = call.input(0);
  RankArguments args =
      rank_arguments(x, call.output(1), resolve_axis(call.options<TopkOptions>().dim, x.shape()));
  args.values = call.output(0).data();
  args.workspace = call.workspace;
  return args;
}

std::size_t topk_workspace(const Call& call) {
  const RankArguments args = topk_arguments(call);
  const Index key_bytes = size_of(call.input(0).dtype()) == 8 ? 16 : 8;
  return std::min(args.lines.count, kMostTopkBlocks) * args.k * key_bytes;
}

void run_topk(const Call& call) {
  const RankArguments args = topk_arguments(call);
  launch(call, program("sampling.cu", "topk", call.input(0).dtype()),
         {std::min(args.lines.count, kMostTopkBlocks), kThreads}, args);
}

void run_sample(const Call& call) {
  const ops::SampleCall draw(call);
  const SampleArguments args{.tokens = static_cast<Index*>(call.output().data()),
                             .logits = draw.logits.data(),
                             .uniform = scalars_of(draw.uniform),
                             .temperatures = scalars_of(draw.temperature.per_row),
                             .top_ks = scalars_of(draw.top_k.per_row),
                             .top_ps = scalars_of(draw.top_p.per_row),
                             .temperature = draw.temperature.value,
                             .top_p = draw.top_p.value,
                             .top_k = draw.top_k.value,
                             .rows = draw.logits.shape()[0],
                             .width = draw.logits.shape()[1],
                             .fault = device_of(call).fault()};
  launch(call, program("sampling.cu", "sample", draw.logits.dtype()), {args.rows, kThreads}, args);
}

/// A key holds a value and its index in 64 bits.
template <class Options>
Decline index_fits_a_key(const Call& call) {
  const Dims& shape = call.input(0).shape();
  int axis = -1;
  if constexpr (requires { &Options::dim; }) axis = static_cast<int>(call.options<Options>().dim);
  return shape[axis] < Index{1} << 32 ? nullptr : "the axis has 2^32 or more elements";
}

}  // namespace

void add_sampling_rows(Table& table) {
  const auto add = [&](const char* op, Decline (*supports)(const Call&),
                       std::size_t (*workspace)(const Call&), void (*run)(const Call&)) {
    add_rows(table, {.op = op,
                     .backend = Backend::cuda,
                     .name = "block_per_line",
                     .guarantee = kExacting,
                     .efficiency = {0.5, 0.3},
                     .supports = supports,
                     .workspace = workspace,
                     .run = run});
  };
  add("topk", index_fits_a_key<TopkOptions>, topk_workspace, run_topk);
  add("sample", index_fits_a_key<SampleOptions>, nullptr, run_sample);
}

}  // namespace stoker::cuda
