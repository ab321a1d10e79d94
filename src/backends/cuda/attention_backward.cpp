#include <algorithm>
#include <span>

#include "backends/cuda/attention.hpp"
#include "backends/cuda/families.hpp"

namespace stoker::cuda {
namespace {

using gpu::packed_rows;
using ops::AttentionCall;

AttentionBackwardArguments arguments_of(const Call& call, const AttentionCall& a, bool owns_keys,
                                        Index tiles, Index parts) {
  const auto rows = [&](const Tensor& x) {
    return x.defined() ? operand_of(x, a.query_strides(x)) : AttentionArguments::Operand{};
  };
  AttentionArguments forward = attention_arguments(call, a, 1);
  forward.order = tile_order(call, a, tiles, owns_keys ? packed_rows(a) : a.kv_len);
  forward.out = rows(a.y);
  return {.forward = forward,
          .g = rows(a.g),
          .dq = rows(call.output(0)),
          .dk = rows(call.output(1)),
          .dv = rows(call.output(2)),
          .statistics = call.workspace,
          .plane = gpu::statistics_shape(a)[2],
          .parts = static_cast<unsigned>(parts),
          .spoilt = nullptr,
          .spoilt_count = 0};
}

Decline supports_any(const Call& call) {
  const AttentionCall a(call);
  if (std::max({a.capacity, packed_rows(a), a.depth, a.value_depth}) > kMostKeys) {
    return "a length is above 2^30";
  }
  const Index blocks =
      std::max(gpu::GradientTiling(a, false).workgroups, gpu::GradientTiling(a, true).workgroups);
  return blocks <= Grid::kMaxBlocks ? nullptr : "there are 2^31 or more tiles";
}

/// Given `spoilt`, it does nothing unless a kernel has raised one of those flags.
void run_tiled(const Call& call, std::span<const unsigned long long> spoilt = {}) {
  const AttentionCall a(call);
  const Index most_blocks =
      spoilt.empty() ? Grid::kMaxBlocks : device_of(call).gpu().multiprocessors();
  for (const bool owns_keys : {false, true}) {
    const gpu::GradientTiling cut(a, owns_keys);
    if (cut.workgroups == 0) continue;
    AttentionBackwardArguments arguments = arguments_of(call, a, owns_keys, cut.tiles, cut.parts);
    arguments.spoilt = spoilt.data();
    arguments.spoilt_count = static_cast<unsigned>(spoilt.size());
    launch(call,
           program("attention_backward.cu", "attention_backward", a.q.dtype(), a.k.dtype(),
                   owns_keys, gpu::gradients_aligned(call, 4), cut.side, cut.blocks),
           {std::min<Index>(cut.workgroups, most_blocks), static_cast<int>(cut.side * cut.side)},
           arguments);
  }
}

int padded_width(const AttentionCall& a) { return deepest(a) > 64 ? 128 : 64; }

Decline warps_support(const Call& call) {
  if (device_of(call).gpu().architecture() < 80) return "it needs compute capability 8.0";
  if (deepest(AttentionCall(call)) > 128) return "the head size is above 128";
  if (!gpu::gradients_aligned(call, 8)) return "rows are not aligned to 16 bytes";
  return supports_any(call);
}

void run_warps(const Call& call) {
  const AttentionCall a(call);
  const GradientTiles sizes{padded_width(a)};
  for (const bool owns_keys : {false, true}) {
    const Index tiles = ceil_div(owns_keys ? a.capacity : packed_rows(a), GradientTiles::kOwned);
    if (tiles == 0) continue;
    launch(call,
           program("attention_backward_mma.cu", "attention_backward_mma", a.q.dtype(), sizes.width,
                   owns_keys, gpu::is_biased(a)),
           {a.batch * a.kv_heads * tiles, 256, 1, static_cast<std::size_t>(sizes.shared_bytes())},
           arguments_of(call, a, owns_keys, tiles, 1));
  }
}

/// The gradients by Hopper's warpgroups. The workspace holds their statistics, or in the same place
/// those of the plain cores, and then a word of flags for each block.
class GroupGradients {
 public:
  explicit GroupGradients(const Call& call) : call_(call), a_(call), device_(device_of(call)) {}

  [[nodiscard]] Decline declines() const {
    if (device_.gpu().architecture() != 90) return "it needs compute capability 9.0";
    if (gpu::is_biased(a_)) return "it takes no mask, softcap or slopes";
    if (a_.kv_lens.defined()) return "the lengths are on the device";
    if (std::min({a_.kv_len, a_.queries, a_.depth, a_.value_depth}) == 0) return "an axis is empty";
    if (std::max(a_.capacity, a_.queries) > kMostKeys / 2) return "a length is above 2^29";
    for (const Tensor* input : {&a_.q, &a_.k, &a_.v, &a_.g, &a_.y}) {
      if (!steps_forward(*input)) return "an input is broadcast or reversed";
    }
    return warps_support(call_);
  }

  [[nodiscard]] std::size_t workspace() const {
    return statistics_bytes() + sizeof(Flags) * (blocks(false) + blocks(true));
  }

  void run() const {
    auto* flags = reinterpret_cast<Flags*>(call_.workspace + statistics_bytes());
    for (const bool owns_keys : {false, true}) {
      const GroupGradientTiles sizes{padded_width(a_), owns_keys};
      GroupGradientArguments arguments = owns_keys ? for_keys() : for_queries();
      arguments.spoilt = reinterpret_cast<bool*>(flags + (owns_keys ? blocks(false) : 0));
      launch(call_,
             program("attention_backward_wgmma.cu", "attention_backward_wgmma", a_.q.dtype(),
                     sizes.width, owns_keys),
             {blocks(owns_keys), 384, 1, static_cast<std::size_t>(sizes.shared_bytes())},
             arguments);
    }
    run_tiled(call_, {flags, static_cast<std::size_t>(blocks(false) + blocks(true))});
  }

