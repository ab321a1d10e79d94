#include "ops/matmul.hpp"

#include <optional>

#include "backends/cuda/cublas.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/packing.hpp"
#include "backends/cuda/products.hpp"

namespace stoker::cuda {
namespace {

using ops::MatmulCall;

Decline needs_dense_output(const Call& call) {
  return call.output().is_dense() ? nullptr : "the output is not dense";
}

void run_tiled(const Call& call) {
  const MatmulCall p(call);
  const Tensor& out = call.output();
  GemmArguments args{.out = {out.data(), out.strides()[-2], out.strides()[-1]},
                     .a = matrix_of(p.a),
                     .b = matrix_of(p.b),
                     .bias = scalars_of(p.bias),
                     .m = p.m,
                     .n = p.n,
                     .k = p.k,
                     .products = element_count(p.batch),
                     .batch_rank = p.batch.size()};
  for (int axis = 0; axis < args.batch_rank; ++axis) {
    const MatmulCall::BatchAxis a = p.batch_axis(p.a, axis);
    const MatmulCall::BatchAxis b = p.batch_axis(p.b, axis);
    args.batch[args.batch_rank - 1 - axis] = {p.batch[axis], a.repeats, a.stride,
                                              b.repeats,     b.stride,  out.strides()[axis]};
  }
  launch_gemm(call, text("FloatColumns<{}>", p.b.dtype()), args);
}

Decline matvec_supports(const Call& call) {
  const MatmulCall p(call);
  const Matrix b = matrix_of(p.b);
  if (p.b.rank() > 2 || b.row_stride != 1) return "b is not one matrix with dense columns";
  if (!p.a.is_dense()) return "a is not dense";
  if (p.k == 0 || p.k % 8 != 0 || p.k > 1 << 30 || b.column_stride % 8 != 0 ||
      !aligned(b.data, 16) || !aligned(p.a.data(), 16)) {
    return "K does not come in aligned runs of 8";
  }
  return needs_dense_output(call);
}

void run_matvec(const Call& call) {
  const MatmulCall p(call);
  const Matrix b = matrix_of(p.b);
  const auto size = static_cast<int>(size_of(p.b.dtype()));
  const bool packed = experimental::packing_of(p.b).has_value();
  launch_matvec(
      call,
      {text("FloatProduct<{}, {}, {}>", p.a.dtype(), p.b.dtype(), packed), 0, false, 8 * size},
      {.weights = {b.data, p.n, p.k / 8, b.column_stride * size},
       .bias = scalars_of(p.bias),
       .tokens = p.a.numel() / p.k});
}

/// The step from one product's matrix to the next's, if it is always the same.
std::optional<Index> batch_stride(const MatmulCall& p, const Tensor& operand) {
  Dims strides = p.batch;
  for (int axis = 0; axis < p.batch.size(); ++axis) {
    const auto [repeats, stride] = p.batch_axis(operand, axis);
    if (repeats != 1) return std::nullopt;
    strides[axis] = stride;
  }
  const LoopNest nest(p.batch, {strides});
  if (nest.extents().size() > 1) return std::nullopt;
  return nest.count() > 1 ? nest.strides(0)[0] : 0;
}

std::optional<BlasProduct> as_blas(const Call& call) {
  const MatmulCall p(call);
  const Tensor& out = call.output();
  const std::optional<Index> a_stride = batch_stride(p, p.a);
  const std::optional<Index> b_stride = batch_stride(p, p.b);
  const std::optional<Index> out_stride = batch_stride(p, out);
  if (!a_stride || !b_stride || !out_stride || !p.bias.is_dense()) return std::nullopt;
  BlasProduct product{p.a.dtype(),
                      out.dtype(),
                      p.m,
                      p.n,
                      p.k,
                      {matrix_of(p.a), *a_stride},
                      {matrix_of(p.b), *b_stride},
                      {matrix_of(out), *out_stride},
                      element_count(p.batch),
                      p.bias.data()};
  if (*b_stride == 0 && p.a.is_dense() && out.is_dense()) {
    // One weight for the whole batch is one tall product.
    product.m *= std::exchange(product.count, 1);
    product.a = {{p.a.data(), p.k, 1}};
    product.out = {{out.data(), p.n, 1}};
  }
  return product;
}

Decline blas_supports(const Call& call) {
  const DType dtype = call.input(0).dtype();
  if (is_half(dtype) && !has_tensor_cores_for(call, dtype)) return "the GPU has no bf16 arithmetic";
  if (call.output().numel() == 0) return "the product is empty";
  const std::optional<BlasProduct> product = as_blas(call);
  return product ? blas_declines(call, *product) : "the batch is not evenly spaced";
}

}  // namespace

void add_matmul_rows(Table& table) {
  for (const char* op : {"matmul", "matmul_bias"}) {
    gpu::add_plain_and_packed(table, {.op = op,
                                      .backend = Backend::cuda,
                                      .name = "tiled",
                                      .guarantee = kExacting,
                                      .layouts = Layouts::strided,
                                      .efficiency = {0.25, 0.05},
                                      .run = run_tiled});
    gpu::add_plain_and_packed(table,
                              {.op = op,
                               .backend = Backend::cuda,
                               .name = "matvec",
                               .guarantee = kExacting,
                               .layouts = Layouts::strided,
                               .efficiency = {0.2, 0.9},
                               .supports = matvec_supports,
                               .run = run_matvec},
                              [](const Signature& dtypes) { return dtypes[0] != DType::f64; });
    for (const bool halves : {false, true}) {
      gpu::add_plain_and_packed(
          table,
          {.op = op,
           .backend = Backend::cuda,
           .name = "cublaslt",
           .guarantee = experimental::Guarantee{.precision = Precision::strict},
           .layouts = Layouts::strided,
           .efficiency = {halves ? 10 : 0.75, 0.55},
           .supports = blas_supports,
           .workspace = [](const Call& call) { return blas_workspace(call, *as_blas(call)); },
           .run = [](const Call& call) { blas_multiply(call, *as_blas(call), call.workspace); }},
          [halves](const Signature& dtypes) {
            return dtypes[0] == dtypes[1] && is_half(dtypes[0]) == halves;
          });
    }
  }
}

}  // namespace stoker::cuda
