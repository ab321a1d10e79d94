#include "ops/matmul.hpp"

#include <algorithm>

#include "backends/cuda/cublas.hpp"
#include "backends/cuda/elementwise.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/packing.hpp"
#include "backends/cuda/products.hpp"
#include "expr/graph.hpp"

namespace stoker::cuda {
namespace {

using experimental::Guarantee;
using experimental::Kernel;
using gpu::Runs;
using ops::MatmulCall;
using ops::ProductBatch;

Decline needs_dense_output(const Call& call) {
  return call.output().is_dense() ? nullptr : "the output is not dense";
}

GemmArguments arguments_of(const Call& call, const MatmulCall& p, const ProductBatch& batch) {
  const Tensor& out = call.output();
  GemmArguments args{.out = {out.data(), batch.out_row_stride, out.strides()[-1]},
                     .a = {p.a.data(), batch.a_row_stride, p.a.strides()[-1]},
                     .b = matrix_of(p.b),
                     .bias = scalars_of(p.bias),
                     .rows = scalars_of(p.rows),
                     .fault = device_of(call).fault(),
                     .m = batch.m,
                     .n = p.n,
                     .k = p.k,
                     .products = batch.count,
                     .saturate = p.options.saturate,
                     .out_in_runs = gpu::written_in_runs(out, batch),
                     .batch_rank = batch.rank};
  std::ranges::transform(batch.axes, args.batch, [](const ProductBatch::Axis& axis) {
    return GemmArguments::BatchAxis{axis.extent, axis.a_stride, axis.b_stride, axis.out_stride};
  });
  return args;
}

/// A kernel of gemm.cu, whose last template arguments say how sums become results.
template <class... Arguments>
Program finishing(const Call& call, std::string_view function, const Arguments&... arguments) {
  const Formula& epilogue = call.options<MatmulOptions>().epilogue;
  Program kernel = program("gemm.cu", function, arguments..., call.output().dtype(),
                           epilogue.defined() ? "Printed" : "NoEpilogue");
  if (epilogue.defined()) {
    kernel.prelude = "struct Printed { template <class T> static T of(const T* x) { " +
                     epilogue.graph().source(accumulator_of(call.output().dtype())) + " } };";
  }
  return kernel;
}

void run_tiled(const Call& call) {
  const MatmulCall p(call);
  const ProductBatch batch(p, call.output());
  // Larger tiles of f64 would not fit in registers.
  const gpu::Tile tile =
      p.a.dtype() == DType::f64 ? gpu::Tile() : tile_for(call, batch.m, p.n, batch.count);
  launch(call,
         finishing(call, "gemm", p.a.dtype(), tile.rows,
                   text("PlainColumns<{}, {}>", p.b.dtype(), tile.columns)),
         plain_grid(batch.count * tile.count(batch.m, p.n)), arguments_of(call, p, batch));
}

Decline mma_supports(const Call& call) {
  const MatmulCall p(call);
  const gpu::ProductRuns runs(p, ProductBatch(p, call.output()));
  // Whether a transposed `a` comes in whole runs depends on how many rows it has.
  if (call.contract.batch_invariant && runs.a != Runs::along_depth) return "a has no dense rows";
  if (runs.a == Runs::none || runs.b == Runs::none || p.k > 1 << 30) {
    return "a or b does not come in aligned runs of 8";
  }
  return needs_mma(call);
}

void run_mma(const Call& call) {
  const MatmulCall p(call);
  const ProductBatch batch(p, call.output());
  const gpu::ProductRuns runs(p, batch);
  const gpu::Tile tile = tile_for(call, batch.m, p.n, batch.count);
  launch(call,
         finishing(call, "gemm_mma", p.a.dtype(), tile.rows, runs.a == Runs::along_depth,
                   tile.columns, runs.b == Runs::along_depth),
         tensor_core_grid(tile, batch.count * tile.count(batch.m, p.n)),
         arguments_of(call, p, batch));
}

Decline matvec_supports(const Call& call) {
  const MatmulCall p(call);
  const Matrix b = matrix_of(p.b);
  if (p.options.epilogue.defined()) return "it has no epilogue";
  if (p.b.rank() > 2 || b.row_stride != 1) return "b is not one matrix with dense columns";
  if (!p.a.is_dense()) return "a is not dense";
  if (p.k == 0 || p.k % 8 != 0 || p.k > 1 << 30 || b.column_stride % 8 != 0 ||
      !aligned(b.data, 16) || !aligned(p.a.data(), 16)) {
    return "K does not come in aligned runs of 8";
  }
  return needs_dense_output(call);
}

void run_matvec(const Call& call) {
  const Matvec matvec = float_matvec(call);
  launch_matvec(call, matvec.plan, matvec.args);
}

/// What cuBLASLt cannot do to its sums, a second kernel does. The workspace holds those
/// sums, then any copy of b, and then what the library needs.
class LibraryProduct {
 public:
  LibraryProduct(const Call& call, bool tf32)
      : call_(call), p_(call), batch_(p_, call.output()), tf32_(tf32) {}

