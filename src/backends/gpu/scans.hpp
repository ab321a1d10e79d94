// How both GPU backends cut up the scans. Their kernels repeat these sizes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "core/layout.hpp"
#include "dispatch/rows.hpp"
#include "ops/state_space.hpp"

namespace stoker::gpu {

/// The `staged` row gives 16 channels of 16 states to 128 threads.
inline constexpr std::int64_t kStagedStates = 16;
inline constexpr std::int64_t kStagedChannels = 16;
inline constexpr int kScanThreads = 128;

/// ssd_scan as products over chunks of steps, in tiles of 128 x 64. The first pass finds what each
/// chunk adds to the state, the second carries the state from chunk to chunk, and the third gives
/// y. The scores, c times b, are found beside either of the first two.
struct ChunkPlan {
  static constexpr std::int64_t kRows = 128;  ///< Of a tile, and the steps of a chunk.
  static constexpr std::int64_t kColumns = 64;

  explicit ChunkPlan(const ops::ScanCall& scan)
      : chunks(ceil_div(scan.steps, kRows)),
        output_tiles(scan.batch * scan.heads * chunks * ceil_div(scan.channels, kColumns)),
        state_tiles(output_tiles * ceil_div(scan.states, kRows)),
        score_tiles(scan.batch * scan.groups * chunks * (kRows / kColumns)),
        carried_runs(scan.batch * scan.heads * scan.states * scan.channels / 4),
        states(carried_runs * 4 * chunks),
        scores(score_tiles * kRows * kColumns),
        decays(scan.batch * scan.heads * chunks) {}

  std::int64_t chunks;
  std::int64_t output_tiles;
  std::int64_t state_tiles;
  std::int64_t score_tiles;
  std::int64_t carried_runs;  ///< Of four channels.

  // The workspace holds this many floats of each, in this order.
  std::int64_t states;  ///< [batch, head, chunk, state, channel]
  std::int64_t scores;  ///< [batch, group, chunk], each in the order that its readers take it.
  std::int64_t decays;  ///< [batch, head, chunk]
};

inline experimental::Decline declines_recurrent(const experimental::Call& call) {
  return ops::ScanCall(call).states > 4096 ? "a channel has at most 4096 states" : nullptr;
}

inline experimental::Decline declines_chunked(const experimental::Call& call) {
  if (call.input(0).shape()[1] < 64) return "too few steps to pay for three passes";
  for (const Tensor* operand : {&call.input(0), &call.input(3), &call.input(4), &call.output()}) {
    const auto run = 4 * static_cast<std::int64_t>(size_of(operand->dtype()));
    // Any other layout goes through a dense copy, which is aligned.
    if (operand->numel() == 0 || operand->shape()[-1] % 4 != 0 ||
        (has_dense_rows(*operand) && !rows_aligned(*operand, run))) {
      return "x, b, c and y must come in aligned runs of four";
    }
  }
  return declines_recurrent(call);
}

/// What a backend brings to the rows of this family.
struct StateSpaceRows {
  using Run = void (*)(const experimental::Call&);

  Backend backend;
  experimental::Layouts layouts;  ///< Of the `recurrent` and `staged` rows.
  /// Why the device cannot compute in a call's dtype, if it ever cannot.
  experimental::Decline (*declines_dtype)(const experimental::Call&);
  Run convolve;
  Run recurrent;
  Run staged;
  Run chunked;

  void add_to(experimental::Table& table) const {
    using experimental::Call;
    using experimental::Decline;
    const auto not_f64 = [](const experimental::Signature& t) { return t[0] != DType::f64; };
    add_rows(table, {.op = "causal_conv1d",
                     .backend = backend,
                     .name = "thread_per_run",
                     .guarantee = kExacting,
                     .layouts = experimental::Layouts::strided,
                     .efficiency = {0.3, 0.6},
                     .supports = declines_dtype,
                     .run = convolve});
    for (const char* op : {"selective_scan", "ssd_scan"}) {
      add_rows(table, {.op = op,
                       .backend = backend,
                       .name = "recurrent",
                       .guarantee = kExacting,
                       .layouts = layouts,
                       .efficiency = {0.03, 0.2},
                       .supports =
                           [dtype = declines_dtype](const Call& call) {
                             const Decline why = dtype ? dtype(call) : nullptr;
                             return why ? why : declines_recurrent(call);
                           },
                       .run = recurrent});
    }
    add_rows(table,
             {.op = "selective_scan",
              .backend = backend,
              .name = "staged",
              .guarantee = kExacting,
              .layouts = layouts,
              .efficiency = {0.1, 0.4},
              .supports =
                  [](const Call& call) {
                    return call.input(2).shape()[1] == kStagedStates ? declines_recurrent(call)
                                                                     : "it takes only 16 states";
                  },
              .run = staged},
             not_f64);
    add_rows(table,
             {.op = "ssd_scan",
              .backend = backend,
              .name = "chunked",
              .guarantee = experimental::Guarantee{.precision = Precision::strict},
              .layouts = experimental::Layouts::rows,
              .efficiency = {0.4, 0.4},
              .supports = declines_chunked,
              .workspace =
                  [](const Call& call) {
                    const ChunkPlan plan{ops::ScanCall(call)};
                    return (plan.states + plan.scores + plan.decays) * sizeof(float);
                  },
              .run = chunked},
             not_f64);
  }
};

/// A thread of causal_conv1d takes this many steps of one channel.
inline constexpr std::int64_t kConvRun = 8;

}  // namespace stoker::gpu
