// NF4: rows to and from it, and its two products.
#include "backends/cpu/nf4.hpp"

#include <array>
#include <bit>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/nf4.hpp"
#include "ops/quant.hpp"
#include "ops/quant/nf4.hpp"

namespace stoker::cpu {
namespace {

constexpr std::int64_t kChunk = 1024;

/// NaN if there is one, since its bits are the largest.
float largest_magnitude(const Line& x, std::int64_t count) {
  std::array<float, kChunk> buffer;
  std::int32_t largest = 0;
  for (std::int64_t first = 0; first < count; first += kChunk) {
    const std::int64_t length = std::min(kChunk, count - first);
    for (const float value : std::span(read(x.from(first), length, buffer.data()), length)) {
      largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7fffffff);
    }
  }
  return std::bit_cast<float>(largest);
}

/// The operands of matmul_nf4, which are dense along their rows.
struct Operands {
  explicit Operands(const Call& call)
      : shape(call), scales(call), x(shape.x, -1), y(call.output(), -1) {}

  [[nodiscard]] Nf4Row row(std::int64_t n, std::int64_t k = 0) const {
    return {static_cast<const std::uint8_t*>(shape.w.data()) + n * shape.w.strides()[0] + k / 2,
            static_cast<const float*>(scales.absmax.data()) + n * scales.absmax.strides()[0] +
                k / scales.block_size};
  }

  ops::QuantMatmulCall shape;
  ops::Nf4Scales scales;
  Lines x;
  Lines y;
};

/// Reads four distant rows of the weight at once, and looks their codes up in registers.
class Matvec : public Job {
 public:
  explicit Matvec(const Call& call) : Job(call), of_(call) {}

  void run() const {
    const auto [m, k, n] = std::array{of_.shape.m, of_.shape.k, of_.shape.n};
    for (std::int64_t token = 0; token < m; ++token) {
      kernels_.arrange(read(of_.x[token], k, values_), k, of_.scales.low_first,
                       arranged_ + token * stride_);
    }
    const std::int64_t quarter = ceil_div(n, kRows);
    parallel_for_each(threads(), quarter, grain_for(m * k),
                      [&](std::int64_t first, int /*worker*/) {
                        std::array<Nf4Row, kRows> rows{};
                        for (int r = 0; r < kRows; ++r)
                          rows[r] = of_.row(std::min(first + r * quarter, n - 1));
                        for (std::int64_t token = 0; token < m; ++token) {
                          std::array<float, kRows> sums{};
                          kernels_.multiply(arranged_ + token * stride_, rows.data(), k,
                                            of_.scales.block_size, sums.data());
                          for (int r = 0; r < kRows; ++r)
                            results_[(token * kRows + r) * quarter + first] = sums[r];
                        }
                      });
    for (std::int64_t token = 0; token < m; ++token)
      write(results_ + token * kRows * quarter, of_.y[token], n);
  }

  static experimental::Decline supports(const Call& call) {
    return ops::Nf4Scales(call).block_shift() >= 3 ? nullptr
                                                   : "block_size is not 8 times a power of two";
  }

 private:
  static constexpr int kRows = Nf4Kernels::kRows;

  Operands of_;
  const Nf4Kernels& kernels_ = nf4_kernels();
  std::int64_t stride_ = round_up(of_.shape.k, 128);
  float* values_ = reserve<float>(of_.shape.k);
  float* arranged_ = reserve<float>(of_.shape.m * stride_);
  float* results_ = reserve<float>(of_.shape.m * round_up(of_.shape.n, kRows));
};

/// Computes the transposed product, for which the weight's rows are decoded as they lie and only x
/// has to be turned into panels.
class Gemm : public Job {
 public:
  explicit Gemm(const Call& call) : Job(call), of_(call) {}

  void run() const {
    const std::int64_t k = of_.shape.k;
    parallel_for_each(
        threads(), padded_tokens_ / kPanelColumns, grain_for(k * kPanelColumns),
        [&](std::int64_t panel, int /*worker*/) {
          for (std::int64_t i = 0; i < kPanelColumns; ++i) {
            const std::int64_t token = std::min(panel * kPanelColumns + i, of_.shape.m - 1);
            convert(of_.x[token],
                    Line::over(panels_ + panel * k * kPanelColumns + i, kPanelColumns), k);
          }
        });
    const std::int64_t row_blocks = ceil_div(of_.shape.n, kRows);
    parallel_for_each(threads(), row_blocks * ceil_div(padded_tokens_, tokens_),
                      grain_for(k * kRows * tokens_ / 8), [&](std::int64_t task, int worker) {
                        compute(task % row_blocks * kRows, task / row_blocks * tokens_, worker);
                      });
  }

 private:
  static constexpr std::int64_t kRows = 16 * kProductTileRows;
  static constexpr std::int64_t kDepth = 256;
  /// The extra cache line keeps rows from sharing cache sets.
  static constexpr std::int64_t kPitch = kDepth + 16;

