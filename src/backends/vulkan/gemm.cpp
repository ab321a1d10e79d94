// Matrix products in tiles, for float, integer and quantised weights.
#include <algorithm>
#include <limits>
#include <vector>

#include "backends/gpu/nf4.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/matvec_strips.hpp"
#include "backends/vulkan/tiles.hpp"
#include "expr/graph.hpp"
#include "ops/matmul.hpp"
#include "ops/quant.hpp"

namespace stoker::vulkan {
namespace {

using experimental::Kernel;
using gpu::Runs;
using ops::ProductBatch;

/// A call of a matmul, or one with a quantised weight, whose x and result are dense.
struct TiledProduct {
  explicit TiledProduct(const Call& of)
      : call(of),
        x(call.input(0)),
        weight(call.input(1)),
        out(call.output()),
        n(out.shape()[-1]),
        k(x.shape()[-1]),
        batch(element_count(leading(x.shape(), x.rank() - 1)), k, n) {
    if (call.op->name == "matmul_quant" || call.op->name == "matmul_nf4") return;
    batch = {plain.emplace(call), out};
  }

  [[nodiscard]] gpu::Tile tile(Index splits = 1) const {
    return tile_for(call, batch.m, n, batch.count * splits);
  }
  [[nodiscard]] Index count(const gpu::Tile& tiles) const {
    return batch.count * tiles.count(batch.m, n);
  }

  /// Adds what product.glsl needs and dispatches, with `left` [m, k] in place of x.
  void dispatch(Shader& shader, const gpu::Tile& tile, const Tensor& left,
                gpu::MatrixStrides left_strides, Index splits = 1) const {
    define_tile(shader, tile).reads("X", left).writes("Y", out);
    shader.index("m", batch.m).index("n", n).index("k", k);
    const auto add_strides = [&](std::string_view name, gpu::MatrixStrides strides) {
      shader.indices(name, std::array{strides.row, strides.column});
    };
    add_strides("a_strides", left_strides);
    add_strides("b_strides", plain ? gpu::matrix_strides(weight) : gpu::MatrixStrides{});
    add_strides("y_strides", {batch.out_row_stride, plain ? out.strides()[-1] : 1});
    // Few ranks make few pipelines.
    const int rank = batch.rank <= 2 ? 2 : ProductBatch::kMaxAxes;
    std::vector<Index> axes;
    for (const ProductBatch::Axis& axis : std::span(batch.axes).first(rank)) {
      axes.insert(axes.end(), {axis.extent, axis.a_stride, axis.b_stride, axis.out_stride});
    }
    shader.define("BATCH_RANK", rank).indices("batch", axes);
    if (plain) {
      bind_plain(shader);
    } else {
      shader.reads_quantised(weight, ops::QuantMatmulCall(call).format);
    }
    shader.dispatch(count(tile) * splits);
  }

  [[nodiscard]] gpu::MatrixStrides x_strides() const {
    return {batch.a_row_stride, plain ? x.strides()[-1] : 1};
  }

  const Call& call;
  const Tensor& x;
  const Tensor& weight;
  const Tensor& out;
  Index n;
  Index k;
  ProductBatch batch;
  std::optional<ops::MatmulCall> plain;  ///< Absent if the weight is quantised.

