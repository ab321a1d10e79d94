// matmul and matmul_bias, and matmul_quant without rounding: all in floats.
#include <algorithm>
#include <optional>
#include <type_traits>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/matmul/panels.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/target.hpp"
#include "ops/matmul.hpp"
#include "ops/quant.hpp"

namespace stoker::cpu {
namespace {

/// A batch of products. With a single weight, all the rows of `a` make one product.
class Operands {
 public:
  static Operands of_matmul(const Call& call) {
    const ops::MatmulCall matmul(call);
    Operands operands(call, std::nullopt);
    if (matmul.bias.defined()) operands.bias = Line::along(matmul.bias, 0);
    if (matmul.b.rank() > 2) {
      operands.batch_.emplace(matmul);
      operands.rows = matmul.m;
    }
    return operands;
  }
  static Operands of_matmul_quant(const Call& call) {
    return {call, ops::QuantMatmulCall(call).format};
  }

  [[nodiscard]] std::int64_t products() const { return out_.count() / rows; }
  [[nodiscard]] Panels weight_of(std::int64_t product) const {
    return weight.shifted(batch_ ? batch_->batch_offset(batch_->b, product) : 0);
  }
  [[nodiscard]] Line a_row(std::int64_t product, std::int64_t row) const {
    if (!batch_) return a_[row];
    const Tensor& a = batch_->a;
    return Line::along(a, -1).shifted(batch_->batch_offset(a, product) + row * a.strides()[-2]);
  }
  [[nodiscard]] Line out_row(std::int64_t product, std::int64_t row) const {
    return out_[product * rows + row];
  }

  Panels weight;
  std::optional<Line> bias;
  std::int64_t rows = 0;

 private:
  Operands(const Call& call, std::optional<Format> format)
      : weight(call.input(1), format), a_(call.input(0), -1), out_(call.output(), -1) {
    rows = out_.count();
  }

  Lines a_;
  Lines out_;
  std::optional<ops::MatmulCall> batch_;
};

/// A task is some rows times a strip, and a worker takes a few that share their rows as a block.
/// For each stretch of K it converts those rows once, and each strip once, into arrays that stay in
/// L2 and L1.
template <class Operand>
class FloatMatmul : public Job {
 public:
  FloatMatmul(const Call& call, Operands (*describe)(const Call&))
      : Job(call), operands_(describe(call)) {}

  void run() const {
    const auto run_tasks = [&](std::int64_t begin, std::int64_t end, int worker) {
      while (begin < end) {
        const Block block = block_at(begin, end - begin);
        compute(block, worker);
        begin += block.strips;
      }
    };
    parallel_for(threads(), tasks_, strips_at_once_, run_tasks);
  }

 private:
  using Sum = SumOf<Operand>;
  static constexpr std::int64_t kDepthEach = std::is_same_v<Operand, Bf16Pair> ? 2 : 1;
  /// Up to this many rows, reading the panels once a row beats decoding them.
  static constexpr std::int64_t kFewRows = 3;
  /// With 4 strips, a block's operands and sums take 512 KB, the L2 of a small core.
  static constexpr std::int64_t kMostRows = 258;

  struct Block {
    std::int64_t product;
    std::int64_t row;
    std::int64_t rows;
    std::int64_t strip;
    std::int64_t strips;
  };

  /// Up to `most` tasks from `task`, as far as they share their rows.
  [[nodiscard]] Block block_at(std::int64_t task, std::int64_t most) const {
    const std::int64_t row = task / strips_ % row_blocks_ * block_rows_;
    const std::int64_t strip = task % strips_;
    return {.product = task / strips_ / row_blocks_,
            .row = row,
            .rows = std::min(block_rows_, operands_.rows - row),
            .strip = strip,
            .strips = std::min({strips_at_once_, strips_ - strip, most})};
  }

  void compute(const Block& block, int worker) const {
    const Panels weight = operands_.weight_of(block.product);
    const auto sums_of = [&](std::int64_t strip) {
      return sums_[worker] + strip * block.rows * kStripColumns;
    };
    for (std::int64_t strip = 0; strip < block.strips; ++strip) {
      start(place_of(block.strip + strip), block.rows, sums_of(strip));
    }
    for (std::int64_t k = 0; k < weight.depth(); k += depth_at_once_) {
      const std::int64_t depth = std::min(depth_at_once_, weight.depth() - k);
      for (std::int64_t row = 0; row < block.rows; ++row) {
        stage(operands_.a_row(block.product, block.row + row).from(k), depth,
              a_[worker] + row * a_stride_);
      }
      for (std::int64_t strip = 0; strip < block.strips; ++strip) {
        accumulate(weight.strip(place_of(block.strip + strip), k, depth, packing_[worker]),
                   block.rows, ceil_div(depth, kDepthEach), sums_of(strip), worker);
      }
    }
    for (std::int64_t row = 0; row < block.rows; ++row) {
      const Line out = operands_.out_row(block.product, block.row + row);
      for (std::int64_t strip = 0; strip < block.strips; ++strip) {
        weight.scatter(place_of(block.strip + strip),
                       Line::over(sums_of(strip) + row * kStripColumns), out);
      }
    }
  }

  [[nodiscard]] StripPlace place_of(std::int64_t strip) const {
    return streaming_ ? operands_.weight.spread(strip) : Panels::adjacent(strip);
  }

