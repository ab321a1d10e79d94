#include <algorithm>

#include "backends/cuda/cublas.hpp"
#include "backends/cuda/elementwise.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/kernels/planes.cuh"
#include "backends/cuda/packing.hpp"
#include "backends/cuda/products.hpp"
#include "backends/gpu/nf4.hpp"
#include "ops/quant.hpp"

namespace stoker::cuda {
namespace {

using ops::QuantMatmulCall;

void run_tiled(const Call& call) {
  const QuantMatmulCall p(call);
  const QuantWeight weight(call, p.w, p.format);
  launch_gemm(call, text("QuantColumns<{}>", weight.reader),
              {.out = {call.output().data(), p.n, 1},
               .a = {p.x.data(), p.k, 1},
               .quantised = weight.matrix,
               .m = p.m,
               .n = p.n,
               .k = p.k});
}

MatvecPlan matvec_plan(const QuantMatmulCall& p, const QuantWeight& weight) {
  return {.product = text("QuantProduct<{}, {}>", p.x.dtype(), weight.reader),
          .shared_bytes_per_token = weight.matrix.groups * 40,  // 32 codes, a scale and a sum.
          .gathers = !experimental::packing_of(p.w),
          .group_bytes = static_cast<int>(gpu::group_bytes(p.format)),
          .copy_bytes = experimental::packing_of(p.w)
                            ? pitches_before(ops::layout_of(p.format), Plane::kKinds, 64)
                            : 0};
}

Decline matvec_supports(const Call& call) {
  const QuantMatmulCall p(call);
  if (p.k == 0) return "K is 0";
  if (p.x.is_dense() && !aligned(p.x.data(), 16)) return "x is not aligned to 16 bytes";
  return matvec_declines(call, matvec_plan(p, {call, p.w, p.format}));
}

void run_matvec(const Call& call) {
  const Matvec matvec = quant_matvec(call);
  launch_matvec(call, matvec.plan, matvec.args);
}

void run_nf4_matvec(const Call& call) {
  const QuantMatmulCall p(call);
  QuantMatrix matrix = QuantWeight(call, p.w, p.format).matrix;
  if (!gpu::nf4_in_words(call)) {
    matrix.groups = p.k / 2;
    launch_matvec(call, {text("Nf4ByteProduct<{}>", p.x.dtype()), 0, true, 1},
                  {.weights = matrix, .tokens = p.m});
    return;
  }
  const auto plan = [&](int words) {
    return MatvecPlan{
        .product = text("Nf4Product<{}, {}, {}>", p.x.dtype(), matrix.nf4.low_first, words),
        .shared_bytes_per_token = words == 4 ? 4 * p.k : 0,
        .gathers = false,
        .group_bytes = 4 * words + 4,
        .rows = 4,
        .table_bytes = kNf4TableBytes};
  };
  const bool wide = gpu::nf4_in_groups(call, p.w) && matvec_declines(call, plan(4)) == nullptr;
  matrix.groups = p.k / (wide ? 32 : 8);
  launch_matvec(call, plan(wide ? 4 : 1), {.weights = matrix, .tokens = p.m});
}

/// Decodes the weight to halves, a slab of rows at a time, for the tensor cores. Rounding both
/// operands to bf16 loses less than rounding x to 8 bits would. NF4 has no such allowance, and
/// is decoded to x's dtype. The workspace holds the slab, then x as halves, then what cuBLASLt
/// needs.
class DecodedProduct {
 public:
  explicit DecodedProduct(const Call& call)
      : call_(call),
        p_(call),
        operand_(p_.x.dtype() == DType::f32 && p_.format != Format::nf4 ? DType::bf16
                                                                        : p_.x.dtype()),
        row_bytes_(p_.k * static_cast<Index>(size_of(operand_))),
        slab_rows_(rows_in_a_slab(p_.n, row_bytes_)),
        x_offset_(round_up(slab_rows_ * row_bytes_, 256)),
        blas_offset_(x_offset_ + (converts() ? round_up(p_.m * row_bytes_, 256) : 0)) {}