  [[nodiscard]] Decline declines() const {
    const DType dtype = p_.a.dtype();
    if (is_half(dtype) && !has_tensor_cores_for(call_, dtype)) {
      return "the GPU has no bf16 arithmetic";
    }
    if (call_.output().numel() == 0) return "the product is empty";
    if (dtype == DType::i8 && !suits_bytes()) return "the bytes do not come in aligned runs of 16";
    return batch_.rank > 1 ? "the batch is not evenly spaced" : blas_declines(call_, product());
  }

  [[nodiscard]] std::size_t workspace() const {
    return own_bytes() + blas_workspace(call_, product());
  }

  void run() const {
    if (turns_b()) {
      const Tensor columns = p_.b.transpose(0, 1);
      launch_cast(call_, Tensor::wrap(p_.b.device(), DType::i8, columns.shape(), turned_b()),
                  columns);
    }
    blas_multiply(call_, product(), call_.workspace + own_bytes());
    if (!finishes_apart()) return;
    GemmArguments args = arguments_of(call_, p_, batch_);
    args.a = {call_.workspace, pitch(), 1};
    args.batch[0].a_stride = batch_.m * pitch();
    launch(call_, finishing(call_, "finish_sums", p_.a.dtype()),
           {batch_.count * gpu::Tile{32, 128}.count(batch_.m, p_.n), 256}, args);
  }

 private:
  [[nodiscard]] bool finishes_apart() const {
    return call_.output().dtype() == DType::i8 || p_.options.epilogue.defined() ||
           !p_.bias.is_dense();
  }
  [[nodiscard]] DType sum_dtype() const { return ops::sum_dtype(p_.a.dtype()); }
  [[nodiscard]] Index pitch() const { return round_up(p_.n, 4); }
  [[nodiscard]] std::size_t sum_bytes() const {
    return finishes_apart() ? batch_.count * batch_.m * pitch() * size_of(sum_dtype()) : 0;
  }

  /// Its kernels for bytes need both operands dense along K.
  [[nodiscard]] bool turns_b() const {
    return p_.b.dtype() == DType::i8 && p_.b.rank() == 2 && p_.b.strides()[0] != 1;
  }
  [[nodiscard]] std::byte* turned_b() const {
    return call_.workspace ? call_.workspace + sum_bytes() : nullptr;
  }
  [[nodiscard]] std::size_t own_bytes() const {
    return sum_bytes() + (turns_b() ? p_.b.numel() : 0);
  }
  [[nodiscard]] bool suits_bytes() const {
    const BlasProduct all = product();
    const auto in_runs = [](const BlasProduct::Operand& x, Index dense, Index other) {
      return dense == 1 && (other | x.batch_stride) % 16 == 0 && aligned(x.matrix.data, 16);
    };
    return p_.k % 16 == 0 && p_.n % 4 == 0 &&
           in_runs(all.a, all.a.matrix.column_stride, all.a.matrix.row_stride) &&
           in_runs(all.b, all.b.matrix.row_stride, all.b.matrix.column_stride) &&
           (finishes_apart() || gpu::written_in_runs(call_.output(), batch_));
  }

  [[nodiscard]] BlasProduct product() const {
    const GemmArguments args = arguments_of(call_, p_, batch_);
    const ProductBatch::Axis& axis = batch_.axes[0];
    BlasProduct product{p_.a.dtype(),
                        call_.output().dtype(),
                        args.m,
                        args.n,
                        args.k,
                        {args.a, axis.a_stride},
                        {args.b, axis.b_stride},
                        {args.out, axis.out_stride},
                        batch_.count,
                        p_.bias.data(),
                        tf32_};
    if (turns_b()) product.b = {{turned_b(), 1, p_.k}};
    if (finishes_apart()) {
      product.output_dtype = sum_dtype();
      product.out = {{call_.workspace, pitch(), 1}, args.m * pitch()};
      product.bias = nullptr;
    }
    return product;
  }

