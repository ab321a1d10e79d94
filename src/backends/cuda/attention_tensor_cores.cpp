// The rows of attention on the tensor cores.
#include <numeric>

#include "backends/cuda/attention.hpp"
#include "backends/cuda/tensor_map.hpp"

namespace stoker::cuda {
namespace {

using gpu::packed_rows;
using ops::AttentionCall;

int padded(Index size, Index multiple) {
  return static_cast<int>(round_up(std::clamp<Index>(size, 1, 512), multiple));
}

/// As `RunningSoftmax` takes it.
std::string_view mask_type(const AttentionCall& a) {
  if (!a.mask.defined()) return gpu::is_biased(a) ? "Unmasked" : "Unbiased";
  return is_float(a.mask.dtype()) ? spelling(a.mask.dtype()) : "boolean";
}

Decline tensor_cores_support(const Call& call) {
  const AttentionCall a(call);
  if (device_of(call).gpu().architecture() < 80) return "it needs compute capability 8.0";
  if (deepest(a) > 256) return "the head size is above 256";
  if (a.capacity > kMostKeys) return "there are over 2^30 keys";
  return attention_supported(call);
}

/// Each of attention_decode.cu's tiles reads all the keys, so it pays for only two. But with
/// segments, no other kernel can split the keys.
Index most_decoded_rows(bool segmented) {
  return Index{segmented ? 8 : 2} * AttentionTiles::kDecodeRows;
}

/// It needs the copy engine, and more shared memory than the 99 KB of compute capability 12.
bool runs_decode_kernel(const Gpu& gpu) {
  return gpu.architecture() >= 90 && gpu.shared_bytes() >= 128 << 10;
}

/// The decode of a few sequences lies between matrix-vector products, which need the L1 that a
/// second block on each multiprocessor would take. But a long paged cache gains more from that
/// block, which hides the wait for the page table.
bool suits_one_block_each(const AttentionCall& a, Index multiprocessors) {
  constexpr Index kMostPagedKeys = 8192;
  return 4 * gpu::tile_count(a, AttentionTiles::kDecodeRows) <= multiprocessors &&
         (!a.is_paged() || a.kv_len <= kMostPagedKeys);
}

/// That any tile meets.
Index most_segments(const AttentionCall& a) {
  const Index reach = std::min<Index>(a.kv_len, a.left + a.right + a.queries + kSegmentKeys);
  return std::max<Index>(ceil_div(reach, kSegmentKeys), 1);
}

/// How attention_mma.cu or attention_decode.cu cuts a call. They give the same bits, so where the
/// softmax goes by segments, a row's result depends on nothing but its own query and keys.
class WarpTiling {
 public:
  WarpTiling(const Call& call, bool segmented)
      : call_(call),
        a_(call),
        segmented_(segmented),
        aligned_(gpu::attention_aligned(call, 8)),
        decodes_(aligned_ && deepest(a_) <= 128 && runs_decode_kernel(device_of(call).gpu()) &&
                 packed_rows(a_) <= most_decoded_rows(segmented)),
        tiles_{padded(a_.depth, decodes_ ? 64 : 16), padded(a_.value_depth, decodes_ ? 64 : 16)},
        rows_(decodes_ ? AttentionTiles::kDecodeRows : AttentionTiles::kWarpRows),
        one_block_each_(decodes_ && suits_one_block_each(a_, multiprocessors())),
        cut_(a_, rows_, tiles_.value_depth, (one_block_each_ ? 1 : 2) * multiprocessors()),
        states_(cut_.splits) {
    if (segmented) cut_into_segments();
  }

  [[nodiscard]] Decline declines() const {
    const Decline unfit = tensor_cores_support(call_);
    return unfit || segmented_ || one_block_each_ ? unfit : gpu::too_small_for_matrices(a_);
  }

  [[nodiscard]] std::size_t workspace() const { return sizeof(float) * element_count(cut_.states); }

