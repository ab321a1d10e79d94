// matmul, matmul_bias and matmul_quant, on three drivers that differ only in how weights arrive.
#include "ops/matmul.hpp"

#include <algorithm>

#include "backends/gpu/nf4.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"
#include "ops/quant.hpp"

namespace stoker::vulkan {
namespace {

/// x [m, k] against one weight [n, k], floats or blocks, as the fast drivers take it.
struct Product {
  explicit Product(const Call& call)
      : x(call.input(0)),
        weight(call.input(1)),
        bias(call.op->name == "matmul_bias" ? call.input(2) : Tensor()),
        out(call.output()),
        k(x.shape()[-1]),
        n(out.shape()[-1]),
        m(element_count(leading(x.shape(), x.rank() - 1))) {
    if (weight.dtype() == DType::u8) format = ops::QuantMatmulCall(call).format;
  }

  /// For floats, which are read in runs of 8 along K. Blocks come dense from the dispatcher.
  [[nodiscard]] Decline declines() const {
    if (k == 0 || std::max({m, n, k}) >= Index{1} << 29) return "an extent is 0 or above 2^29";
    if (format) return nullptr;
    const gpu::MatrixStrides strides = gpu::matrix_strides(weight);
    if (weight.rank() > 2 || strides.row != 1) return "b is not one matrix with dense columns";
    if (k % 8 != 0 || strides.column % 8 != 0 || !gpu::aligned(weight.data(), 16)) {
      return "b does not come in aligned runs of 8";
    }
    return x.is_dense() && out.is_dense() ? nullptr : "a or the output is not dense";
  }

  void bind_weight_and_output(Shader& shader) const {
    shader.writes("Y", out).reads("BIAS_ROW", bias);
    if (bias.defined()) shader.index("bias_stride", bias.strides()[0]);
    if (format) {
      shader.reads_quantised(weight, *format);
      return;
    }
    shader.reads("WEIGHTS", weight).index("row_stride", gpu::matrix_strides(weight).column);
    shader.integer("weight_rows", n).integer("groups", k / 8);
  }