 private:
  void bind_plain(Shader& shader) const {
    // The output stands in for what is absent, so that the three operators share their pipelines.
    const bool biased = plain->bias.defined();
    const bool counted = plain->rows.defined();
    shader.reads("WEIGHTS", weight).reads("BIAS_ROW", biased ? plain->bias : out);
    shader.index("bias_stride", biased ? plain->bias.strides()[0] : 0);
    shader.reads("LIVE_ROWS", counted ? plain->rows : out, DType::u32);
    shader.may_report(gpu::Fault::matmul_rows).integer("biased", biased ? 1 : 0);
    shader.integer("rows_type", counted ? static_cast<int>(plain->rows.dtype()) : -1);
    if (const Formula& epilogue = plain->options.epilogue; epilogue.defined()) {
      shader.define("EPILOGUE", epilogue.graph().source(accumulator_of(x.dtype())));
    }
    if (!is_integer(x.dtype())) return;
    using Limits = std::numeric_limits<std::int32_t>;
    const Index least = out.dtype() == DType::i8 ? -128 : 0;
    const bool clamps = plain->options.saturate;
    shader.define("INTEGERS", true).integer("least", clamps ? least : Limits::min());
    shader.integer("most", clamps ? least + 255 : Limits::max());
  }
};

void run_tiled(const Call& call) {
  const TiledProduct p(call);
  const bool in_f64 = p.x.dtype() == DType::f64;
  // Larger tiles of f64 would not fit in registers. Only large ones get a pipeline for each dtype.
  const gpu::Tile tile = in_f64 || !p.plain ? gpu::Tile() : p.tile();
  Shader shader(call, "gemm.comp", {.in_f64 = in_f64, .any_dtypes = tile.columns == 64});
  p.dispatch(shader.define("ALIGNED", false), tile, p.x, p.x_strides());
}

/// An x that is not halves in aligned runs is first written to the workspace as such, padded, with
/// its rows' scales after them. Then come the sums of any splits.
class CooperativeProduct {
 public:
  /// With 1 for `most_splits`, a row's bits do not depend on the others.
  explicit CooperativeProduct(const Call& call, Index most_splits = kMostSplits)
      : p_(call),
        half_(p_.plain ? p_.weight.dtype() : DType::f16),
        matrices_(call, half_),
        // Against float weights, f32 keeps its accuracy as the sum of two halves.
        halves_{p_.batch.count * p_.batch.m, p_.plain && p_.x.dtype() == DType::f32 ? 2 : 1,
                round_up(p_.k, matrices_.step())},
        // Each row of tiles decodes the weights again, so those tiles are tall.
        tile_(p_.plain ? p_.tile(std::clamp<Index>(p_.k / 2048, 1, most_splits))
                       : gpu::Tile{128, 128}),
        splits_(std::min(useful_splits(), most_splits)) {
    if (!p_.plain) return;
    const gpu::ProductRuns runs(*p_.plain, p_.batch);
    x_runs_ = p_.x.dtype() == half_ ? runs.a : Runs::none;
    weight_runs_ = runs.b;
    // Few tiles that may not split wait for memory at each step, so they take longer ones.
    if (splits_ < useful_splits() && halves_[2] % (2 * matrices_.step()) == 0 &&
        p_.count({}) <= kResident) {
      tile_ = {};
      matrices_.double_step();
    }
    // With between one and two tiles a core, narrower ones spread the work more evenly.
    if (call.tiling.rows == 0 && weight_runs_ == Runs::along_depth && tile_.columns == 128 &&
        p_.count(tile_) > kResident / 2 && p_.count({tile_.rows, 96}) <= kResident) {
      tile_.columns = 96;
    }
  }

  [[nodiscard]] Decline declines() const {
    if (const Decline why = matrices_.declines()) return why;
    if (p_.k == 0 || std::max({halves_[0], p_.n, p_.k}) >= 1 << 29) {
      return "an extent is 0 or above 2^29";
    }
    if (weight_runs_ == Runs::none) return "b does not come in aligned runs of 8";
    const bool whole = !p_.plain || (p_.x.is_dense() && p_.x.numel() == halves_[0] * p_.k);
    return whole || x_runs_ != Runs::none ? nullptr : "a is broadcast or not dense";
  }

  [[nodiscard]] std::size_t workspace() const { return partials_offset() + 4 * partial_count(); }

  void run() const {
    Shader shader(p_.call, "gemm_cooperative.comp", {.threads = matrices_.threads()});
    shader.define("WHOLE_TILES", has_whole_tiles()).define("SPLITS", splits_);
    if (splits_ > 1) {
      shader.counts_finishers().writes(
          "PARTIALS", workspace_at(p_.call, partials_offset(), DType::f32, {partial_count()}));
    }
    matrices_.declare(shader, x_runs_ != Runs::across_depth, weight_runs_ == Runs::along_depth);
    shader.define("TERMS", halves_[1]).define("ALIGNED", gpu::written_in_runs(p_.out, p_.batch));
    if (x_runs_ != Runs::none) {
      p_.dispatch(shader.integer("x_depth", p_.k), tile_, p_.x, p_.x_strides(), splits_);
      return;
    }
    const Tensor halves = workspace_at(p_.call, 0, half_, halves_);
    const Tensor scales = workspace_at(p_.call, 2 * halves.numel(), DType::f32, {halves_[0]});
    prepare(halves, scales);
    shader.reads("SCALES", scales).integer("x_depth", halves_[2]);
    p_.dispatch(shader, tile_, halves, {halves.strides()[0], 1}, splits_);
  }

 private:
  /// The workgroups that a large GPU runs at once.
  static constexpr Index kResident = 256;
  static_assert(kResident <= Gpu::kCounters);
  static constexpr Index kMostSplits = 8;

  /// Of the depth, where tiles are few.
  [[nodiscard]] Index useful_splits() const {
    const Index room = kResident / std::max<Index>(p_.count(tile_), 1);
    return std::clamp<Index>(std::min(room, p_.k / 1024), 1, kMostSplits);
  }

  [[nodiscard]] Index partials_offset() const {
    return x_runs_ == Runs::none ? round_up(2 * element_count(halves_) + 4 * halves_[0], 256) : 0;
  }
  [[nodiscard]] Index partial_count() const {
    return splits_ > 1 ? splits_ * p_.count(tile_) * tile_.rows * tile_.columns : 0;
  }

