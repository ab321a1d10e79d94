#include "backends/gpu/attention.hpp"

#include <algorithm>
#include <bit>

#include "backends/vulkan/band_matrices.hpp"
#include "backends/vulkan/families.hpp"

namespace stoker::vulkan {
namespace {

using gpu::tile_count;
using ops::AttentionCall;

/// Shaders count positions in 32 bits, where sums of three such numbers still fit.
constexpr Index kFarthest = Index{1} << 28;
constexpr Index kTiledRows = 64;
/// About what fills a large GPU.
constexpr Index kWorkgroups = 256;
static_assert(kWorkgroups <= Gpu::kCounters);

Index deepest(const AttentionCall& a) { return std::max(a.depth, a.value_depth); }

Decline supports_any(const Call& call) {
  const AttentionCall a(call);
  if (deepest(a) > 512) return "the head size is above 512";
  if (std::max({a.capacity, a.pages, a.page_size, gpu::packed_rows(a),
                std::abs(a.q_offset.value_or(0))}) > kFarthest) {
    return "a length or an offset is above 2^28";
  }
  return needs_f64(call);
}

void bind_lengths(Shader& shader, const AttentionCall& a) {
  shader.integer("kv_len", a.kv_len).integer("q_offset", a.q_offset.value_or(0));
  shader.reads("LENGTHS", a.kv_lens).reads("QUERY_COUNTS", a.q_lens).reads("TABLE", a.table);
  if (!a.kv_lens.defined()) return;
  shader.may_report(gpu::fault_of(a)).integer("lengths_stride", a.kv_lens.numel() > 1 ? 1 : 0);
  if (!a.is_paged()) return;
  shader.integer("pages", a.pages).integer("page_size", a.page_size);
  shader.index("table_stride", a.table.strides()[0]);
}

struct Tiling {
  Index rows;
  int threads = 256;
};

/// With all that attention.glsl needs.
Shader attention_shader(const Call& call, std::string_view file, const Tiling& tiling) {
  const AttentionCall a(call);
  const bool in_f64 = a.q.dtype() == DType::f64;
  const bool aligned = !in_f64 && gpu::attention_aligned(call, 4);
  // A software driver gains more by compiling less than it loses by dtypes that vary.
  const bool any_dtypes = !aligned || gpu_of(call).adapter.info.software;
  Shader shader(call, file,
                {.threads = tiling.threads, .in_f64 = in_f64, .any_dtypes = any_dtypes});
  shader.define("ROWS", tiling.rows).define("ALIGNED", aligned).define("SOFTCAP", a.softcap > 0);
  shader.define("OFFSET_GIVEN", a.q_offset.has_value());
  shader.reads("Q", a.q).reads("K", a.k).reads("V", a.v).writes("Y", call.output());
  shader.reads("SLOPES", a.slopes).reads("MASK", a.mask).writes("LSE", a.lse);
  for (const auto& [name, strides] : {std::pair{"q_strides", a.query_strides(a.q)},
                                      {"k_strides", a.cache_strides(a.k)},
                                      {"v_strides", a.cache_strides(a.v)},
                                      {"y_strides", a.query_strides(call.output())}}) {
    shader.strides(name, {strides.begin(), 3});
  }
  if (a.mask.defined()) shader.strides("mask_strides", a.mask_strides());
  if (a.lse.defined()) shader.strides("lse_strides", a.lse.strides());
  bind_lengths(shader, a);
  shader.integer("kv_heads", a.kv_heads).setting("GROUP", a.heads / a.kv_heads);
  shader.integer("queries", a.queries).integer("tiles", ceil_div(gpu::packed_rows(a), tiling.rows));
  shader.integer("left", std::min(a.left, 4 * kFarthest))
      .integer("right", std::min(a.right, 4 * kFarthest));
  shader.setting("KEY_SIZE", a.depth).setting("VALUE_SIZE", a.value_depth).real("scale", a.scale);
  if (a.softcap > 0) shader.real("softcap", a.softcap);
  return shader;
}

/// Adds what attention_splits.glsl needs. `states` is empty if the keys are not split.
void dispatch_splits(Shader& shader, const Call& call, Index tiles, Index splits,
                     const Dims& states) {
  shader.define("VALUE_RUNS", states[2] / 4 - 1).integer("splits", splits);
  if (splits > 1) {
    const Tensor& q = call.input(0);
    shader.writes("PARTIALS", workspace_at(call, 0, accumulator_of(q.dtype()), states));
    shader.counts_finishers().integer("state_rows", states[1]);
  }
  shader.dispatch(tiles * splits);
}

/// How attention_stream.comp cuts a call.
struct Streaming {
  Streaming(const AttentionCall& a, bool may_split)
      : width(static_cast<Index>(std::bit_ceil(
            static_cast<std::uint64_t>(std::max<Index>(ceil_div(deepest(a), 4), 16))))) {
    const Index useful_splits = may_split ? std::clamp<Index>(ceil_div(a.kv_len, 128), 1, 64) : 1;
    // Sharing keys between rows saves bandwidth, which is no use while cores stand idle.
    const bool shares = gpu::packed_rows(a) > 1 && tile_count(a, 1) * useful_splits > kWorkgroups;
    rows = !shares ? 1 : a.q.dtype() == DType::f64 ? 2 : 4;
    tiles = tile_count(a, rows);
    splits = std::clamp<Index>(kWorkgroups / std::max<Index>(tiles, 1), 1, useful_splits);
    partials = {splits == 1 ? 0 : tiles * splits, rows, 4 * (width + 1)};
  }

