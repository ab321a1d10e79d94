// matmul, matmul_bias and matmul_quant of a few rows.
#include <algorithm>

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"
#include "ops/quant.hpp"
#include "stoker/ops/matmul.hpp"

namespace stoker::vulkan {
namespace {

/// x [m, k] against one weight [n, k], floats or blocks.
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

/// The groups of x that a workgroup keeps for a token: few sizes, so that there are few pipelines.
Index capacity_for(const Product& p) { return round_up(p.k / 32, 128); }

Index shared_bytes_per_token(const Product& p) { return p.format ? 40 * capacity_for(p) : 0; }

/// What one copy of a format's book takes in shared memory.
Index book_bytes(const Product& p) {
  return p.format && ops::layout_of(*p.format).has_book() ? 1024 : 0;
}

Decline matvec_supports(const Call& call) {
  const Product p(call);
  if (!p.format && call.options<MatmulOptions>().epilogue.defined()) return "it has no epilogue";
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
  // Each workgroup rounds x for itself, so there are only as many as fill a large GPU. The
  // narrowest groups take so few registers that more fit.
  const Index resident = p.format && gpu::group_bytes(*p.format) <= 10 ? 384 : 256;
  const Index teams = std::min(ceil_div(p.n, 256 / adapter.subgroup_size * rows), resident);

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

}  // namespace

void add_matmul_rows(Table& table) {
  for (const std::string_view op : {"matmul", "matmul_bias", "matmul_quant"}) {
    const bool quantised = op == "matmul_quant";
    const experimental::ErrorBound rounding{.rounds_activations = quantised};
    const experimental::Kernel row{
        .op = std::string(op),
        .backend = Backend::vulkan,
        .name = quantised ? "matvec_int8" : "matvec",
        .guarantee = experimental::Guarantee{quantised ? Precision::standard : Precision::strict,
                                             true, true, rounding},
        .layouts = quantised ? Layouts::dense : Layouts::strided,
        .efficiency = {quantised ? 0.5 : 0.15, 0.9},
        .supports = matvec_supports,
        .run = run_matvec};
    gpu::add_plain_and_packed(
        table, row, [](const Signature& t) { return is_float(t[0]) && t[0] != DType::f64; });
  }
}

}  // namespace stoker::vulkan