  [[nodiscard]] bool has_whole_tiles() const {
    const auto is_near = [](gpu::MatrixStrides strides) {
      return std::min(strides.row, strides.column) >= 0 &&
             std::max(strides.row, strides.column) < 1 << 22;
    };
    return p_.batch.m >= tile_.rows && p_.n >= tile_.columns && p_.k % matrices_.step() == 0 &&
           p_.k < 1 << 21 && is_near(p_.x_strides()) &&
           (!p_.plain || is_near(gpu::matrix_strides(p_.weight)));
  }

  void prepare(const Tensor& halves, const Tensor& scales) const {
    const bool x_aligned = in_runs_of_four(p_.x);
    Shader shader(p_.call, "halves.comp", {.any_dtypes = !x_aligned});
    shader.define("REDUCES", true).define("ALIGNED", x_aligned);
    shader.define("HALF", half_).define("TERMS", halves_[1]);
    shader.reads("X", p_.x).writes("HALVES", halves).writes("SCALES", scales);
    shader.index("k", p_.k).index("padded_k", halves_[2]).dispatch(halves_[0]);
  }

  TiledProduct p_;
  DType half_;
  Matrices matrices_;
  Dims halves_;  ///< Rows, terms and depth.
  gpu::Tile tile_;
  Index splits_;
  Runs x_runs_ = Runs::none;
  Runs weight_runs_ = Runs::along_depth;
};

void add_tiled_rows(Table& table, const char* op, bool quantised) {
  Kernel row{.op = op,
             .backend = Backend::vulkan,
             .name = "tiled",
             .guarantee = kExacting,
             .layouts = quantised ? Layouts::dense : Layouts::strided,
             .efficiency = {0.2, 0.04},
             .supports = needs_f64,
             .run = run_tiled};
  gpu::add_plain_and_packed(table, row, [](const Signature& t) { return t[0] == DType::f64; });
  if (!quantised) row.tilings = gpu::Tile::tilings();
  gpu::add_plain_and_packed(
      table, row, [](const Signature& t) { return is_float(t[0]) && t[0] != DType::f64; });
  add_rows(table, row, [](const Signature& t) { return is_integer(t[0]); });

  row.name = "cooperative";
  row.guarantee = {.error = {.rounds_activations = quantised}};
  row.efficiency = {4, 0.08};
  row.supports = [](const Call& call) { return CooperativeProduct(call).declines(); };
  row.workspace = [](const Call& call) { return CooperativeProduct(call).workspace(); };
  row.run = [](const Call& call) { CooperativeProduct(call).run(); };
  gpu::add_plain_and_packed(table, row,
                            [&](const Signature& t) { return quantised || is_half(t[1]); });
}

/// Under `batch_invariant` size may not choose the row, so this one has to suit them all. It has a
/// shader for a few tokens and one for many, which give the same bits.
void add_fixed_order_rows(Table& table, const char* op) {
  const Kernel row{
      .op = op,
      .backend = Backend::vulkan,
      .name = "cooperative_fixed_packed",
      .guarantee = experimental::Guarantee{.batch_invariant = true},
      .packed = true,
      .efficiency = {3, 0.05},
      .supports = [](const Call& call) { return CooperativeProduct(call, 1).declines(); },
      .workspace = [](const Call& call) { return CooperativeProduct(call, 1).workspace(); },
      .run =
          [](const Call& call) {
            if (const StripMatvec strips(call); strips.suits()) {
              strips.shader().dispatch(strips.workgroups());
            } else {
              CooperativeProduct(call, 1).run();
            }
          }};
  add_rows(table, row, [](const Signature& t) { return is_half(t[1]); });
}

void add_tiled_nf4_rows(Table& table) {
  Kernel row{.op = "matmul_nf4",
             .backend = Backend::vulkan,
             .name = "tiled",
             .guarantee = kExacting,
             .efficiency = {0.2, 0.04},
             .supports = gpu::nf4_gemm_supports,
             .run = run_tiled};
  gpu::add_plain_and_packed(table, row);

  row.name = "cooperative";
  row.guarantee = experimental::Guarantee{};
  row.efficiency = {4, 0.08};
  row.supports = [](const Call& call) {
    const Decline why = gpu::nf4_gemm_supports(call);
    return why ? why : CooperativeProduct(call).declines();
  };
  row.workspace = [](const Call& call) { return CooperativeProduct(call).workspace(); };
  row.run = [](const Call& call) { CooperativeProduct(call).run(); };
  gpu::add_plain_and_packed(table, row, [](const Signature& t) { return is_half(t[0]); });
}

}  // namespace

void add_gemm_rows(Table& table) {
  for (const char* op : ops::kMatmuls) {
    add_tiled_rows(table, op, false);
    add_fixed_order_rows(table, op);
  }
  add_tiled_rows(table, "matmul_quant", true);
  add_tiled_nf4_rows(table);
}

}  // namespace stoker::vulkan