  void start(StripPlace place, std::int64_t rows, Sum* sums) const {
    std::fill_n(sums, rows * kStripColumns, 0);
    if (!operands_.bias) return;
    operands_.weight.gather(place, *operands_.bias, Line::over(sums));
    for (std::int64_t row = 1; row < rows; ++row) {
      std::copy_n(sums, kStripColumns, sums + row * kStripColumns);
    }
  }

  /// A zero follows an odd count, to meet the padding of bf16 panels.
  static void stage(const Line& a, std::int64_t depth, Operand* to) {
    const Line operands{reinterpret_cast<std::byte*>(to),
                        kDepthEach == 2 ? DType::bf16 : dtype_of<Sum>()};
    to[depth / kDepthEach] = 0;
    convert(a, operands, depth);
  }

  void accumulate(Strip strip, std::int64_t rows, std::int64_t depth, Sum* sums, int worker) const {
    if (streaming_) {
      for (std::int64_t row = 0; row < rows; ++row) {
        kernels_.multiply_row(a_[worker] + row * a_stride_, strip, depth,
                              sums + row * kStripColumns);
      }
      return;
    }
    for (std::int64_t panel = 0; panel < kStripPanels; ++panel) {
      kernels_.decode(strip.panel<std::byte>(panel), depth, b_[worker] + panel * b_stride_);
    }
    multiply<Operand>({.rows = rows,
                       .columns = kStripColumns,
                       .depth = depth,
                       .a = a_[worker],
                       .a_row_stride = a_stride_,
                       .b = b_[worker],
                       .b_depth_stride = kPanelColumns,
                       .b_panel_stride = b_stride_,
                       .c = sums,
                       .c_row_stride = kStripColumns,
                       .accumulate = true});
  }

  [[nodiscard]] std::int64_t choose_depth() const {
    constexpr std::int64_t kLongestStream = 16384;  // Bounds the workspace.
    const Panels& weight = operands_.weight;
    const bool in_place = streaming_ && weight.is_packed();
    return std::min(round_up(weight.depth(), 2),
                    in_place ? kLongestStream : kernels_.cached_depth * kDepthEach);
  }

  [[nodiscard]] std::int64_t choose_strips() const {
    const std::int64_t enough = operands_.weight.strips_worth_a_task(block_rows_);
    if (streaming_) return enough;
    // As close to 4 as gives each thread the same number of tasks.
    return std::max(enough, ceil_div(tasks_, round_up(ceil_div(tasks_, 4), threads())));
  }

  Operands operands_;
  PanelKernels<Operand> kernels_ = panel_kernels<Operand>(operands_.weight);
  bool streaming_ = operands_.rows <= kFewRows && kernels_.multiply_row;

  std::int64_t block_rows_ = even_blocks(operands_.rows, kMostRows, kProductTileRows);
  std::int64_t row_blocks_ = ceil_div(operands_.rows, block_rows_);
  std::int64_t strips_ = operands_.weight.strips();
  std::int64_t tasks_ = operands_.products() * row_blocks_ * strips_;
  std::int64_t strips_at_once_ = choose_strips();
  std::int64_t depth_at_once_ = choose_depth();

  // The extra cache line holds the zero, and keeps rows from sharing cache sets.
  std::int64_t a_stride_ = round_up(depth_at_once_ / kDepthEach, 16) + 16;
  std::int64_t b_stride_ = depth_at_once_ / kDepthEach * kPanelColumns;
  PerWorker<Operand> a_ = reserve_per_worker<Operand>(block_rows_ * a_stride_);
  PerWorker<Operand> b_ = reserve_per_worker<Operand>(streaming_ ? 0 : kStripPanels * b_stride_);
  PerWorker<Sum> sums_ =
      reserve_per_worker<Sum>(std::min(strips_at_once_, strips_) * block_rows_ * kStripColumns);
  PerWorker<std::byte> packing_ =
      reserve_per_worker<std::byte>(operands_.weight.buffer_bytes(depth_at_once_));
};

/// The instruction reads subnormal operands as zero, so this row is not strict.
void add_bf16_dot(Table& table, Kernel row) {
  row.name += "_bf16";
  row.guarantee->precision = Precision::standard;
  row.efficiency = {.compute = has_fast_bf16_dot() ? 2 : 0.7,
                    .memory = has_fast_bf16_dot() ? 1.05 : 0.95};
  row.supports = [](const Call& /*call*/) {
    return active_target() == Target::avx512_dot ? nullptr : "the CPU has no bf16 dot product";
  };
  add_rows(
      table, with_job<FloatMatmul<Bf16Pair>>(row, Operands::of_matmul),
      [](const Signature& dtypes) { return dtypes[0] == DType::bf16 && dtypes[1] == DType::bf16; });
}

}  // namespace

void add_float_matmul(Table& table) {
  for (const bool packed : {false, true}) {
    for (const char* op : {"matmul", "matmul_bias"}) {
      const Kernel row = weight_row(op, "gemm", packed);
      add_float_rows<FloatMatmul>(table, row, Operands::of_matmul);
      add_bf16_dot(table, row);
    }
    add_rows(table, with_job<FloatMatmul<float>>(weight_row("matmul_quant", "gemm", packed),
                                                 Operands::of_matmul_quant));
  }
}

}  // namespace stoker::cpu