  void run() const {
    AttentionArguments arguments = attention_arguments(call_, a_, rows_);
    arguments.segmented = segmented_;
    arguments.states = static_cast<unsigned>(states_);
    const auto splits = static_cast<int>(cut_.splits);
    if (decodes_) {
      const int shared_bytes = AttentionTiles::kDecodeStages * tiles_.decode_stage_bytes();
      // So few registers let it start beside the matrix-vector product before it.
      launch(call_,
             program("attention_decode.cu", "attention_decode", a_.q.dtype(), a_.k.dtype(),
                     tiles_.depth, tiles_.value_depth, a_.is_paged(), mask_type(a_)),
             {cut_.tiles, 256, splits, static_cast<std::size_t>(shared_bytes), 4, one_block_each_},
             arguments);
    } else {
      const int shared_bytes = tiles_.warp_shared_bytes(static_cast<int>(size_of(a_.q.dtype())));
      launch(call_,
             program("attention_mma.cu", "attention_mma", a_.q.dtype(), a_.k.dtype(), tiles_.depth,
                     tiles_.value_depth, aligned_, a_.is_paged(), mask_type(a_)),
             {cut_.tiles, 128, splits, static_cast<std::size_t>(shared_bytes), 2}, arguments);
    }
  }

 private:
  [[nodiscard]] Index multiprocessors() const { return device_of(call_).gpu().multiprocessors(); }

  void cut_into_segments() {
    const Index segments = most_segments(a_);
    states_ = decodes_ ? segments : 1;
    cut_.splits = std::min<Index>(cut_.splits, states_);
    cut_.states[0] = segments == 1 ? 0 : cut_.tiles * states_;
  }

  const Call& call_;
  AttentionCall a_;
  bool segmented_;
  bool aligned_;
  bool decodes_;
  AttentionTiles tiles_;
  Index rows_;
  bool one_block_each_;  ///< On a multiprocessor.
  gpu::MatrixTiling cut_;
  Index states_;  ///< Of a tile.
};

/// How attention_wgmma.cu cuts a call.
class GroupTiling {
 public:
  GroupTiling(const Call& call, bool segmented)
      : call_(call),
        a_(call),
        gpu_(device_of(call).gpu()),
        segmented_(segmented),
        tiles_{padded(a_.depth, 16), padded(a_.value_depth, 64), is_half(a_.q.dtype()) ? 1 : 2,
               segmented || !is_half(a_.q.dtype())},
        group_(std::gcd(a_.heads / a_.kv_heads, Index{tiles_.rows()})),
        tiles_of_pack_(ceil_div(a_.queries * group_, Index{tiles_.rows()})),
        blocks_(std::clamp<Index>(a_.batch * a_.heads / group_ * tiles_of_pack_, 1,
                                  gpu_.multiprocessors())),
        splits_(segmented ? 1 : gpu::split_count(a_, blocks_, gpu_.multiprocessors())) {}

  [[nodiscard]] Decline declines() const {
    if (gpu_.architecture() != 90) return "it needs compute capability 9.0";
    if (deepest(a_) > 128) return "the head size is above 128";
    if (!gpu::attention_aligned(call_, 8)) return "rows are not aligned to 16 bytes";
    if (a_.depth == 0 || !steps_forward(a_.q))
      return "the queries are empty, broadcast or reversed";
    if (packed_rows(a_) <= most_decoded_rows(segmented_)) {
      return "so few queries end sooner on single warps";
    }
    return tensor_cores_support(call_);
  }

  [[nodiscard]] std::size_t workspace() const {
    if (segmented_ ? most_segments(a_) == 1 : splits_ == 1) return 0;
    return sizeof(float) * blocks_ * splits_ * tiles_.rows() * (tiles_.value_depth + 4);
  }

