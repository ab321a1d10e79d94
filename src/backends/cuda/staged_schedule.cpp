#include "backends/cuda/staged_schedule.hpp"

#include <algorithm>
#include <bit>
#include <optional>

namespace stoker::cuda {
namespace {

constexpr int kMostSlices = 8;
/// Of shared memory. Beside that, a block has its barriers, and the driver takes some.
constexpr Index kAlignment = 1024;
constexpr Index kReserved = 4096;

/// Blocks start while the kernel before still runs, wherever there is room, and so would crowd the
/// multiprocessors that come free first. They ask for enough memory that only `resident` fit on
/// one.
std::size_t spreading(const Gpu& gpu, Index bytes, Index resident) {
  return std::max(bytes, gpu.shared_bytes() / (resident + 1)) + kAlignment;
}

Index warp_tiles_each(const Gpu& gpu, const StagedShape& shape) {
  return ceil_div(ceil_div(shape.rows, kWarpRows), gpu.multiprocessors());
}

/// Enough for one token to give each multiprocessor its fill of warps. Those that only copy need to
/// be few, and fewer slices leave many tokens more ways to be cut.
int fixed_slices(const Gpu& gpu, const StagedShape& shape) {
  const Index most = shape.quantised ? kMostSlices : 2;
  const Index warps = shape.quantised ? kMatvecWarps : 2 * most;
  const Index slices = std::min({warps / warp_tiles_each(gpu, shape), most, shape.stages()});
  return static_cast<int>(std::bit_floor<std::uint64_t>(std::max<Index>(slices, 1)));
}

Index tile_count(const StagedShape& shape, int rows, int tokens) {
  return ceil_div(shape.rows, rows) * ceil_div(shape.tokens, tokens);
}

std::optional<StagedSchedule> by_warpgroups(const Gpu& gpu, const StagedShape& shape, int rows,
                                            int tokens, int slices, Slicing slicing) {
  if (slices == 1) slicing = Slicing::none;
  const Index tiles = tile_count(shape, rows, tokens);
  const int layers = slicing == Slicing::across_blocks ? slices : 1;
  // A second set of sums must fit in registers.
  if (slicing == Slicing::in_turn && rows * tokens > 128 * 128) return std::nullopt;
  if (layers > 1 && tiles > CudaDevice::kCounters) return std::nullopt;

  const int most_resident = tokens > 32 ? 1 : 256 / rows;
  const Index resident =
      std::min<Index>(ceil_div(tiles * layers, gpu.multiprocessors()), most_resident);
  const Index room = gpu.shared_bytes() / resident - kReserved;
  const Index stage = Index{rows} * shape.stage_bytes;
  const Index panel = Index{tokens} * 2 * kPanelDepth;
  // Both rings reach about as far ahead.
  const Index panels = shape.stage_depth / kPanelDepth;
  const Index weight_slots =
      std::clamp<Index>((room + panels / 2 * panel) / (stage + panels * panel), 2, 6);
  const Index x_slots = std::min<Index>((room - weight_slots * stage) / panel, kMostSlots);
  if (x_slots < 3) return std::nullopt;
  return StagedSchedule{
      .tile_rows = rows,
      .tile_tokens = tokens,
      .slices = slices,
      .slicing = slicing,
      .weight_slots = static_cast<int>(weight_slots),
      .x_slots = static_cast<int>(x_slots),
      .grid = {.blocks = layers > 1 ? tiles : std::min(tiles, resident * gpu.multiprocessors()),
               // Registers change hands by whole warpgroups.
               .threads = 2 * rows + (tokens >= 128 ? 128 : 64),
               .layers = layers,
               .shared_bytes = spreading(gpu, weight_slots * stage + x_slots * panel, resident),
               .resident = most_resident}};
}

/// Of the busiest multiprocessor, as fitted to an H200.
double microseconds(const Gpu& gpu, const StagedShape& shape, const StagedSchedule& s) {
  const Index layers = s.grid.layers;
  const Index blocks =
      ceil_div(tile_count(shape, s.tile_rows, s.tile_tokens) * layers, gpu.multiprocessors());
  const double warpgroups = s.tile_rows / 64.0;
  const double together =
      warpgroups * static_cast<double>(std::min<Index>(blocks, s.grid.resident));
  const auto panels =
      static_cast<double>(ceil_div(shape.stages(), layers) * shape.stage_depth) / kPanelDepth;
  const double tokens = s.tile_tokens;

  constexpr double kBytesFromL2 = 80e3;
  const double multiplying = warpgroups *
                             (shape.quantised ? 0.08 + 0.00095 * tokens : 0.01 + 0.00115 * tokens) *
                             (1 + 0.6 / (together * together));
  const double loading = kPanelDepth *
                         (2 * tokens + 1.0 * s.tile_rows * shape.stage_bytes / shape.stage_depth) /
                         kBytesFromL2;
  const double writing = 4 * tokens * s.tile_rows / kBytesFromL2;
  const double merging = layers > 1 ? 1.2 + writing * static_cast<double>(layers + 3) : 0;
  return static_cast<double>(blocks) *
         (panels * std::max(multiplying, loading) + writing + merging);
}

std::optional<StagedSchedule> by_warps(const Gpu& gpu, const StagedShape& shape) {
  const Index x_bytes = shape.tokens * (2 * shape.padded_depth() + 32);
  if (shape.tokens > 8 || 2 * x_bytes > gpu.shared_bytes()) return std::nullopt;
  const int slices = fixed_slices(gpu, shape);
  const Index room = gpu.shared_bytes() - kReserved - x_bytes;
  const Index stage = Index{kWarpRows} * shape.stage_bytes;
  const Index most_tiles = std::min<Index>(kMatvecWarps, room / (2 * stage)) / slices;
  if (most_tiles < 1) return std::nullopt;

  const Index tiles = ceil_div(shape.rows, kWarpRows);
  const Index blocks = std::min<Index>(
      tiles, ceil_div(warp_tiles_each(gpu, shape), most_tiles) * gpu.multiprocessors());
  const Index warps = ceil_div(tiles, blocks) * slices;
  const auto slots_within = [&](Index bytes, Index least) {
    return std::min<Index>({std::max(std::min(bytes, room) / (warps * stage), least), kMostSlots,
                            ceil_div(shape.stages(), slices)});
  };
  // What is asked for before x delays it. These were the best of a sweep on an H200.
  const bool is_deep = shape.depth > 2 * shape.rows;
  const Index early_slots = slots_within((is_deep ? 40 : 72) << 10, 1);
  const Index slots = slots_within((is_deep ? 120 : 136) << 10, 2);
  return StagedSchedule{
      .tile_rows = kWarpRows,
      .tile_tokens = 8,
      .slices = slices,
      .slicing = Slicing::none,
      .weight_slots = static_cast<int>(slots),
      .x_slots = 0,
      .early_slots = static_cast<int>(early_slots),
      .grid = {.blocks = blocks,
               .threads = 32 * kMatvecWarps,
               .shared_bytes = spreading(gpu, warps * slots * stage + x_bytes, 1)}};
}

}  // namespace

StagedSchedule schedule(const Gpu& gpu, const StagedShape& shape, bool invariant,
                        const experimental::Tiling& tiling) {
  const auto most_slices = static_cast<int>(std::min<Index>(kMostSlices, shape.stages()));
  if (tiling.rows > 0) {
    const auto asked = by_warpgroups(gpu, shape, tiling.rows, tiling.columns,
                                     std::min(tiling.depth, most_slices), Slicing::across_blocks);
    if (asked) return *asked;
  }
  if (const auto few = by_warps(gpu, shape)) return *few;

  std::optional<StagedSchedule> best;
  const auto consider = [&](const std::optional<StagedSchedule>& other) {
    if (other && (!best || microseconds(gpu, shape, *other) < microseconds(gpu, shape, *best)))
      best = other;
  };
  const int fixed = fixed_slices(gpu, shape);
  constexpr std::pair<int, int> kTiles[]{{128, 128}, {192, 128}, {128, 256}, {128, 64}, {192, 64},
                                         {128, 32},  {64, 32},   {128, 16},  {64, 16}};
  for (const auto& [rows, tokens] : kTiles) {
    if (invariant) consider(by_warpgroups(gpu, shape, rows, tokens, fixed, Slicing::in_turn));
    for (int slices = invariant ? fixed : 1; slices <= (invariant ? fixed : most_slices);
         ++slices) {
      consider(by_warpgroups(gpu, shape, rows, tokens, slices, Slicing::across_blocks));
    }
  }
  return best
      .value();  // NOLINT(bugprone-unchecked-optional-access): the first tile fits every format
}

}  // namespace stoker::cuda
