#include "backends/cpu/matmul/int8_tiles.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <utility>

#include "backends/cpu/simd/target.hpp"

namespace stoker::cpu {
namespace {

using amx::kBlockRows;
using amx::kPassColumns;
using amx::kPassPanels;

constexpr std::int64_t kStripPasses = kStripPanels / kPassPanels;
/// Fewer rows than this are quicker in vectors than padded to 32.
constexpr std::int64_t kLeastRows = 13;
/// A task's totals then take 512 KB.
constexpr std::int64_t kMostRows = 512;
constexpr std::int64_t kMostStrips = 4;
/// Results beyond this much a thread leave L2 anyway, and are written three times as fast past it.
constexpr std::int64_t kCachedBytes = 1 << 20;

}  // namespace

Int8Tiles::Int8Tiles(const Call& call)
    : Job(call),
      matmul_(call),
      x_(matmul_.x, -1),
      y_(call.output(), -1),
      past_cache_(std::cmp_greater(byte_count(call.output()), threads() * kCachedBytes)),
      largest_(largest_task(call.tiling.rows == 0 ? kMostRows : call.tiling.rows)) {}

bool Int8Tiles::suits(const Call& call) {
  if (active_target() != Target::amx) return false;
  const ops::QuantMatmulCall matmul(call);
  return matmul.m >= kLeastRows && matmul.k > 0 && matmul.n > 0;
}

/// Halves the longer side until the threads have even shares. While tasks are large, each thread
/// also gets several, since tiles run three times slower on a core whose other thread is busy.
Int8Tiles::Task Int8Tiles::largest_task(std::int64_t most_rows) const {
  Task task{.groups = even_blocks(groups_, most_rows / kBlockRows, 1), .strips = kMostStrips};
  while (task.groups > 2 || task.strips > 1) {
    const std::int64_t tasks =
        ceil_div(groups_, task.groups) * ceil_div(weight_.strips(), task.strips);
    const bool is_large = task.groups * task.strips > 16;
    if (shares_evenly(tasks, threads()) && (!is_large || tasks >= 4 * std::int64_t{threads()}))
      break;
    if (task.groups > 2 * task.strips) {
      task.groups = ceil_div(task.groups, 2);
    } else {
      task.strips /= 2;
    }
  }
  return task;
}

Int8Tiles::Task Int8Tiles::task(std::int64_t index) const {
  const std::int64_t group = index / tasks_across_ * largest_.groups;
  const std::int64_t strip = index % tasks_across_ * largest_.strips;
  return {group, std::min(largest_.groups, groups_ - group), strip,
          std::min(largest_.strips, weight_.strips() - strip)};
}

std::int64_t Int8Tiles::blocks_from(std::int64_t block) const {
  return std::min(kernels_.stretch, blocks_ - block);
}

std::byte* Int8Tiles::rounded(std::int64_t block, std::int64_t group) const {
  return rounded_ + (block * groups_ + group * blocks_from(block)) * kernels_.group_bytes;
}

Strip Int8Tiles::panels(std::int64_t strip, std::int64_t block, int worker) const {
  const std::int64_t depth = weight_.unit_depth();
  return weight_.strip(Panels::adjacent(strip), block * depth, blocks_from(block) * depth,
                       packing_[worker]);
}

void Int8Tiles::run() const {
  parallel_for_each(threads(), 2 * groups_, grain_for(amx::kTileRows * matmul_.k),
                    [&](std::int64_t tile, int worker) {
                      round_group(tile / 2, tile % 2 * amx::kTileRows, worker);
                    });
  const std::int64_t tasks = ceil_div(groups_, largest_.groups) * tasks_across_;
  parallel_for_each(threads(), tasks, 1, [&](std::int64_t index, int worker) {
    multiply(task(index), task((index + 1) % tasks), worker);
    write(task(index), worker);
  });
}

/// One tile of it. The last row is repeated to fill the group.
void Int8Tiles::round_group(std::int64_t group, std::int64_t first, int worker) const {
  std::byte* entries = entries_[worker];
  for (std::int64_t row = first; row < first + amx::kTileRows; ++row) {
    const std::int64_t source = group * kBlockRows + row;
    if (source < matmul_.m || row == first) {
      const float* x = read(x_[std::min(source, matmul_.m - 1)], matmul_.k, values_[worker]);
      rounding_.round_row(x, blocks_, rounding_.zero, entries, 1);
    }
    for (std::int64_t block = 0; block < blocks_; block += kernels_.stretch) {
      kernels_.place_row(entries + block * rounding_.entry_bytes, blocks_from(block),
                         rounded(block, group), row);
    }
  }
}

void Int8Tiles::multiply(const Task& task, const Task& next, int worker) const {
  amx::Tiles tiles;
  const std::int64_t passes = task.strips * kStripPasses;
  for (std::int64_t block = 0; block < blocks_; block += kernels_.stretch) {
    const bool is_last = block + kernels_.stretch >= blocks_;
    const Task& later = is_last ? next : task;
    const std::int64_t later_block = is_last ? 0 : block + kernels_.stretch;
    const std::int64_t later_blocks = blocks_from(later_block);
    const std::int64_t share = later.groups * later_blocks * kernels_.group_bytes / passes;
    Strip strip{};
    for (std::int64_t i = 0; i < passes; ++i) {
      const std::int64_t panel = i % kStripPasses * kPassPanels;
      if (panel == 0) strip = panels(task.strip + i / kStripPasses, block, worker);
      amx::Int8Pass pass{.rows = rounded(block, task.group),
                         .groups = task.groups,
                         .blocks = blocks_from(block),
                         .panels = {strip.panel<std::byte>(panel), strip.stride},
                         .staging = staging_[worker],
                         .totals = totals_[worker] + i * total_rows_ * kPassColumns,
                         .is_first = block == 0};
      pass.upcoming[0] = {rounded(later_block, later.group) + i * share, share, 1};
      if (weight_.is_packed() && i / kStripPasses < later.strips) {
        const Strip coming = panels(later.strip + i / kStripPasses, later_block, worker);
        pass.upcoming[1] = {coming.panel<std::byte>(panel), later_blocks * weight_.unit_bytes(),
                            kPassPanels, coming.stride};
      }
      kernels_.multiply(pass, tiles);
    }
  }
}

void Int8Tiles::write(const Task& task, int worker) const {
  const std::int64_t first = task.group * kBlockRows;
  const std::int64_t column = task.strip * kStripColumns;
  const std::int64_t width = task.strips * kStripColumns;
  const std::int64_t count = std::min(width, matmul_.n - column);
  for (std::int64_t row = 0; row < std::min(task.groups * kBlockRows, matmul_.m - first); ++row) {
    const Line out = y_[first + row].from(column);
    float* values = count == width ? staging_for(out, values_[worker]) : values_[worker];
    kernels_.write_row(totals_[worker] + row * kPassColumns, total_rows_,
                       task.strips * kStripPasses, values,
                       past_cache_ && values != values_[worker]);
    cpu::write(values, out, count);
  }
  if (past_cache_) hwy::FlushStream();
}

}  // namespace stoker::cpu
