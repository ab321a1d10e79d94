// The `int8` row of matmul_quant on AMX, for many rows.
#pragma once

#include "backends/cpu/amx/int8.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/int8.hpp"
#include "ops/quant.hpp"

namespace stoker::cpu {

/// A task is a block of rows times a few strips, whose totals stay in L2. So does each stretch of
/// the rounded rows, which passes over the strips' panels two at a time.
class Int8Tiles : public Job {
 public:
  explicit Int8Tiles(const Call& call);

  static bool suits(const Call& call);

  void run() const;

 private:
  struct Task {
    std::int64_t group, groups;
    std::int64_t strip, strips;
  };

  [[nodiscard]] Task largest_task(std::int64_t most_rows) const;
  [[nodiscard]] Task task(std::int64_t index) const;
  [[nodiscard]] std::int64_t blocks_from(std::int64_t block) const;
  /// Of the stretch that begins at `block`.
  [[nodiscard]] std::byte* rounded(std::int64_t block, std::int64_t group) const;
  [[nodiscard]] Strip panels(std::int64_t strip, std::int64_t block, int worker) const;
  void round_group(std::int64_t group, std::int64_t first, int worker) const;
  void multiply(const Task& task, const Task& next, int worker) const;
  void write(const Task& task, int worker) const;

  ops::QuantMatmulCall matmul_;
  Lines x_;
  Lines y_;
  bool past_cache_;
  Panels weight_{matmul_.w, matmul_.format};
  const Int8Kernels& rounding_ = int8_kernels(matmul_.format);
  const amx::Int8Kernels& kernels_ = amx::int8_kernels(matmul_.format);

  std::int64_t blocks_ = matmul_.k / weight_.unit_depth();
  std::int64_t groups_ = ceil_div(matmul_.m, amx::kBlockRows);
  Task largest_;
  std::int64_t tasks_across_ = ceil_div(weight_.strips(), largest_.strips);
  /// The extra row keeps the passes' totals from sharing cache sets.
  std::int64_t total_rows_ = largest_.groups * amx::kBlockRows + 1;

  std::byte* rounded_ = reserve<std::byte>(groups_ * blocks_ * kernels_.group_bytes);
  PerWorker<float> values_ =
      reserve_per_worker<float>(std::max(matmul_.k, largest_.strips* kStripColumns));
  PerWorker<std::byte> entries_ = reserve_per_worker<std::byte>(blocks_ * rounding_.entry_bytes);
  PerWorker<float> totals_ =
      reserve_per_worker<float>(total_rows_ * largest_.strips * kStripColumns);
  PerWorker<std::byte> staging_ =
      reserve_per_worker<std::byte>(kernels_.stretch * kernels_.staging_bytes);
  PerWorker<std::byte> packing_ =
      reserve_per_worker<std::byte>(weight_.buffer_bytes(kernels_.stretch * weight_.unit_depth()));
};

}  // namespace stoker::cpu
