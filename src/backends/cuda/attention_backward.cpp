#include <algorithm>

#include "backends/cuda/attention.hpp"
#include "backends/cuda/families.hpp"

namespace stoker::cuda {
namespace {

using gpu::packed_rows;
using ops::AttentionCall;

/// About half of a large GPU's L2.
constexpr Index kCachedBytes = Index{24} << 20;

AttentionBackwardArguments arguments_of(const Call& call, const AttentionCall& a, bool owns_keys,
                                        Index tiles, Index parts) {
  const auto rows = [&](const Tensor& x) {
    return x.defined() ? operand_of(x, a.query_strides(x)) : AttentionArguments::Operand{};
  };
  AttentionArguments forward = attention_arguments(call, a, 1);
  forward.tiles = 1;
  forward.out = rows(a.y);
  const Index owners = a.batch * a.kv_heads;
  const Index met_bytes = (owns_keys ? packed_rows(a) : a.kv_len) * (a.depth + a.value_depth) *
                          static_cast<Index>(size_of(a.q.dtype()));
  const Index section = std::clamp<Index>(kCachedBytes / std::max<Index>(met_bytes, 1), 1, owners);
  return {.forward = forward,
          .g = rows(a.g),
          .dq = rows(call.output(0)),
          .dk = rows(call.output(1)),
          .dv = rows(call.output(2)),
          .statistics = call.workspace,
          .plane = gpu::statistics_shape(a)[2],
          .owners = static_cast<unsigned>(owners),
          // Of even sizes, so that the last is not too short to hide its longest tiles.
          .section = static_cast<unsigned>(ceil_div(owners, ceil_div(owners, section))),
          .tiles = static_cast<unsigned>(tiles),
          .parts = static_cast<unsigned>(parts)};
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

void run_tiled(const Call& call) {
  const AttentionCall a(call);
  for (const bool owns_keys : {false, true}) {
    const gpu::GradientTiling cut(a, owns_keys);
    if (cut.workgroups == 0) continue;
    launch(call,
           program("attention_backward.cu", "attention_backward", a.q.dtype(), a.k.dtype(),
                   owns_keys, gpu::gradients_aligned(call, 4), cut.side, cut.blocks),
           {cut.workgroups, static_cast<int>(cut.side * cut.side)},
           arguments_of(call, a, owns_keys, cut.tiles, cut.parts));
  }
}

/// By Hopper's warpgroups, or else by single warps.
Decline matrices_support(const Call& call, bool by_groups) {
  const AttentionCall a(call);
  const int architecture = device_of(call).gpu().architecture();
  if (by_groups && architecture != 90) return "it needs compute capability 9.0";
  if (architecture < 80) return "it needs compute capability 8.0";
  if (std::max(a.depth, a.value_depth) > 128) return "the head size is above 128";
  if (!gpu::gradients_aligned(call, 8)) return "rows are not aligned to 16 bytes";
  return supports_any(call);
}

void run_matrices(const Call& call, bool by_groups) {
  const AttentionCall a(call);
  const GradientTiles sizes{std::max(a.depth, a.value_depth) > 64 ? 128 : 64, by_groups};
  for (const bool owns_keys : {false, true}) {
    const Index tiles = ceil_div(owns_keys ? a.capacity : packed_rows(a), GradientTiles::kOwned);
    if (tiles == 0) continue;
    // Only these sums leave registers for a second block, which runs while the first waits.
    const bool is_light = by_groups && !owns_keys && sizes.width == 64 && !gpu::is_biased(a);
    launch(call,
           program("attention_backward_mma.cu", "attention_backward_mma", a.q.dtype(), sizes.width,
                   owns_keys, gpu::is_biased(a), by_groups),
           {a.batch * a.kv_heads * tiles, 256, 1, static_cast<std::size_t>(sizes.shared_bytes()),
            is_light ? 2 : 1},
           arguments_of(call, a, owns_keys, tiles, 1));
  }
}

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
                             .run = run_tiled};
    add_rows(table, row);
    for (const bool by_groups : {false, true}) {
      row.name = by_groups ? "tiled_wgmma" : "tiled_mma";
      row.guarantee = experimental::Guarantee{};
      row.efficiency = {by_groups ? 6.0 : 3.0, 0.5};
      row.supports = [=](const Call& call) { return matrices_support(call, by_groups); };
      row.run = [=](const Call& call) { run_matrices(call, by_groups); };
      add_rows(table, row, [](const Signature& t) { return is_half(t[0]) && is_half(t[1]); });
    }
  }
}

}  // namespace stoker::cuda
