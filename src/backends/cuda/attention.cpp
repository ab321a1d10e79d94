#include "backends/cuda/attention.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/families.hpp"

namespace stoker::cuda {
namespace {

using gpu::packed_rows;
using gpu::tile_count;
using ops::AttentionCall;

Index deepest(const AttentionCall& a) { return std::max(a.depth, a.value_depth); }

Decline streaming_supports(const Call& call) {
  const AttentionCall a(call);
  if (deepest(a) > 512) return "the head size is above 512";
  if (a.is_paged() && std::max(a.capacity, a.page_size) > kMostKeys) {
    return "a sequence's pages hold over 2^30 keys";
  }
  return tile_count(a, 1) <= Grid::kMaxBlocks ? nullptr : "there are 2^31 or more query rows";
}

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
          .supports = streaming_supports,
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

/// How the kernels on the tensor cores cut a call.
class TensorCores {
 public:
  /// Hopper's warpgroups, or else single warps.
  TensorCores(const Call& call, bool by_groups)
      : call_(call),
        a_(call),
        gpu_(device_of(call).gpu()),
        by_groups_(by_groups),
        aligned_(gpu::attention_aligned(call, 8)),
        tiles_{padded(a_.depth, 16), padded(a_.value_depth, by_groups ? 64 : 16)},
        rows_(by_groups ? AttentionTiles::kGroupRows : AttentionTiles::kWarpRows),
        cut_(a_, rows_, tiles_.value_depth, Index{by_groups ? 1 : 2} * gpu_.multiprocessors()) {}

  [[nodiscard]] Decline declines() const {
    if (by_groups_) {
      if (gpu_.architecture() != 90) return "it needs compute capability 9.0";
      if (tiles_.is_wide()) return "the head size is above 128";
      if (!aligned_) return "rows are not aligned to 16 bytes";
    }
    if (gpu_.architecture() < 80) return "it needs compute capability 8.0";
    if (deepest(a_) > 256) return "the head size is above 256";
    if (a_.capacity > kMostKeys) return "there are over 2^30 keys";
    const Decline small = gpu::too_small_for_matrices(a_);
    return small ? small : streaming_supports(call_);
  }

  [[nodiscard]] std::size_t workspace() const { return sizeof(float) * element_count(cut_.states); }

  void run() const {
    const std::string_view mask = mask_type();
    const auto splits = static_cast<int>(cut_.splits);
    const AttentionArguments arguments = attention_arguments(call_, a_, rows_);
    if (by_groups_) {
      launch(call_,
             program("attention_wgmma.cu", "attention_wgmma", a_.k.dtype(), tiles_.depth,
                     tiles_.value_depth, a_.is_paged(), mask),
             {cut_.tiles, 384, splits, static_cast<std::size_t>(tiles_.group_shared_bytes())},
             arguments);
    } else {
      const int shared_bytes = tiles_.warp_shared_bytes(static_cast<int>(size_of(a_.q.dtype())));
      launch(call_,
             program("attention_mma.cu", "attention_mma", a_.q.dtype(), a_.k.dtype(), tiles_.depth,
                     tiles_.value_depth, aligned_, a_.is_paged(), mask),
             {cut_.tiles, 128, splits, static_cast<std::size_t>(shared_bytes), 2}, arguments);
    }
  }

 private:
  static int padded(Index size, Index multiple) {
    return static_cast<int>(round_up(std::clamp<Index>(size, 1, 512), multiple));
  }

  /// As `RunningSoftmax` takes it.
  [[nodiscard]] std::string_view mask_type() const {
    if (!a_.mask.defined()) return gpu::is_biased(a_) ? "Unmasked" : "Unbiased";
    return is_float(a_.mask.dtype()) ? spelling(a_.mask.dtype()) : "boolean";
  }

  const Call& call_;
  AttentionCall a_;
  const Gpu& gpu_;
  bool by_groups_;
  bool aligned_;
  AttentionTiles tiles_;
  Index rows_;
  gpu::MatrixTiling cut_;
};

experimental::Kernel tensor_core_row(const char* name, bool by_groups) {
  return {.backend = Backend::cuda,
          .name = name,
          .guarantee = experimental::Guarantee{},
          .layouts = Layouts::rows,
          .efficiency = {by_groups ? 8.0 : 3.0, by_groups ? 0.8 : 0.75},
          .supports = [=](const Call& call) { return TensorCores(call, by_groups).declines(); },
          .workspace = [=](const Call& call) { return TensorCores(call, by_groups).workspace(); },
          .run = [=](const Call& call) { TensorCores(call, by_groups).run(); }};
}

}  // namespace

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
          .kv_heads = static_cast<unsigned>(a.kv_heads),
          .group = static_cast<unsigned>(a.heads / a.kv_heads),
          .queries = static_cast<unsigned>(a.queries),
          .tiles = static_cast<unsigned>(ceil_div(packed_rows(a), tile_rows)),
          .page_size = static_cast<unsigned>(a.page_size),
          .depth = static_cast<int>(a.depth),
          .value_depth = static_cast<int>(a.value_depth),
          .offset_given = a.q_offset.has_value(),
          .partials = call.workspace,
          .finished = device_of(call).counters(),
          .fault = device_of(call).fault()};
}

void add_attention_rows(Table& table) {
  gpu::add_attention_forms(table, streaming_row("streaming", false));
  gpu::add_attention_forms(table, streaming_row("split_kv", true));
  gpu::add_attention_forms(table, tensor_core_row("tiled_mma", false),
                           [](const Signature& t) { return is_half(t[1]); });
  gpu::add_attention_forms(table, tensor_core_row("tiled_wgmma", true),
                           [](const Signature& t) { return is_half(t[0]) && is_half(t[1]); });
}

}  // namespace stoker::cuda
