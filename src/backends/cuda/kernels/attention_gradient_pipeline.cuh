// How attention_backward_wgmma.cu's first warpgroup plans jobs, and feeds the two others.
#pragma once

#include "backends/cuda/kernels/attention.cuh"
#include "backends/cuda/kernels/attention_jobs.cuh"
#include "backends/cuda/kernels/attention_operands.cuh"

namespace stoker::cuda {

/// What the warps share. Rows are padded with zeros to kWidth.
template <int kWidth, bool kOwnsKeys>
struct GradientPipeline {
  static constexpr GroupGradientTiles kTiles{kWidth, kOwnsKeys};
  static constexpr int kOwned = GroupGradientTiles::kOwned;
  static constexpr int kMet = GroupGradientTiles::kMet;
  static constexpr int kOwnedBytes = AttentionTiles::bytes(kOwned, kWidth);
  static constexpr int kMetBytes = AttentionTiles::bytes(kMet, kWidth);
  using OwnedRing = Ring<1, kTiles.owned_operands() * kOwnedBytes>;
  using MetRing = Ring<kTiles.stages(), 2 * kMetBytes>;

  /// A job goes over its met lines up to three times.
  enum Sweep { kStatistics, kGradients, kRest };

  struct Job {
    bool exists;
    u32 batch, head;
    int first;
    int begin;
    int ends[3];  ///< Of each sweep.
    float lse[kOwnsKeys ? 1 : kOwned];
  };

  /// Of kMet queries. A lane finds those of its four columns in each 16 side by side.
  struct alignas(16) Statistics {
    static int place_of(int line) {
      return line / 16 * 16 + line % 8 / 2 * 4 + line / 8 % 2 * 2 + line % 2;
    }

    float log_sums[kMet];
    float means[kMet];
  };
  static Statistics* statistics_of(const GroupGradientArguments& args, u32 query_head, int query) {
    return typed<Statistics>(args.statistics,
                             Index{query_head} * args.statistics_tiles + query / kMet);
  }

  /// The lines that any of these owned ones meets.
  static Keys met_between(const GroupGradientArguments& args, int low, int high) {
    if (low >= args.live_lines) return {0, 0};
    const int end = min(min(high, args.live_lines - 1) + args.reach_after, args.met_lines);
    const int begin = max(low + args.reach_before, 0);
    return {begin, begin < end ? end : 0};
  }

  /// Where a sweep ends for the owned lines from `first` on, which meet those before `end`.
  static int end_of(const GroupGradientArguments& args, Sweep sweep, int first, int end) {
    if (sweep == kGradients) return end;
    if (kOwnsKeys) return sweep == kRest ? min(end, args.sharp_queries) : 0;
    // y has been rounded, so sharp rows do without it.
    return first < args.sharp_queries || (sweep == kStatistics && !args.lse.data) ? end : 0;
  }

  // Offsets in the dynamic shared memory.
  static constexpr int kMetAt = OwnedRing::kBytes;
  static constexpr int kResultsAt = kMetAt + MetRing::kBytes;

  JobQueue<Job> jobs;
  OwnedRing owned;
  MetRing met;
  Statistics statistics[kTiles.stages()];
};

template <int kWidth, bool kOwnsKeys>
class GradientFeeder {
 public:
  using Pipeline = GradientPipeline<kWidth, kOwnsKeys>;

  GradientFeeder(const GroupGradientArguments& args, Pipeline& pipeline, char* memory)
      : args_(args), pipeline_(pipeline), memory_(memory) {}

  /// One warp plans, and brings the owned lines.
  void plan_all() {
    const u32 tiles = args_.order.owners * args_.order.tiles;
    for (u32 number = 0;; ++number) {
      Job& job = pipeline_.jobs.await_blank(number);
      const u32 index = number == 0 ? blockIdx.x : pipeline_.jobs.draw(args_.draws, tiles);
      if (lane() == 0) job.exists = index < tiles;
      if (index < tiles) plan(job, index);
      pipeline_.jobs.publish(number);
      if (index >= tiles) return;
      if (lane() == 0) load_owned(job, number);
      __syncwarp();
    }
  }

  /// Another brings those that are met.
  void copy_all() {
    for (u32 number = 0;; ++number) {
      const Job& job = pipeline_.jobs.await(number);
      if (!job.exists) return;
      if (lane() == 0) load_met(job);
      pipeline_.jobs.release(number);
    }
  }