  Index width;
  Index rows;
  Index tiles;
  Index splits;
  Dims partials;
};

void run_streaming(const Call& call, bool may_split) {
  const AttentionCall a(call);
  const Streaming cut(a, may_split);
  Shader shader = attention_shader(call, "attention_stream.comp", {cut.rows});
  shader.define("REDUCES", true).define("WIDTH", cut.width);
  dispatch_splits(shader, call, cut.tiles, cut.splits, cut.partials);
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
  attention_shader(call, "attention_tiled.comp", {kTiledRows})
      .define("WIDTH", round_up(a.value_depth, 64))
      .dispatch(tile_count(a, kTiledRows));
}

/// For both shaders on cooperative matrices.
Decline matrices_decline(const Call& call, const BandMatrices& matrices) {
  if (!matrices.offered()) return "the device has no cooperative matrices of the cache's dtype";
  const MatrixShape shape = matrices.shape();
  if (shape.columns != shape.depth || shape.rows > gpu_of(call).adapter.subgroup_size) {
    return "the device's cooperative matrices have another shape";
  }
  if (deepest(AttentionCall(call)) > 256) return "the head size is above 256";
  return gpu::attention_aligned(call, 8) ? supports_any(call) : "rows are not aligned to 16 bytes";
}

Index padded_size(Index head_size) { return round_up(std::max<Index>(head_size, 1), 16); }
int terms_for(const AttentionCall& a) { return a.q.dtype() == DType::f32 ? 2 : 1; }

/// How attention_cooperative.comp cuts a call.
class Cooperative {
 public:
  explicit Cooperative(const Call& call)
      : call_(call),
        a_(call),
        adapter_(gpu_of(call).adapter),
        matrices_(adapter_, a_.k.dtype()),
        shape_(matrices_.shape()),
        terms_(terms_for(a_)),
        depth_(padded_size(a_.depth)),
        value_depth_(padded_size(a_.value_depth)),
        subgroups_(adapter_.info.software || (terms_ == 2 && gpu::packed_rows(a_) > 64) ? 8 : 4),
        rows_(shares_one_band() ? shape_.rows : Index{subgroups_} * shape_.rows),
        cut_(a_, rows_, value_depth_, kWorkgroups * 4 / subgroups_) {}

  [[nodiscard]] Decline declines() const {
    if (const Decline why = matrices_decline(call_, matrices_)) return why;
    if (threads() > adapter_.max_threads) return "the device's workgroups are too small";
    return gpu::too_small_for_matrices(a_);
  }

  [[nodiscard]] std::size_t workspace() const { return sizeof(float) * element_count(cut_.states); }

  void run() const {
    Shader shader = attention_shader(call_, "attention_cooperative.comp", {rows_, threads()});
    matrices_.declare(shader);
    shader.extension("GL_KHR_shader_subgroup_vote").define("TERMS", terms_);
    shader.define("DEPTH", depth_).define("KEYS", keys()).define("BIASED", gpu::is_biased(a_));
    dispatch_splits(shader, call_, cut_.tiles, cut_.splits, cut_.states);
  }

 private:
  [[nodiscard]] int threads() const { return subgroups_ * adapter_.subgroup_size; }

  /// In a decode, the subgroups divide the keys and not the rows.
  [[nodiscard]] bool shares_one_band() const {
    return gpu::packed_rows(a_) <= shape_.rows && keys() >= Index{subgroups_} * shape_.columns;
  }