  [[nodiscard]] Decline declines() const {
    if (is_half(operand_) && !has_tensor_cores_for(call_, operand_))
      return "the GPU has no bf16 arithmetic";
    if (p_.k == 0 || call_.output().numel() == 0) return "the product is empty";
    for (Index first = 0; first < p_.n; first += slab_rows_) {
      if (const Decline why = blas_declines(call_, slab(first))) return why;
    }
    return nullptr;
  }

  [[nodiscard]] std::size_t workspace() const {
    std::size_t most = 0;
    for (Index first = 0; first < p_.n; first += slab_rows_) {
      most = std::max(most, blas_workspace(call_, slab(first)));
    }
    return blas_offset_ + most;
  }

  void run() const {
    if (converts()) {
      launch_cast(call_, Tensor::wrap(p_.x.device(), operand_, p_.x.shape(), scratch(x_offset_)),
                  p_.x);
    }
    const QuantWeight weight(call_, p_.w, p_.format);
    for (Index first = 0; first < p_.n; first += slab_rows_) {
      const BlasProduct product = slab(first);
      launch_decode(call_, weight, operand_,
                    {.out = scratch(0), .first_row = first, .count = product.n});
      blas_multiply(call_, product, scratch(blas_offset_));
    }
  }

 private:
  /// Equal slabs of at most 128 MiB, which keep the workspace small beside a model that needs them.
  static Index rows_in_a_slab(Index n, Index row_bytes) {
    const Index slabs = std::max<Index>(ceil_div(n * row_bytes, Index{128} << 20), 1);
    return std::min<Index>(round_up(ceil_div(n, slabs), 256), n);
  }

  [[nodiscard]] bool converts() const { return p_.x.dtype() != operand_; }

  /// Before there is a workspace, only the alignment of the address counts.
  [[nodiscard]] std::byte* scratch(Index offset) const {
    return call_.workspace ? call_.workspace + offset : nullptr;
  }

  [[nodiscard]] BlasProduct slab(Index first) const {
    const Tensor& out = call_.output();
    const void* x = converts() ? scratch(x_offset_) : p_.x.data();
    const void* columns = static_cast<std::byte*>(out.data()) + first * size_of(out.dtype());
    return {operand_,
            out.dtype(),
            p_.m,
            std::min(slab_rows_, p_.n - first),
            p_.k,
            {{x, p_.k, 1}},
            {{scratch(0), 1, p_.k}},
            {{columns, p_.n, 1}}};
  }

  const Call& call_;
  QuantMatmulCall p_;
  DType operand_;
  Index row_bytes_;
  Index slab_rows_;
  Index x_offset_;
  Index blas_offset_;
};

}  // namespace

Matvec quant_matvec(const Call& call) {
  const QuantMatmulCall p(call);
  const QuantWeight weight(call, p.w, p.format);
  return {matvec_plan(p, weight), {.weights = weight.matrix, .tokens = p.m}};
}

void add_quant_matmul_rows(Table& table) {
  for (const bool nf4 : {false, true}) {
    const experimental::ErrorBound rounding{.rounds_activations = !nf4};
    experimental::Kernel row{.op = nf4 ? "matmul_nf4" : "matmul_quant",
                             .backend = Backend::cuda,
                             .name = "tiled",
                             .guarantee = kExacting,
                             .efficiency = {0.25, 0.02},
                             .run = run_tiled};
    if (nf4) row.supports = gpu::nf4_gemm_supports;
    gpu::add_plain_and_packed(table, row);

    row.name = nf4 ? "matvec_book" : "matvec_int8";
    if (!nf4) row.guarantee = {.batch_invariant = true, .error = rounding};
    row.efficiency = {nf4 ? 0.15 : 0.5, 0.9};
    row.supports = nf4 ? gpu::nf4_matvec_supports : matvec_supports;
    row.run = nf4 ? run_nf4_matvec : run_matvec;
    gpu::add_plain_and_packed(table, row);

    row.name = "decode_cublaslt";
    row.guarantee = {.error = rounding};
    row.efficiency = {10, 0.1};
    row.supports = [](const Call& call) { return DecodedProduct(call).declines(); };
    row.workspace = [](const Call& call) { return DecodedProduct(call).workspace(); };
    row.run = [](const Call& call) { DecodedProduct(call).run(); };
    gpu::add_plain_and_packed(table, row);
  }
}

}  // namespace stoker::cuda