  void run() const {
    MappedAttentionArguments arguments{};
    const AttentionArguments& base = arguments.attention = packed_arguments();
    const auto words = static_cast<Index>(size_of(a_.q.dtype()) / 2);
    arguments.q = tensor_map(
        base.q.data, 2,
        {{a_.depth * words, 1, 64},
         {a_.heads, base.q.head_stride * words, static_cast<int>(group_)},
         {a_.queries, base.q.row_stride * words, static_cast<int>(tiles_.rows() / group_)},
         {a_.batch, base.q.batch_stride * words, 1}});
    arguments.maps_cache = !a_.is_paged() && a_.kv_len > 0 && a_.value_depth > 0 &&
                           steps_forward(a_.k) && steps_forward(a_.v);
    if (arguments.maps_cache) {
      arguments.k = map_of(base.k, {a_.batch, a_.kv_heads, a_.kv_len, a_.depth}, tiles_.keys());
      arguments.v =
          map_of(base.v, {a_.batch, a_.kv_heads, a_.kv_len, a_.value_depth}, tiles_.keys());
    }
    launch(
        call_,
        program("attention_wgmma.cu", "attention_wgmma", a_.q.dtype(), a_.k.dtype(),
                tiles_.is_exact, tiles_.depth, tiles_.value_depth, a_.is_paged(), mask_type(a_)),
        {blocks_, 384, static_cast<int>(splits_), static_cast<std::size_t>(tiles_.shared_bytes())},
        arguments);
  }

 private:
  [[nodiscard]] AttentionArguments packed_arguments() const {
    AttentionArguments arguments = attention_arguments(call_, a_, tiles_.rows());
    arguments.packs = static_cast<unsigned>(a_.heads / group_);
    arguments.group = static_cast<unsigned>(group_);
    arguments.packs_on_key_head = static_cast<unsigned>(arguments.packs / a_.kv_heads);
    arguments.order = tile_order(call_, a_, tiles_of_pack_, a_.kv_len, arguments.packs_on_key_head);
    arguments.segmented = segmented_;
    arguments.states = static_cast<unsigned>(splits_);
    return arguments;
  }

  const Call& call_;
  AttentionCall a_;
  const Gpu& gpu_;
  bool segmented_;
  GroupTiles tiles_;
  Index group_;  ///< The heads of a pack. It divides a tile, so that one box holds its queries.
  Index tiles_of_pack_;
  Index blocks_;
  Index splits_;
};

/// `with_tiling(call, use)` hands `use` the call's tiling.
template <class WithTiling>
void add_row(Table& table, const char* name, bool batch_invariant,
             experimental::Efficiency efficiency, WithTiling with_tiling) {
  const auto asking = [=](auto use) {
    return [=](const Call& call) { return with_tiling(call, use); };
  };
  gpu::add_attention_forms(
      table,
      {.backend = Backend::cuda,
       .name = name,
       .guarantee = experimental::Guarantee{.batch_invariant = batch_invariant},
       .layouts = Layouts::rows,
       .efficiency = efficiency,
       .supports = asking([](const auto& cut) { return cut.declines(); }),
       .workspace = asking([](const auto& cut) { return cut.workspace(); }),
       .run = asking([](const auto& cut) { cut.run(); })},
      [](const Signature& t) { return is_half(t[1]); });
}

}  // namespace

void add_tensor_core_attention_rows(Table& table) {
  add_row(table, "tiled_mma", false, {3, 0.75},
          [](const Call& call, auto use) { return use(WarpTiling(call, false)); });
  add_row(table, "tiled_wgmma", false, {9, 0.8},
          [](const Call& call, auto use) { return use(GroupTiling(call, false)); });
  add_row(table, "segmented", true, {2.5, 0.3}, [](const Call& call, auto use) {
    const GroupTiling by_groups(call, true);
    return by_groups.declines() ? use(WarpTiling(call, true)) : use(by_groups);
  });
}

}  // namespace stoker::cuda
