// matmul_quant with the activations rounded to 8 bits a block.
#include <algorithm>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/matmul/int8_tiles.hpp"
#include "backends/cpu/matmul/panels.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/int8.hpp"
#include "ops/quant.hpp"

namespace stoker::cpu {
namespace {

/// Rounds all the activations, then takes blocks of rows through each strip over the whole of K.
class Int8Matmul : public Job {
 public:
  explicit Int8Matmul(const Call& call)
      : Job(call),
        matmul_(call),
        out_(call.output()),
        x_(matmul_.x, -1),
        y_(out_, -1),
        tiling_(call.tiling) {}

  void run() const {
    parallel_for_each(threads(), padded_rows_, tile_rows_ * grain_for(tile_rows_ * matmul_.k),
                      [&](std::int64_t row, int worker) { round_row(row, worker); });
    const std::int64_t strips = weight_.strips();
    const auto run_task = [&](std::int64_t task, int worker) {
      if (streaming_) {
        stream(weight_.spread(task), worker);
      } else {
        multiply(task / strips * block_rows_, Panels::adjacent(task % strips), worker);
      }
    };
    parallel_for_each(threads(), ceil_div(matmul_.m, block_rows_) * strips,
                      weight_.strips_worth_a_task(block_rows_), run_task);
  }

 private:
  /// Up to this many rows, reading the panels once a row beats unpacking them.
  static constexpr std::int64_t kFewRows = 3;
  /// A block's rounded activations are read again for every panel, so they should stay in cache.
  static constexpr std::int64_t kBlockBytes = 1 << 20;

  [[nodiscard]] std::int64_t most_rows() const {
    if (tiling_.rows != 0) return tiling_.rows;
    return std::clamp<std::int64_t>(kBlockBytes / (row_bytes_ + 1), 128, 512);
  }

  /// Of the tile that begins at `row`.
  [[nodiscard]] std::byte* entries_of(std::int64_t row) const {
    return entries_ + row * row_bytes_;
  }

  /// The last row is repeated to fill its tile.
  void round_row(std::int64_t row, int worker) const {
    const float* x = read(x_[std::min(row, matmul_.m - 1)], matmul_.k, values_[worker]);
    const std::int64_t in_tile = row % tile_rows_;
    kernels_.round_row(x, blocks_, kernels_.zero,
                       entries_of(row - in_tile) + in_tile * kernels_.entry_bytes, tile_rows_);
  }

  void stream(StripPlace place, int worker) const {
    const Strip strip = weight_.strip(place, 0, matmul_.k, packing_[worker]);
    for (std::int64_t row = 0; row < matmul_.m; ++row) {
      kernels_.multiply_row(entries_of(row), strip, blocks_, results_[worker]);
      weight_.scatter(place, Line::over(results_[worker]), y_[row]);
    }
  }

  void multiply(std::int64_t first, StripPlace place, int worker) const {
    const std::int64_t rows = std::min(block_rows_, matmul_.m - first);
    const bool in_place =
        out_.dtype() == DType::f32 && out_.is_dense() && place.column(kStripPanels) <= matmul_.n;
    float* results = in_place ? y_[first].as<float>() + place.column(0) : results_[worker];
    kernels_.multiply_tiles(entries_of(first), rows,
                            weight_.strip(place, 0, matmul_.k, packing_[worker]), blocks_,
                            staging_[worker], results, in_place ? matmul_.n : kStripColumns);
    if (in_place) return;
    for (std::int64_t row = 0; row < rows; ++row) {
      weight_.scatter(place, Line::over(results + row * kStripColumns), y_[first + row]);
    }
  }

  ops::QuantMatmulCall matmul_;
  const Tensor& out_;
  Lines x_;
  Lines y_;
  experimental::Tiling tiling_;
  Panels weight_{matmul_.w, matmul_.format};
  const Int8Kernels& kernels_ = int8_kernels(matmul_.format);

  bool streaming_ = matmul_.m <= kFewRows;
  std::int64_t blocks_ = matmul_.k / weight_.unit_depth();
  std::int64_t row_bytes_ = blocks_ * kernels_.entry_bytes;
  std::int64_t tile_rows_ = streaming_ ? 1 : kernels_.tile_rows;
  std::int64_t padded_rows_ = round_up(matmul_.m, tile_rows_);
  std::int64_t block_rows_ = even_blocks(matmul_.m, most_rows(), tile_rows_);

  std::byte* entries_ = reserve<std::byte>(padded_rows_ * row_bytes_);
  PerWorker<float> values_ = reserve_per_worker<float>(matmul_.k);
  PerWorker<float> results_ = reserve_per_worker<float>(block_rows_ * kStripColumns);
  PerWorker<std::byte> staging_ =
      reserve_per_worker<std::byte>(streaming_ ? 0 : blocks_ * kernels_.staging_bytes);
  PerWorker<std::byte> packing_ = reserve_per_worker<std::byte>(weight_.buffer_bytes(matmul_.k));
};

}  // namespace

void add_int8_matmul(Table& table) {
  for (const bool packed : {false, true}) {
    Kernel row = weight_row("matmul_quant", "int8", packed);
    row.guarantee->precision = Precision::standard;
    row.guarantee->error.rounds_activations = true;
    row.efficiency = {.compute = 3, .memory = 1.05};
    row.tilings = {{.rows = 64}, {.rows = 128}, {.rows = 256}, {.rows = 512}};
    row.workspace = [](const Call& call) {
      return Int8Tiles::suits(call) ? Int8Tiles(call).workspace_bytes()
                                    : Int8Matmul(call).workspace_bytes();
    };
    row.run = [](const Call& call) {
      Int8Tiles::suits(call) ? Int8Tiles(call).run() : Int8Matmul(call).run();
    };
    add_rows(table, row);
  }
}

}  // namespace stoker::cpu