 private:
  using Flags = unsigned long long;
  static constexpr int kOwned = GroupGradientTiles::kOwned;
  static constexpr int kMet = GroupGradientTiles::kMet;

  [[nodiscard]] Index tiles(bool owns_keys) const {
    return ceil_div(owns_keys ? a_.capacity : a_.queries, kOwned);
  }
  [[nodiscard]] Index blocks(bool owns_keys) const {
    return std::min<Index>(a_.batch * (owns_keys ? a_.kv_heads : a_.heads) * tiles(owns_keys),
                           device_.gpu().multiprocessors());
  }
  [[nodiscard]] std::size_t statistics_bytes() const {
    const Index rows = a_.batch * a_.heads * tiles(false) * kOwned;
    return std::max<std::size_t>(2 * sizeof(float) * rows, gpu::statistics_bytes(call_));
  }

  [[nodiscard]] AttentionArguments::Operand operand(const Tensor& x) const {
    return operand_of(x, a_.query_strides(x));
  }
  [[nodiscard]] TensorMap map(const Tensor& x, bool of_keys, int lines) const {
    const Dims shape{a_.batch, of_keys ? a_.kv_heads : a_.heads, of_keys ? a_.kv_len : a_.queries,
                     x.shape()[-1]};
    return map_of(operand(x), shape, lines);
  }

  /// All but the operands.
  [[nodiscard]] GroupGradientArguments common(bool owns_keys) const {
    const Index offset = a_.q_offset.value_or(a_.kv_len - a_.queries);
    const auto before =
        static_cast<int>(std::clamp<Index>(offset - a_.left, -a_.queries, a_.kv_len));
    const auto after =
        static_cast<int>(std::clamp<Index>(offset + a_.right + 1, -a_.queries, a_.kv_len));
    GroupGradientArguments arguments{};
    arguments.widths[0] = static_cast<int>(a_.depth);
    arguments.widths[1] = static_cast<int>(a_.value_depth);
    arguments.heads = static_cast<unsigned>(owns_keys ? a_.kv_heads : a_.heads);
    arguments.group = static_cast<unsigned>(a_.heads / a_.kv_heads);
    arguments.lines = static_cast<int>(owns_keys ? a_.capacity : a_.queries);
    arguments.live_lines = static_cast<int>(owns_keys ? a_.kv_len : a_.queries);
    arguments.met_lines = static_cast<int>(owns_keys ? a_.queries : a_.kv_len);
    arguments.reach_before = owns_keys ? 1 - after : before;
    arguments.reach_after = owns_keys ? 1 - before : after;
    arguments.sharp_queries =
        static_cast<int>(std::clamp<Index>(a_.kv_len / 16 - a_.right - offset, 0, a_.queries));
    arguments.scale = static_cast<float>(a_.scale);
    arguments.statistics = call_.workspace;
    arguments.statistics_tiles = static_cast<unsigned>(tiles(false) * kOwned / kMet);
    arguments.draws = device_.counters();
    return arguments;
  }

  [[nodiscard]] GroupGradientArguments for_queries() const {
    GroupGradientArguments arguments = common(false);
    arguments.owned[0] = map(a_.q, false, kOwned);
    arguments.owned[1] = map(a_.g, false, kOwned);
    if (a_.y.defined()) arguments.owned[2] = map(a_.y, false, kOwned);
    arguments.met[0] = map(a_.k, true, kMet);
    arguments.met[1] = map(a_.v, true, kMet);
    arguments.gradients[0] = operand(call_.output(0));
    arguments.lse = operand_of(a_.lse, a_.lse.strides());
    arguments.order = tile_order(call_, a_, tiles(false), a_.kv_len, arguments.group);
    return arguments;
  }

  [[nodiscard]] GroupGradientArguments for_keys() const {
    GroupGradientArguments arguments = common(true);
    arguments.owned[0] = map(a_.k, true, kOwned);
    arguments.owned[1] = map(a_.v, true, kOwned);
    arguments.met[0] = map(a_.q, false, kMet);
    arguments.met[1] = map(a_.g, false, kMet);
    arguments.gradients[0] = operand(call_.output(1));
    arguments.gradients[1] = operand(call_.output(2));
    arguments.order = tile_order(call_, a_, tiles(true), packed_rows(a_));
    return arguments;
  }

  const Call& call_;
  AttentionCall a_;
  const CudaDevice& device_;
};

}  // namespace

void add_attention_backward_rows(Table& table) {
  for (const char* op : ops::kAttentionBackwardNames) {
    experimental::Kernel row{.op = op,
                             .backend = Backend::cuda,
                             .name = "tiled",
                             .guarantee = kExacting,
                             .layouts = Layouts::rows,
                             .efficiency = {0.2, 0.1},
                             .supports = supports_any,
                             .workspace = gpu::statistics_bytes,
                             .run = [](const Call& call) { run_tiled(call); }};
    add_rows(table, row);

    const auto in_halves = [](const Signature& t) { return is_half(t[0]) && is_half(t[1]); };
    row.name = "tiled_mma";
    row.guarantee = experimental::Guarantee{};
    row.efficiency = {3, 0.5};
    row.supports = warps_support;
    row.run = run_warps;
    add_rows(table, row, in_halves);

    row.name = "tiled_wgmma";
    row.efficiency = {7, 0.55};
    row.supports = [](const Call& call) { return GroupGradients(call).declines(); };
    row.workspace = [](const Call& call) { return GroupGradients(call).workspace(); };
    row.run = [](const Call& call) { GroupGradients(call).run(); };
    add_rows(table, row, in_halves);
  }
}

}  // namespace stoker::cuda