  void compute(std::int64_t first_row, std::int64_t first_token, int worker) const {
    const std::int64_t k = of_.shape.k;
    const std::int64_t rows = std::min(kRows, of_.shape.n - first_row);
    const std::int64_t tokens = std::min(tokens_, padded_tokens_ - first_token);
    const std::int64_t pitch = tokens + 16;
    float* sums = sums_[worker];
    std::fill_n(sums, rows * pitch, 0);
    for (std::int64_t first = 0; first < k; first += kDepth) {
      const std::int64_t depth = std::min(kDepth, k - first);
      for (std::int64_t row = 0; row < rows; ++row) {
        kernels_.decode(of_.row(first_row + row, first), first, depth, of_.scales.block_size,
                        of_.scales.low_first, weights_[worker] + row * kPitch);
      }
      multiply<float>({.rows = rows,
                       .columns = tokens,
                       .depth = depth,
                       .a = weights_[worker],
                       .a_row_stride = kPitch,
                       .b = panels_ + first_token * k + first * kPanelColumns,
                       .b_depth_stride = kPanelColumns,
                       .b_panel_stride = k * kPanelColumns,
                       .c = sums,
                       .c_row_stride = pitch,
                       .accumulate = true});
    }
    for (std::int64_t token = 0; token < std::min(tokens, of_.shape.m - first_token); ++token) {
      convert(Line::over(sums + token, pitch), of_.y[first_token + token].from(first_row), rows);
    }
  }

  Operands of_;
  const Nf4Kernels& kernels_ = nf4_kernels();
  std::int64_t padded_tokens_ = round_up(of_.shape.m, kPanelColumns);
  std::int64_t tokens_ = even_blocks(padded_tokens_, 512, 4 * kPanelColumns);
  float* panels_ = reserve<float>(padded_tokens_ * of_.shape.k);
  PerWorker<float> weights_ = reserve_per_worker<float>(kRows * kPitch);
  PerWorker<float> sums_ = reserve_per_worker<float>(kRows * (tokens_ + 16));
};

}  // namespace

void quantize_nf4_line(const ops::Nf4Scales& scales, const Line& absmax, const Line& x,
                       const Line& codes) {
  std::array<float, kChunk> units;
  std::array<std::uint8_t, kChunk> nibbles;
  const std::int64_t size = scales.block_size;
  float largest = 0;
  for (std::int64_t first = 0; first < scales.width; first += kChunk) {
    const std::int64_t count = std::min(kChunk, scales.width - first);
    convert(x.from(first), Line::over(units.data()), count);
    for (std::int64_t k = first; k < first + count;) {
      if (k % size == 0)
        *absmax.from(k / size).as<float>() = largest = largest_magnitude(x.from(k), size);
      const float per_absmax = 1 / largest;
      for (const std::int64_t end = std::min(first + count, k - k % size + size); k < end; ++k) {
        units[k - first] *= per_absmax;
      }
    }
    nf4_kernels().encode(units.data(), count, nibbles.data());
    const int shift = quant::nf4_shift(0, scales.low_first);
    for (std::int64_t i = 0; i < count / 2; ++i) {
      nibbles[i] =
          static_cast<std::uint8_t>(nibbles[2 * i] << shift | nibbles[2 * i + 1] << (4 - shift));
    }
    convert(Line::over(nibbles.data()), codes.from(first / 2), count / 2);
  }
}

void dequantize_nf4_line(const ops::Nf4Scales& scales, const Line& absmax, const Line& codes,
                         const Line& out) {
  std::array<float, kChunk> weights;
  std::array<std::uint8_t, kChunk / 2> bytes;
  std::array<float, kChunk> largest;
  const std::int64_t size = scales.block_size;
  for (std::int64_t first = 0; first < scales.width; first += kChunk) {
    const std::int64_t count = std::min(kChunk, scales.width - first);
    const std::int64_t block = first / size;
    const std::int64_t blocks = ceil_div(first + count, size) - block;
    const Nf4Row row{read(codes.from(first / 2), count / 2, bytes.data()),
                     read(absmax.from(block), blocks, largest.data())};
    float* values = staging_for(out.from(first), weights.data());
    nf4_kernels().decode(row, first, count, size, scales.low_first, values);
    write(values, out.from(first), count);
  }
}

void add_nf4_matmul(Table& table) {
  for (const bool packed : {false, true}) {
    Kernel row = weight_row("matmul_nf4", "gemm", packed);
    row.layouts = Layouts::rows;
    row.efficiency = {.compute = 1, .memory = 0.1};
    add_rows(table, with_job<Gemm>(row));

    row = weight_row("matmul_nf4", "matvec", packed);
    row.layouts = Layouts::rows;
    row.efficiency = {.compute = 0.3, .memory = 1};
    row.supports = Matvec::supports;
    add_rows(table, with_job<Matvec>(row));
  }
}

}  // namespace stoker::cpu