  /// As many as registers and shared memory hold. A decode needs the most bytes in flight.
  [[nodiscard]] Index keys() const {
    const Index other_bytes =
        Index{subgroups_} * shape_.rows * (2 * terms_ * shape_.columns + 24) + 2048;
    const Index key_bytes = 2 * (depth_ + value_depth_ + 16);
    const bool decodes = gpu::packed_rows(a_) <= shape_.rows;
    Index count = std::min(decodes || depth_ + value_depth_ <= 128 ? 64 : 32, threads());
    while (other_bytes + count * key_bytes > std::min(adapter_.max_shared_bytes, 48U << 10U))
      count /= 2;
    return count;
  }

  const Call& call_;
  AttentionCall a_;
  const Adapter& adapter_;
  BandMatrices matrices_;
  MatrixShape shape_;
  int terms_;
  Index depth_;
  Index value_depth_;
  int subgroups_;
  Index rows_;
  gpu::MatrixTiling cut_;
};

/// How attention_ordered.comp cuts a call. The number of queries has no part in it.
class Ordered {
 public:
  explicit Ordered(const Call& call)
      : call_(call),
        a_(call),
        adapter_(gpu_of(call).adapter),
        matrices_(adapter_, a_.k.dtype()),
        shape_(matrices_.shape()) {
    while (keys_ > shape_.columns &&
           (shared_bytes() > adapter_.max_shared_bytes || threads() > adapter_.max_threads)) {
      keys_ /= 2;
    }
  }

  [[nodiscard]] Decline declines() const {
    if (const Decline why = matrices_decline(call_, matrices_)) return why;
    if (shape_.rows * shape_.columns > 8 * adapter_.subgroup_size ||
        shape_.columns > adapter_.subgroup_size) {
      return "the subgroups are too small for their matrices";
    }
    return shared_bytes() > adapter_.max_shared_bytes ? "the head size overflows shared memory"
                                                      : nullptr;
  }

  void run() const {
    Shader shader = attention_shader(call_, "attention_ordered.comp", {shape_.rows, threads()});
    matrices_.declare(shader);
    shader.define("TERMS", terms_for(a_)).define("DEPTH", padded_size(a_.depth));
    dispatch_splits(shader.define("KEYS", keys_), call_, tile_count(a_, shape_.rows), 1,
                    {0, 0, padded_size(a_.value_depth) + 4});
  }

 private:
  [[nodiscard]] int threads() const {
    return keys_ / shape_.columns * terms_for(a_) * adapter_.subgroup_size;
  }

  [[nodiscard]] Index shared_bytes() const {
    const Index key_bytes = 2 * padded_size(a_.depth) + 16;
    const Index value_bytes = 2 * padded_size(a_.value_depth) + 16;
    const Index term_rows = Index{terms_for(a_)} * shape_.rows;
    const Index values =
        std::max({keys_ * value_bytes, term_rows * key_bytes, 2 * value_bytes * shape_.rows});
    return keys_ * key_bytes + values + term_rows * (6 * keys_ + 32) + 128;
  }

  const Call& call_;
  AttentionCall a_;
  const Adapter& adapter_;
  BandMatrices matrices_;
  MatrixShape shape_;
  int keys_ = 64;
};

}  // namespace

void add_attention_rows(Table& table) {
  for (const bool may_split : {false, true}) {
    gpu::add_attention_forms(
        table, {.backend = Backend::vulkan,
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
  gpu::add_attention_forms(table,
                           {.backend = Backend::vulkan,
                            .name = "tiled",
                            .guarantee = experimental::Guarantee{.precision = Precision::strict},
                            .layouts = Layouts::rows,
                            .efficiency = {0.3, 0.1},
                            .supports = tiled_supports,
                            .run = run_tiled},
                           [](const Signature& dtypes) { return dtypes[0] != DType::f64; });
  gpu::add_attention_forms(
      table,
      {.backend = Backend::vulkan,
       .name = "cooperative",
       .guarantee = experimental::Guarantee{},
       .layouts = Layouts::rows,
       .efficiency = {3, 0.7},
       .supports = [](const Call& call) { return Cooperative(call).declines(); },
       .workspace = [](const Call& call) { return Cooperative(call).workspace(); },
       .run = [](const Call& call) { Cooperative(call).run(); }},
      [](const Signature& dtypes) { return is_half(dtypes[1]); });
  gpu::add_attention_forms(table,
                           {.backend = Backend::vulkan,
                            .name = "ordered",
                            .guarantee = experimental::Guarantee{.batch_invariant = true},
                            .layouts = Layouts::rows,
                            .efficiency = {1, 0.05},
                            .supports = [](const Call& call) { return Ordered(call).declines(); },
                            .run = [](const Call& call) { Ordered(call).run(); }},
                           [](const Signature& dtypes) { return is_half(dtypes[1]); });
}

}  // namespace stoker::vulkan