  const Call& call_;
  MatmulCall p_;
  ProductBatch batch_;
  bool tf32_;
};

Kernel row_of(const char* op, const char* name, experimental::Efficiency efficiency) {
  return {.op = op,
          .backend = Backend::cuda,
          .name = name,
          .guarantee = kExacting,
          .layouts = Layouts::strided,
          .efficiency = efficiency};
}

Kernel library_row(const char* op, const char* name, double compute, bool tf32 = false) {
  Kernel row = row_of(op, name, {compute, 0.55});
  row.guarantee = Guarantee{.precision = tf32 ? Precision::fast : Precision::strict};
  row.supports = [tf32](const Call& call) { return LibraryProduct(call, tf32).declines(); };
  row.workspace = [tf32](const Call& call) { return LibraryProduct(call, tf32).workspace(); };
  row.run = [tf32](const Call& call) { LibraryProduct(call, tf32).run(); };
  return row;
}

bool of_halves(const Signature& dtypes) { return is_half(dtypes[0]); }
bool of_floats(const Signature& dtypes) { return is_float(dtypes[0]); }
bool of_doubles(const Signature& dtypes) { return dtypes[0] == DType::f64; }
bool of_narrow_floats(const Signature& dtypes) { return of_floats(dtypes) && !of_doubles(dtypes); }

void add_library_rows(Table& table, const char* op) {
  gpu::add_plain_and_packed(table, library_row(op, "cublaslt", 10), of_halves);
  gpu::add_plain_and_packed(table, library_row(op, "cublaslt", 0.75), [](const Signature& t) {
    return t[0] == t[1] && of_floats(t) && !of_halves(t);
  });
  add_rows(table, library_row(op, "cublaslt", 15),
           [](const Signature& dtypes) { return dtypes[0] == DType::i8; });

  Kernel tf32 = library_row(op, "cublaslt_tf32", 5, true);
  tf32.dtypes = {DType::f32, DType::f32, DType::f32};
  tf32.guarantee->error = {.relative = 2e-3};  // Its operands have f16's precision.
  table.add(tf32);
  tf32.name += "_packed";
  tf32.packed = true;
  table.add(tf32);
}

}  // namespace

Matvec float_matvec(const Call& call, bool x_is_staged) {
  const MatmulCall p(call);
  const Matrix b = matrix_of(p.b);
  const auto size = static_cast<int>(size_of(p.b.dtype()));
  const bool packed = experimental::packing_of(p.b).has_value();
  const Index x_bytes = p.k * static_cast<Index>(size_of(p.a.dtype()));
  const bool stages = !x_is_staged && x_bytes <= 48 << 10;
  return {
      {.product = text("FloatProduct<{}, {}, {}, {}>", p.a.dtype(), p.b.dtype(), packed, stages),
       .shared_bytes_per_token = stages ? x_bytes : 0,
       .gathers = false,
       .group_bytes = 8 * size,
       .copy_bytes = packed ? 64 * 8 * size : 0},
      {.weights = {b.data, p.n, p.k / 8, b.column_stride * size},
       .bias = scalars_of(p.bias),
       .tokens = p.a.numel() / p.k}};
}

void add_matmul_rows(Table& table) {
  for (const char* op : ops::kMatmuls) {
    Kernel tiled = row_of(op, "tiled", {0.45, 0.05});
    tiled.run = run_tiled;
    gpu::add_plain_and_packed(table, tiled, of_doubles);
    tiled.tilings = gpu::Tile::tilings();
    gpu::add_plain_and_packed(table, tiled, of_narrow_floats);
    add_rows(table, tiled, std::not_fn(of_floats));

    Kernel mma = row_of(op, "tiled_mma", {5, 0.4});
    mma.supports = mma_supports;
    mma.run = run_mma;
    mma.tilings = gpu::Tile::tilings();
    gpu::add_plain_and_packed(table, mma, of_halves);
  }
  for (const char* op : {"matmul", "matmul_bias"}) {
    Kernel matvec = row_of(op, "matvec", {0.2, 0.9});
    matvec.supports = matvec_supports;
    matvec.run = run_matvec;
    gpu::add_plain_and_packed(table, matvec, of_narrow_floats);
    add_library_rows(table, op);
  }
}

}  // namespace stoker::cuda