 private:
  using Job = Pipeline::Job;
  static constexpr int kOwned = Pipeline::kOwned;
  static constexpr int kMet = Pipeline::kMet;

  /// The lines that meet the most go first.
  void plan(Job& job, u32 index) const {
    const auto [owner, turn] = place_in(args_.order, index);
    const u32 batch = owner / args_.heads;
    const u32 head = owner % args_.heads;
    const int first = (kOwnsKeys ? turn : args_.order.tiles - 1 - turn) * kOwned;
    if (!kOwnsKeys && args_.lse.data) {
      const float* lse = typed<float>(
          args_.lse.data, batch * args_.lse.batch_stride + head * args_.lse.head_stride);
      float own[kOwned / 32];
#pragma unroll
      for (int n = 0; n < kOwned / 32; ++n) {
        own[n] = lse[min(first + 32 * n + lane(), args_.live_lines - 1) * args_.lse.row_stride];
      }
#pragma unroll
      for (int n = 0; n < kOwned / 32; ++n) job.lse[32 * n + lane()] = own[n];
    }
    if (lane() > 0) return;
    const Keys met = Pipeline::met_between(args_, first, first + kOwned - 1);
    job.batch = batch;
    job.head = head;
    job.first = first;
    job.begin = int(met.begin) / kMet * kMet;
#pragma unroll
    for (int sweep = 0; sweep < 3; ++sweep) {
      job.ends[sweep] = Pipeline::end_of(args_, typename Pipeline::Sweep(sweep), first, met.end);
    }
  }

  template <int kLines>
  static void load_tile(char* tile, const TensorMap& map, PhaseBarrier& filled, int line, u32 head,
                        u32 batch) {
#pragma unroll
    for (int d = 0; d < kWidth; d += 64) {
      load_box(tile + offset_in_panels<kLines>(0, d / 8), map, filled, d, line, head, batch);
    }
  }

  void load_owned(const Job& job, u32 number) const {
    PhaseBarrier& filled = pipeline_.owned.filled(number);
    pipeline_.owned.await_room(number);
    const int operands = !kOwnsKeys && args_.lse.data ? 3 : 2;
    filled.arrive_expecting(operands * Pipeline::kOwnedBytes);
    for (int n = 0; n < operands; ++n) {
      load_tile<kOwned>(memory_ + n * Pipeline::kOwnedBytes, args_.owned[n], filled, job.first,
                        job.head, job.batch);
    }
  }

  void load_met(const Job& job) {
    const u32 first_head = kOwnsKeys ? job.head * args_.group : job.head / args_.group;
    const u32 heads = kOwnsKeys ? args_.group : 1;
    int steps = 0;
#pragma unroll
    for (const int end : job.ends) steps += max(ceil_div(end - job.begin, kMet), 0) * heads;
    if (steps == 0) pipeline_.jobs.pace(0, 1);
    const u32 first_step = step_;
#pragma unroll 1
    for (const int end : job.ends) {
#pragma unroll 1
      for (int base = job.begin; base < end; base += kMet) {
#pragma unroll 1
        for (u32 head = first_head; head < first_head + heads; ++head) {
          pipeline_.jobs.pace(step_ - first_step, steps);
          load_stage(job.batch, head, base);
        }
      }
    }
  }

  void load_stage(u32 batch, u32 head, int base) {
    constexpr u32 kStatisticsBytes = kOwnsKeys ? sizeof(typename Pipeline::Statistics) : 0;
    char* stage = memory_ + Pipeline::kMetAt + pipeline_.met.offset(step_);
    PhaseBarrier& filled = pipeline_.met.filled(step_);
    pipeline_.met.await_room(step_);
    filled.arrive_expecting(2 * Pipeline::kMetBytes + kStatisticsBytes);
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      load_tile<kMet>(stage + n * Pipeline::kMetBytes, args_.met[n], filled, base, head, batch);
    }
    if constexpr (kOwnsKeys) {
      load_bytes(&pipeline_.statistics[pipeline_.met.slot(step_)],
                 Pipeline::statistics_of(args_, batch * args_.heads * args_.group + head, base),
                 kStatisticsBytes, filled);
    }
    ++step_;
  }

  const GroupGradientArguments& args_;
  Pipeline& pipeline_;
  char* memory_;
  u32 step_ = 0;
};

}  // namespace stoker::cuda
