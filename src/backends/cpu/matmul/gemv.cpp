// matmul and matmul_bias of a few rows with a plain weight, which is read as it lies: packing it
// would take several times as long as the product.
#include "backends/cpu/simd/gemv.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "backends/cpu/families.hpp"
#include "backends/cpu/formula.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/primitives.hpp"
#include "ops/matmul.hpp"

namespace stoker::cpu {
namespace {

class Gemv : public Job {
 public:
  explicit Gemv(const Call& call)
      : Job(call), matmul_(call), a_(matmul_.a, -1), out_(call.output(), -1) {
    if (const Formula& epilogue = matmul_.options.epilogue; epilogue.defined()) {
      epilogue_.emplace(epilogue.graph(), DType::f32, std::array{DType::f32}, DType::f32);
    }
  }

  static experimental::Decline supports(const Call& call) {
    const ops::MatmulCall matmul(call);
    if (matmul.b.rank() != 2 || Lines(matmul.a, -1).count() > 4) {
      return "it takes up to four rows and a single weight";
    }
    return has_vectors_along(matmul.b, 0) || has_vectors_along(matmul.b, 1)
               ? nullptr
               : "it takes a weight with a dense axis that is a multiple of 16 long";
  }

  void run() const {
    for (std::int64_t row = 0; row < a_.count(); ++row) {
      convert(a_[row], Line::over(inputs_ + row * matmul_.k), matmul_.k);
    }
    parallel_for_each(threads(), ceil_div(matmul_.n, block_), grain_for(block_ * matmul_.k / 4),
                      [&](std::int64_t index, int worker) { compute(index * block_, worker); });
  }

 private:
  static bool has_vectors_along(const Tensor& b, int axis) {
    return b.strides()[axis] == 1 && b.shape()[axis] % 16 == 0;
  }

  void compute(std::int64_t column, int worker) const {
    const Tensor& b = matmul_.b;
    const std::byte* data = Line::along(b, 1).from(column).data;
    const std::int64_t count = std::min(block_, matmul_.n - column);
    const std::int64_t stride = round_up(count, 16);
    float* sums = sums_[worker];
    if (by_columns_) {
      kernels_.dot_rows({data, b.strides()[1], count, matmul_.k}, a_.count(), inputs_, sums,
                        stride);
    } else {
      std::fill_n(sums, a_.count() * stride, 0);
      kernels_.sum_rows({data, b.strides()[0], matmul_.k, count}, a_.count(), inputs_, matmul_.k,
                        sums);
    }
    for (std::int64_t row = 0; row < a_.count(); ++row, sums += stride) {
      if (matmul_.bias.defined()) {
        const Line bias = Line::along(matmul_.bias, 0).from(column);
        const std::array<const float*, 2> operands{sums, read(bias, count, bias_[worker])};
        apply(expr::Primitive::add, operands.data(), sums, count);
      }
      if (epilogue_) {
        auto* bytes = reinterpret_cast<std::byte*>(sums);
        const FormulaProgram::Source source{bytes};
        epilogue_->run(&source, bytes, count);
      }
      write(sums, out_[row].from(column), count);
    }
  }

  ops::MatmulCall matmul_;
  Lines a_;
  Lines out_;
  std::optional<FormulaProgram> epilogue_;
  const GemvKernels& kernels_ = gemv_kernels(matmul_.b.dtype());
  bool by_columns_ = has_vectors_along(matmul_.b, 0);
  /// Columns in a task. A row-major weight is best read in pieces as long as the threads allow.
  std::int64_t block_ =
      by_columns_ ? 16 : std::min<std::int64_t>(round_up(ceil_div(matmul_.n, threads()), 64), 2048);
  float* inputs_ = reserve<float>(a_.count() * matmul_.k);
  PerWorker<float> sums_ = reserve_per_worker<float>(a_.count() * block_);
  PerWorker<float> bias_ = reserve_per_worker<float>(block_);
};

}  // namespace

void add_gemv(Table& table) {
  for (const char* op : {"matmul", "matmul_bias"}) {
    Kernel row = with_job<Gemv>(exacting_row(op, "gemv"));
    row.guarantee->batch_invariant = false;  // Its sums run in another order than a tile's.
    row.efficiency = {.compute = 2.1, .memory = 1.1};
    row.supports = Gemv::supports;
    add_rows(table, row, computes_in<float>);
  }
}

}  // namespace stoker::cpu