  const Tensor& x;
  const Tensor& weight;
  Tensor bias;
  const Tensor& out;
  Index k;
  Index n;
  Index m;
  std::optional<Format> format;
};

void run_tiled(const Call& call) {
  const Product p(call);
  Shader shader(call, "gemm.comp", {.in_f64 = p.x.dtype() == DType::f64, .any_dtypes = true});
  shader.reads("X", p.x).index("n", p.n).index("k", p.k);
  const auto strides = [&](std::string_view name, gpu::MatrixStrides of) {
    shader.indices(name, std::array{of.row, of.column});
  };
  if (p.format) {
    p.bind_weight_and_output(shader);
    strides("a_strides", {p.k, 1});
    strides("y_strides", {p.n, 1});
    shader.define("BATCH_RANK", 0).index("m", p.m).dispatch(ceil_div(p.m, 64) * ceil_div(p.n, 64));
    return;
  }
  const ops::MatmulCall floats(call);
  shader.writes("Y", p.out).reads("WEIGHTS", p.weight).reads("BIAS_ROW", p.bias);
  if (p.bias.defined()) shader.index("bias_stride", p.bias.strides()[0]);
  strides("a_strides", gpu::matrix_strides(p.x));
  strides("b_strides", gpu::matrix_strides(p.weight));
  strides("y_strides", gpu::matrix_strides(p.out));
  std::vector<Index> batch;
  for (int axis = floats.batch.size() - 1; axis >= 0; --axis) {
    batch.push_back(floats.batch[axis]);
    for (const Tensor* operand : {&p.x, &p.weight, &p.out}) {
      const auto [repeats, stride] = floats.batch_axis(*operand, axis);
      batch.insert(batch.end(), {repeats, stride});
    }
  }
  if (!batch.empty()) shader.indices("batch", batch);
  shader.define("BATCH_RANK", floats.batch.size()).index("m", floats.m);
  shader.dispatch(element_count(floats.batch) * ceil_div(floats.m, 64) * ceil_div(p.n, 64));
}

/// The groups of x that a workgroup keeps for a token: few sizes, so that there are few pipelines.
Index capacity_for(const Product& p) { return round_up(p.k / 32, 128); }

Index shared_bytes_per_token(const Product& p) { return p.format ? 40 * capacity_for(p) : 0; }

/// What one copy of a format's book takes in shared memory.
Index book_bytes(const Product& p) {
  return p.format && ops::layout_of(*p.format).has_book() ? 1024 : 0;
}

Decline matvec_supports(const Call& call) {
  const Product p(call);
  if (p.x.is_dense() && !gpu::aligned(p.x.data(), 16)) return "x is not aligned to 16 bytes";
  if (shared_bytes_per_token(p) + book_bytes(p) > gpu_of(call).adapter.max_shared_bytes) {
    return "a row of x overflows shared memory";
  }
  return p.declines();
}

void run_matvec(const Call& call) {
  const Product p(call);
  const Adapter& adapter = gpu_of(call).adapter;
  Index together = p.m > 1 ? 4 : 1;
  const auto spare = [&] {
    return adapter.max_shared_bytes - together * shared_bytes_per_token(p);
  };
  while (spare() < book_bytes(p)) together /= 2;
  int books = book_bytes(p) > 0 ? adapter.subgroup_size : 1;
  while (books > 32 || spare() < books * book_bytes(p)) books /= 2;
  // Plain blocks are read byte by byte, so that one group at a time is enough.
  const bool gathers = p.format && !experimental::packing_of(p.weight);
  const bool wide = p.format ? gpu::group_bytes(*p.format) > 20 : p.weight.dtype() == DType::f32;
  const int rows = gathers ? 1 : 2;
  // Each workgroup rounds x for itself, so there are only as many as fill a large GPU.
  const Index teams = std::min<Index>(ceil_div(p.n, 256 / adapter.subgroup_size * rows), 256);

  Shader shader(call, "matvec.comp");
  shader.define("TOKENS", together)
      .define("ROWS", rows)
      .define("STEPS", gathers ? 1
                       : wide  ? 2
                               : 4);
  if (p.format) {
    shader.define("CAPACITY", capacity_for(p)).define("INTEGER_DOT", adapter.has_integer_dot);
    shader.define("BOOK_COPIES", books);
  }
  p.bind_weight_and_output(shader);
  shader.reads("X", p.x).index("tokens", p.m).integer("teams", teams);
  shader.dispatch(teams * ceil_div(p.m, together));
}

/// x is first written to the workspace as padded halves, which its rows' scales follow.
class CooperativeProduct {
 public:
  explicit CooperativeProduct(const Call& call)
      : call_(call),
        adapter_(gpu_of(call).adapter),
        p_(call),
        half_(p_.format ? DType::f16 : p_.weight.dtype()),
        // Against float weights, f32 keeps its accuracy as the sum of two halves.
        terms_(!p_.format && p_.x.dtype() == DType::f32 ? 2 : 1),
        step_(adapter_.max_shared_bytes >= 40 << 10 ? 64 : 32),
        halves_{round_up(p_.m, kTile), terms_, round_up(p_.k, step_)} {}

  [[nodiscard]] Decline declines() const {
    if (!adapter_.f16_matrices) return "the device has no cooperative matrices";
    if (!shape()) return "the device has no bf16 cooperative matrices";
    return p_.declines();
  }

  [[nodiscard]] std::size_t workspace() const {
    return 2 * element_count(halves_) + 4 * halves_[0];
  }

