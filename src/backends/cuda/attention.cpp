#include "backends/cuda/attention.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/families.hpp"
#include "backends/cuda/tensor_map.hpp"

namespace stoker::cuda {
namespace {

using gpu::packed_rows;
using gpu::tile_count;
using ops::AttentionCall;

/// About half of a large GPU's L2.
constexpr Index kCachedBytes = Index{24} << 20;
constexpr Index kWaves = 3;

/// How attention_stream.cu cuts a call.
struct Streaming {
  Streaming(const Call& call, const AttentionCall& a, bool may_split) {
    const auto runs_of_8 = static_cast<std::uint64_t>(ceil_div(deepest(a), 8));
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
  return {.backend = Backend::cuda,
          .name = name,
          .guarantee = experimental::Guarantee{.precision = Precision::strict,
                                               .batch_invariant = !may_split},
          .layouts = Layouts::rows,
          .efficiency = {0.25, may_split ? 0.7 : 0.1},
          .supports = attention_supported,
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
                               a.is_paged(), gpu::is_biased(a)),
                       {cut.tiles, 256, static_cast<int>(cut.splits)},
                       attention_arguments(call, a, cut.rows));
              }};
}

}  // namespace

Decline attention_supported(const Call& call) {
  const AttentionCall a(call);
  if (deepest(a) > 512) return "the head size is above 512";
  if (a.is_paged() && std::max(a.capacity, a.page_size) > kMostKeys) {
    return "a sequence's pages hold over 2^30 keys";
  }
  return tile_count(a, 1) <= Grid::kMaxBlocks ? nullptr : "there are 2^31 or more query rows";
}

bool steps_forward(const Tensor& x) {
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    if (x.shape()[axis] > 1 && x.strides()[axis] <= 0) return false;
  }
  return true;
}

TensorMap map_of(const AttentionArguments::Operand& x, const Dims& shape, int lines) {
  return tensor_map(x.data, 2,
                    {{shape[3], 1, 64},
                     {shape[2], x.row_stride, lines},
                     {shape[1], x.head_stride, 1},
                     {shape[0], x.batch_stride, 1}});
}

TileOrder tile_order(const Call& call, const AttentionCall& a, Index tiles, Index met_lines,
                     Index packs) {
  const Index owners = a.batch * a.kv_heads;
  const Index bytes =
      met_lines * (a.depth + a.value_depth) * static_cast<Index>(size_of(a.k.dtype()));
  const Index cached = std::max<Index>(kCachedBytes / std::max<Index>(bytes, 1), 1);
  // The last section needs enough short tiles to fill the time that its longest take.
  const Index balanced =
      owners * packs * tiles / (kWaves * device_of(call).gpu().multiprocessors());
  const Index sections = std::clamp<Index>(balanced, 1, ceil_div(owners, cached));
  return {static_cast<unsigned>(owners * packs),
          static_cast<unsigned>(ceil_div(owners, sections) * packs), static_cast<unsigned>(tiles)};
}

AttentionArguments attention_arguments(const Call& call, const AttentionCall& a, Index tile_rows) {
  const Dims mask = a.mask_strides();
  return {.q = operand_of(a.q, a.query_strides(a.q)),
          .k = operand_of(a.k, a.cache_strides(a.k)),
          .v = operand_of(a.v, a.cache_strides(a.v)),
          .out = operand_of(call.output(), a.query_strides(call.output())),
          .lse = operand_of(a.lse, a.lse.strides()),
          .lengths = scalars_of(a.kv_lens),
          .query_counts = scalars_of(a.q_lens),
          .slopes = scalars_of(a.slopes),
          .mask = scalars_of(a.mask),
          .mask_strides = {mask[0], mask[1], mask[2]},
          .table = {a.table.data(), 1, static_cast<Type>(a.table.dtype())},
          .table_stride = a.is_paged() ? a.table.strides()[0] : 0,
          .pages = a.pages,
          .capacity = a.capacity,
          .kv_len = a.kv_len,
          .q_offset = a.q_offset.value_or(0),
          .left = a.left,
          .right = a.right,
          .scale = a.scale,
          .softcap = a.softcap,
          .packs = static_cast<unsigned>(a.kv_heads),
          .group = static_cast<unsigned>(a.heads / a.kv_heads),
          .packs_on_key_head = 1,
          .queries = static_cast<unsigned>(a.queries),
          .order = tile_order(call, a, ceil_div(packed_rows(a), tile_rows), a.kv_len),
          .page_size = static_cast<unsigned>(a.page_size),
          .depth = static_cast<int>(a.depth),
          .value_depth = static_cast<int>(a.value_depth),
          .offset_given = a.q_offset.has_value(),
          .segmented = false,
          .states = 0,
          .partials = call.workspace,
          .finished = device_of(call).counters(),
          .fault = device_of(call).fault()};
}

void add_attention_rows(Table& table) {
  gpu::add_attention_forms(table, streaming_row("streaming", false));
  gpu::add_attention_forms(table, streaming_row("split_kv", true));
  add_tensor_core_attention_rows(table);
}

}  // namespace stoker::cuda
