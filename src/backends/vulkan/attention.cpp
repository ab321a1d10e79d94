#include "ops/attention.hpp"

#include <algorithm>
#include <bit>

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {
namespace {

using ops::AttentionCall;

/// Shaders count positions in 32 bits, where sums of three such numbers still fit.
constexpr Index kFarthest = Index{1} << 28;
constexpr Index kTiledRows = 64;

Index deepest(const AttentionCall& a) { return std::max(a.depth, a.value_depth); }

Index tile_count(const AttentionCall& a, Index rows) {
  return a.batch * a.kv_heads * ceil_div(gpu::packed_rows(a), rows);
}

Decline supports_any(const Call& call) {
  const AttentionCall a(call);
  if (deepest(a) > 512) return "the head size is above 512";
  if (std::max({a.capacity, gpu::packed_rows(a), std::abs(a.q_offset.value_or(0))}) > kFarthest) {
    return "a length or an offset is above 2^28";
  }
  return needs_f64(call);
}

/// With all that attention.glsl needs.
Shader attention_shader(const Call& call, std::string_view file, Index rows) {
  const AttentionCall a(call);
  const bool in_f64 = a.q.dtype() == DType::f64;
  const bool aligned = !in_f64 && gpu::attention_aligned(call, 4);
  const bool biased = a.softcap > 0 || a.slopes.defined() || a.mask.defined();
  Shader shader(call, file, {.in_f64 = in_f64, .any_dtypes = !aligned || biased});
  shader.define("ROWS", rows).define("ALIGNED", aligned).define("SOFTCAP", a.softcap > 0);
  shader.define("OFFSET_GIVEN", a.q_offset.has_value());
  shader.reads("Q", a.q).reads("K", a.k).reads("V", a.v).writes("Y", call.output());
  for (const auto& [name, operand] : {std::pair{"q_strides", &a.q},
                                      {"k_strides", &a.k},
                                      {"v_strides", &a.v},
                                      {"y_strides", &call.output()}}) {
    shader.indices(name, {operand->strides().begin(), 3});
  }
  shader.reads("SLOPES", a.slopes).reads("MASK", a.mask).reads("LENGTHS", a.kv_lens);
  if (a.mask.defined()) {
    shader.indices("mask_strides",
                   broadcast_strides(a.mask, {a.batch, a.heads, a.queries, a.capacity}));
  }
  if (a.kv_lens.defined()) {
    shader.may_report(gpu::Fault::attention)
        .integer("lengths_stride", a.kv_lens.numel() > 1 ? 1 : 0);
  }
  shader.integer("kv_heads", a.kv_heads).integer("group", a.heads / a.kv_heads);
  shader.integer("queries", a.queries).integer("tiles", ceil_div(gpu::packed_rows(a), rows));
  shader.integer("kv_len", a.kv_len).integer("q_offset", a.q_offset.value_or(0));
  shader.integer("left", std::min(a.left, 4 * kFarthest))
      .integer("right", std::min(a.right, 4 * kFarthest));
  shader.integer("depth", a.depth).integer("value_depth", a.value_depth).real("scale", a.scale);
  if (a.softcap > 0) shader.real("softcap", a.softcap);
  return shader;
}

/// How attention_stream.comp cuts a call.
struct Streaming {
  /// About what fills a large GPU.
  static constexpr Index kWorkgroups = 256;

  Streaming(const AttentionCall& a, bool may_split)
      : width(static_cast<Index>(std::bit_ceil(
            static_cast<std::uint64_t>(std::max<Index>(ceil_div(deepest(a), 4), 16))))) {
    const Index useful_splits = may_split ? std::clamp<Index>(ceil_div(a.kv_len, 128), 1, 64) : 1;
    // Sharing keys between rows saves bandwidth, which is no use while cores stand idle.
    const bool shares = gpu::packed_rows(a) > 1 && tile_count(a, 1) * useful_splits > kWorkgroups;
    rows = !shares ? 1 : a.q.dtype() == DType::f64 ? 2 : 4;
    tiles = tile_count(a, rows);
    splits = std::clamp<Index>(kWorkgroups / std::max<Index>(tiles, 1), 1, useful_splits);
    partials = {splits == 1 ? 0 : tiles * splits, rows, 4 * (width + 2)};
  }

  Index width;
  Index rows;
  Index tiles;
  Index splits;
  Dims partials;
};
static_assert(Streaming::kWorkgroups <= Gpu::kCounters);

void run_streaming(const Call& call, bool may_split) {
  const AttentionCall a(call);
  const Streaming cut(a, may_split);
  Shader shader = attention_shader(call, "attention_stream.comp", cut.rows);
  shader.define("REDUCES", true).define("WIDTH", cut.width).integer("splits", cut.splits);
  if (cut.splits > 1) {
    shader.writes("PARTIALS", workspace_at(call, 0, accumulator_of(a.q.dtype()), cut.partials));
    shader.writes("COUNTERS",
                  Tensor::wrap(a.q.device(), DType::u32, {Gpu::kCounters},
                               reinterpret_cast<void*>(gpu_of(call).counters->address)));
  }
  shader.dispatch(cut.tiles * cut.splits);
}

Decline tiled_supports(const Call& call) {
  const AttentionCall a(call);
  if (gpu::packed_rows(a) <= 8) return "too few queries share a key head to fill a tile";
  if (a.value_depth > (gpu_of(call).adapter.max_shared_bytes >= 40 << 10 ? 256 : 128)) {
    return "the head size overflows shared memory";
  }
  return supports_any(call);
}

void run_tiled(const Call& call) {
  const AttentionCall a(call);
  attention_shader(call, "attention_tiled.comp", kTiledRows)
      .define("WIDTH", round_up(a.value_depth, 64))
      .dispatch(tile_count(a, kTiledRows));
}

}  // namespace

void add_attention_rows(Table& table) {
  for (const bool may_split : {false, true}) {
    add_rows(table, {.op = "attention",
                     .backend = Backend::vulkan,
                     .name = may_split ? "split_kv" : "streaming",
                     .guarantee = experimental::Guarantee{.precision = Precision::strict,
                                                          .batch_invariant = !may_split},
                     .layouts = Layouts::rows,
                     .efficiency = {0.08, may_split ? 0.6 : 0.1},
                     .supports = supports_any,
                     .workspace = [may_split](const Call& call) -> std::size_t {
                       const AttentionCall a(call);
                       return element_count(Streaming(a, may_split).partials) *
                              size_of(accumulator_of(a.q.dtype()));
                     },
                     .run = [may_split](const Call& call) { run_streaming(call, may_split); }});
  }
  add_rows(table,
           {.op = "attention",
            .backend = Backend::vulkan,
            .name = "tiled",
            .guarantee = experimental::Guarantee{.precision = Precision::strict},
            .layouts = Layouts::rows,
            .efficiency = {0.3, 0.1},
            .supports = tiled_supports,
            .run = run_tiled},
           [](const Signature& dtypes) { return dtypes[0] != DType::f64; });
}

}  // namespace stoker::vulkan