  void run() const {
    const Tensor halves = workspace_at(call_, 0, half_, halves_);
    const Tensor scales = workspace_at(call_, 2 * halves.numel(), DType::f32, {halves_[0]});
    const bool x_aligned = in_runs_of_four(p_.x);
    Shader prepare(call_, "halves.comp", {.any_dtypes = !x_aligned});
    prepare.define("REDUCES", true)
        .define("ALIGNED", x_aligned)
        .define("HALF", half_)
        .define("TERMS", terms_);
    prepare.reads("X", p_.x).writes("HALVES", halves).writes("SCALES", scales);
    prepare.index("m", p_.m).index("k", p_.k).index("padded_k", halves_[2]).dispatch(halves_[0]);

    // On an H200, four subgroups of 64 x 64 beat eight. Narrow ones lack the registers for that.
    const int subgroups = adapter_.subgroup_size >= 32 ? 4 : 8;
    Shader shader(call_, "gemm_cooperative.comp", {.threads = subgroups * adapter_.subgroup_size});
    shader.extension("GL_KHR_cooperative_matrix").extension("GL_KHR_memory_scope_semantics");
    shader.extension(half_ == DType::f16 ? "GL_EXT_shader_explicit_arithmetic_types_float16"
                                         : "GL_EXT_bfloat16");
    shader.define("MATRIX_TYPE", half_ == DType::f16 ? "float16_t" : "bfloat16_t");
    shader.define("ROWS", shape()->rows)
        .define("COLUMNS", shape()->columns)
        .define("DEPTH", shape()->depth);
    shader.define("STEP", step_).define("TERMS", terms_);
    shader.define("ALIGNED", in_runs_of_four(p_.out))
        .reads("HALVES", halves)
        .reads("SCALES", scales);
    p_.bind_weight_and_output(shader);
    shader.integer("m", p_.m).integer("k", p_.k).integer("padded_k", halves_[2]);
    shader.dispatch(halves_[0] / kTile * ceil_div(p_.n, kTile));
  }

 private:
  static constexpr Index kTile = 128;

  [[nodiscard]] const std::optional<MatrixShape>& shape() const {
    return half_ == DType::f16 ? adapter_.f16_matrices : adapter_.bf16_matrices;
  }

  const Call& call_;
  const Adapter& adapter_;
  Product p_;
  DType half_;
  Index terms_;
  Index step_;
  Dims halves_;
};

}  // namespace

void add_matmul_rows(Table& table) {
  experimental::Kernel nf4{.op = "matmul_nf4",
                           .backend = Backend::vulkan,
                           .name = "tiled",
                           .guarantee = kExacting,
                           .efficiency = {0.2, 0.04},
                           .supports = gpu::nf4_gemm_supports,
                           .run = run_tiled};
  gpu::add_plain_and_packed(table, nf4);
  nf4.name = "cooperative";
  nf4.guarantee = experimental::Guarantee{};
  nf4.efficiency = {4, 0.08};
  nf4.supports = [](const Call& call) {
    const Decline why = gpu::nf4_gemm_supports(call);
    return why ? why : CooperativeProduct(call).declines();
  };
  nf4.workspace = [](const Call& call) { return CooperativeProduct(call).workspace(); };
  nf4.run = [](const Call& call) { CooperativeProduct(call).run(); };
  gpu::add_plain_and_packed(table, nf4, [](const Signature& t) { return is_half(t[0]); });
  for (const std::string_view op : {"matmul", "matmul_bias", "matmul_quant"}) {
    const bool quantised = op == "matmul_quant";
    const experimental::ErrorBound rounding{.rounds_activations = quantised};
    experimental::Kernel row{.op = std::string(op),
                             .backend = Backend::vulkan,
                             .name = "tiled",
                             .guarantee = kExacting,
                             .layouts = quantised ? Layouts::dense : Layouts::strided,
                             .efficiency = {0.2, 0.04},
                             .supports = needs_f64,
                             .run = run_tiled};
    gpu::add_plain_and_packed(table, row);

    row.name = quantised ? "matvec_int8" : "matvec";
    row.guarantee = {quantised ? Precision::standard : Precision::strict, true, true, rounding};
    row.efficiency = {quantised ? 0.5 : 0.15, 0.9};
    row.supports = matvec_supports;
    row.run = run_matvec;
    gpu::add_plain_and_packed(table, row, [](const Signature& t) { return t[0] != DType::f64; });

    row.name = "cooperative";
    row.guarantee = {.error = rounding};
    row.efficiency = {4, 0.08};
    row.supports = [](const Call& call) { return CooperativeProduct(call).declines(); };
    row.workspace = [](const Call& call) { return CooperativeProduct(call).workspace(); };
    row.run = [](const Call& call) { CooperativeProduct(call).run(); };
    gpu::add_plain_and_packed(table, row,
                              [&](const Signature& t) { return quantised || is_half(t[1]); });
  }
}

}  // namespace stoker::vulkan
