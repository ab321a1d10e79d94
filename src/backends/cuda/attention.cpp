#include "ops/attention.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/families.hpp"
#include "backends/cuda/launch.hpp"

namespace stoker::cuda {
namespace {

using gpu::packed_rows;
using ops::AttentionCall;

constexpr Index kDeepestHead = 512;
constexpr Index kMmaRows = 64;

bool is_biased(const AttentionCall& a) {
  return a.softcap > 0 || a.slopes.defined() || a.mask.defined();
}

Index tile_count(const AttentionCall& a, Index rows) {
  return a.batch * a.kv_heads * ceil_div(packed_rows(a), rows);
}

AttentionArguments arguments_of(const Call& call, const AttentionCall& a, Index tile_rows) {
  const auto operand = [](const Tensor& x) {
    return AttentionArguments::Operand{x.data(), x.strides()[0], x.strides()[1], x.strides()[2]};
  };
  const Dims mask = a.mask.defined()
                        ? broadcast_strides(a.mask, {a.batch, a.heads, a.queries, a.capacity})
                        : Dims{0, 0, 0, 0};
  return {.q = operand(a.q),
          .k = operand(a.k),
          .v = operand(a.v),
          .out = operand(call.output()),
          .lengths = scalars_of(a.kv_lens),
          .slopes = scalars_of(a.slopes),
          .mask = scalars_of(a.mask),
          .mask_strides = {mask[0], mask[1], mask[2]},
          .kv_heads = a.kv_heads,
          .group = a.heads / a.kv_heads,
          .queries = a.queries,
          .capacity = a.capacity,
          .kv_len = a.kv_len,
          .q_offset = a.q_offset.value_or(0),
          .left = a.left,
          .right = a.right,
          .tiles = ceil_div(packed_rows(a), tile_rows),
          .scale = a.scale,
          .softcap = a.softcap,
          .depth = static_cast<int>(a.depth),
          .value_depth = static_cast<int>(a.value_depth),
          .offset_given = a.q_offset.has_value(),
          .partials = call.workspace,
          .finished = device_of(call).counters(),
          .fault = device_of(call).fault()};
}

Decline fits_the_grid(const AttentionCall& a) {
  if (std::max(a.depth, a.value_depth) > kDeepestHead) return "the head size is above 512";
  return tile_count(a, 1) <= Grid::kMaxBlocks ? nullptr : "there are 2^31 or more query rows";
}

/// How attention_stream.cu cuts a call.
struct Streaming {
  Streaming(const Call& call, const AttentionCall& a, bool may_split) {
    const auto runs_of_8 =
        static_cast<std::uint64_t>(ceil_div(std::max(a.depth, a.value_depth), 8));
    const auto width = static_cast<Index>(std::bit_ceil(std::max<std::uint64_t>(runs_of_8, 4)));
    lanes = std::min<Index>(width, 32);
    runs = width / lanes;
    const auto accumulator = static_cast<Index>(size_of(accumulator_of(a.q.dtype())));
    // A row's queries and sums take 16 registers a run, or 32 in f64.
    rows = std::min<Index>(packed_rows(a) > 2 ? 4 : packed_rows(a), 16 / accumulator / runs);
    rows = std::max<Index>(rows, 1);

    const Index multiprocessors = device_of(call).gpu().multiprocessors();
    const Index useful_splits = may_split ? std::clamp<Index>(ceil_div(a.kv_len, 128), 1, 64) : 1;
    // Sharing keys between rows saves bandwidth, which is no use while multiprocessors stand idle.
    while (rows > 1 && tile_count(a, rows / 2) * useful_splits <= 2 * multiprocessors) rows /= 2;
    tiles = tile_count(a, rows);
    if (tiles <= CudaDevice::kCounters) {
      splits = std::clamp<Index>(2 * multiprocessors / tiles, 1, useful_splits);
    }
    state_bytes = rows * (2 + 8 * width) * accumulator;
  }

  Index lanes;
  Index runs;
  Index rows;
  Index tiles;
  Index splits = 1;
  Index state_bytes;
};

experimental::Kernel streaming_row(const char* name, bool may_split) {
  return {
      .op = "attention",
      .backend = Backend::cuda,
      .name = name,
      .guarantee =
          experimental::Guarantee{.precision = Precision::strict, .batch_invariant = !may_split},
      .layouts = Layouts::rows,
      .efficiency = {0.25, may_split ? 0.7 : 0.1},
      .supports = [](const Call& call) { return fits_the_grid(AttentionCall(call)); },
      .workspace = [may_split](const Call& call) -> std::size_t {
        const Streaming cut(call, AttentionCall(call), may_split);
        return cut.splits == 1 ? 0 : cut.tiles * cut.splits * cut.state_bytes;
      },
      .run =
          [may_split](const Call& call) {
            const AttentionCall a(call);
            const Streaming cut(call, a, may_split);
            launch(call,
                   program("attention_stream.cu", "attention_stream", a.q.dtype(), a.k.dtype(),
                           cut.lanes, cut.runs, cut.rows, gpu::attention_aligned(call, 8),
                           is_biased(a)),
                   {cut.tiles, 256, static_cast<int>(cut.splits)}, arguments_of(call, a, cut.rows));
          }};
}

Decline mma_supports(const Call& call) {
  const AttentionCall a(call);
  if (device_of(call).gpu().architecture() < 80) return "it needs compute capability 8.0";
  if (a.depth != a.value_depth || a.depth == 0 || a.depth % 16 != 0 || a.depth > 128) {
    return "the head size is not one multiple of 16 up to 128";
  }
  if (packed_rows(a) <= 8) return "too few queries share a key head to fill a tile";
  return gpu::attention_aligned(call, 8) ? fits_the_grid(a) : "rows are not aligned to 16 bytes";
}

void run_mma(const Call& call) {
  const AttentionCall a(call);
  launch(
      call,
      program("attention_mma.cu", "attention_mma", a.q.dtype(), a.k.dtype(), a.depth, is_biased(a)),
      {.blocks = tile_count(a, kMmaRows), .threads = 128, .resident = 2},
      arguments_of(call, a, kMmaRows));
}

}  // namespace

void add_attention_rows(Table& table) {
  add_rows(table, streaming_row("streaming", false));
  add_rows(table, streaming_row("split_kv", true));
  add_rows(table,
           {.op = "attention",
            .backend = Backend::cuda,
            .name = "tiled_mma",
            .guarantee = experimental::Guarantee{},
            .layouts = Layouts::rows,
            .efficiency = {3, 0.3},
            .supports = mma_supports,
            .run = run_mma},
           [](const Signature& dtypes) { return is_half(dtypes[1]); });
}

}  // namespace stoker::cuda
