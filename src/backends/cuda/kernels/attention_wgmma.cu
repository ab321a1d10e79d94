// Attention over a cache of halves on Hopper. A block stays on its multiprocessor and draws tiles
// of rows. One warpgroup brings their operands into shared memory, and each of two others owns half
// of the rows. Those take turns on the tensor cores. Each weighs one tile of keys while it adds the
// values of the tile before, even if that belongs to the job before.
#include "backends/cuda/kernels/attention_rows.cuh"

namespace stoker::cuda {

template <class Pipeline, class Mask>
class WarpgroupAttention {
 public:
  WarpgroupAttention(const AttentionArguments& args, Pipeline& pipeline, char* memory, int group)
      : args_(args), pipeline_(pipeline), memory_(memory), group_(group) {}

  /// The first step has no values and the last no keys. Their products run all the same, on
  /// whatever is there, which keeps branches away from them.
  void run() {
    if (group_ == 1) pass_turn();
    for (u32 step = 0;;) {
      const u32 steps = start_job();
      if (steps > 0) pipeline_.keys.await_item(step);
      if (step > 0) pipeline_.values.await_item(step - 1);
      multiply(step);
      if (steps > 0) rows_.weigh(args_, base_);
      collect(step, step > 0);
      if (step > 0) {
        end_job(pipeline_.jobs[started_ - 2]);
        pipeline_.jobs.release(started_ - 2);
      }
      if (steps == 0) break;
#pragma unroll
      for (int e = 0; e < kRowsInLane * kSums; ++e) rows_.sum(e / kSums, e % kSums) = 0;
      step = agreed(step);
      go_on(step + 1, step + steps);
      step += steps;
    }
    if (group_ == 0) await_turn();  // The last turn that was passed.
    if (gridDim.y > 1 && started_ > 1) {
      Pipeline::tile_of(args_, pipeline_.jobs[0])
          .template merge_states<4, 16>(threadIdx.x - 128, 256);
    }
  }

 private:
  using Half = Pipeline::Half;
  using Tile = Pipeline::Tile;
  using Job = Pipeline::Job;
  using Rows =
      Choose<kSame<typename Pipeline::Q, f32>, SplitRows<Pipeline, Mask>, HalfRows<Pipeline, Mask>>;
  static constexpr int kRowsInLane = Rows::kRowsInLane;
  static constexpr int kSums = Pipeline::kValueDepth / 4;  ///< That a lane has of a row.
  static constexpr int kKeys = Pipeline::kKeys;
  static constexpr int kPanelBytes = kKeys * 128;
  using Softmax = RunningSoftmax<kKeys, Mask>;

  // Barriers 2 and 3 pass the turn between the two groups.
  void await_turn() const { asm volatile("bar.sync %0, 256;" ::"r"(2 + group_) : "memory"); }
  void pass_turn() const { asm volatile("bar.arrive %0, 256;" ::"r"(3 - group_) : "memory"); }

  /// Returns once the scores are there.
  void multiply(u32 step) {
    if (threads_copy_ != 0) show_to_engines();
    await_turn();
    start_scores(Pipeline::kKeysAt + pipeline_.keys.offset(step));
    start_values(Pipeline::kValuesAt + pipeline_.values.offset(step - 1));
    pass_turn();
    await_products<1>(rows_.scores);
    if (lane() == 0) pipeline_.keys.release(step);
    // A mask is read into the registers that the last weights still hold.
    if constexpr (Softmax::kMasked) await_products<0>(rows_.products);
  }

  void collect(u32 step, bool had_values) {
    await_products<0>(rows_.products);
    if (had_values && lane() == 0) pipeline_.values.release(step - 1);
    rows_.collect();
  }

  /// A job's steps but its first. Each asks after the next one's operands while it is busy anyway.
  void go_on(u32 step, u32 end) {
    bool are_there = false;
#pragma unroll 1
    for (; step != end; ++step) {
      if (!are_there) {
        pipeline_.keys.await_item(step);
        pipeline_.values.await_item(step - 1);
      }
      multiply(step);
      rows_.weigh(args_, base_ += kKeys);
      are_there = pipeline_.keys.has_item(step + 1) & pipeline_.values.has_item(step);
      collect(step, true);
      rows_.rescale();
    }
  }

  /// Returns its steps.
  u32 start_job() {
#pragma unroll
    for (int half = 0; half < kRowsInLane; ++half) {
      const RowTotal ended{rows_.softmax.origin(half), warp_reduce<4>(rows_.totals[half], Sum{})};
      if (lane() % 4 == 0) pipeline_.total(Rows::row(half)) = ended;
      rows_.totals[half] = 0;
    }
    const u32 number = started_++;
    const Job& job = pipeline_.jobs.await(number);
    const u32 steps = agreed(u32(job.steps));
    base_ = job.begin;
    threads_copy_ = threads_copy_ % 2 * 2 + agreed(!job.is_mapped);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows_.softmax.begin_row(half,
                              job.window(Rows::query_of(args_, Rows::row(half % kRowsInLane))));
    }
    if (steps > 0) {
      if constexpr (Softmax::kBiased) bias_rows(Pipeline::tile_of(args_, job));
      pipeline_.queries.await_item(number);
    }
    rows_.load_queries(args_, memory_ + pipeline_.queries.offset(number));
    __syncwarp();
    if (lane() == 0) pipeline_.queries.release(number);
    return steps;
  }

  void bias_rows(const Tile& tile) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows_.softmax.bias_row(half, tile, Rows::row(half % kRowsInLane));
    }
  }

  u64 descriptor(u32 offset) const {
    return panel_descriptor(shared_address(memory_) + offset, kPanelBytes);
  }

  void start_scores(u32 offset) {
    const u64 keys = descriptor(offset);
    pin(rows_.products);
    open_products();
    start_product<Half, false, false>(rows_.scores, rows_.queries[0], keys);
#pragma unroll
    for (int step = 1; step < Pipeline::kDepth / 16; ++step) {
      start_product<Half, true, false>(rows_.scores, rows_.queries[step],
                                       advanced(keys, step / 4 * kPanelBytes + step % 4 * 32));
    }
    close_products();
  }

  void start_values(u32 offset) {
    const u64 values = descriptor(offset);
    open_products();
    start_product<Half, Rows::kProductsAdd, true>(rows_.products, rows_.weights[0], values);
#pragma unroll
    for (int step = 1; step < kKeys / 16; ++step) {
      start_product<Half, true, true>(rows_.products, rows_.weights[step],
                                      advanced(values, step * 16 * 128));
    }
    close_products();
  }

  void end_job(const Job& job) {
    // A value that is not finite spoils its column in every row, so a lane's first row will tell.
    float spoilt[4] = {};
#pragma unroll
    for (int e = 0; e < kSums; ++e) spoilt[e % 4] = fmaf(rows_.sum(0, e), 0, spoilt[e % 4]);
    if (agreed(!job.is_whole || ((spoilt[0] + spoilt[1]) + (spoilt[2] + spoilt[3]) != 0))) {
      const Tile tile = Pipeline::tile_of(args_, job);
#pragma unroll
      for (int half = 0; half < kRowsInLane; ++half) {
        tile.end_state(job.begin, Rows::row(half), pipeline_.total(Rows::row(half)),
                       [&](int e) -> float& { return rows_.sum(half, e); });
      }
      return;
    }
    const float shares[2] = {pipeline_.total(Rows::row(0)).share(),
                             pipeline_.total(Rows::row(kRowsInLane - 1)).share()};
    rows_.write(args_, job, shares, memory_ + Pipeline::kResultsAt);
    const int row = Rows::first_row() + lane();
    if (args_.lse.data && lane() < Rows::kRowsInWarp && row < job.rows) {
      const RowTotal own = pipeline_.total(row);
      *Rows::place_of(args_, args_.lse, job.lse, row, job.rows) =
          reference_point(own.origin) + __logf(own.total);
    }
  }

  const AttentionArguments& args_;
  Pipeline& pipeline_;
  char* memory_;
  int group_;
  u32 threads_copy_ = 0;  ///< A bit each for this job and the last.
  u32 started_ = 0;       ///< Jobs.
  int base_ = 0;
  Rows rows_;
};

template <class Q, class Half, bool kExact, int kDepth, int kValueDepth, bool kPaged, class Mask>
void attention_wgmma(const MappedAttentionArguments& args) {
  using Pipeline = AttentionPipeline<Q, Half, kExact, kDepth, kValueDepth, kPaged>;
  __shared__ Pipeline pipeline;
  extern __shared__ Vector<char, 16> shared[];
  char* memory = shared->items + -shared_address(shared) % 1024;
  if (threadIdx.x == 0) pipeline.begin();
  __syncthreads();
  constexpr int kFeederRegisters = Pipeline::kTiles.is_large() ? 40 : 56;
  const int role = agreed(threadIdx.x / 128);
  if (role == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kFeederRegisters));
    AttentionFeeder<Pipeline>(args, pipeline, memory).run();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(252 - kFeederRegisters / 2));
    await_inputs();
    WarpgroupAttention<Pipeline, Mask>(args.attention, pipeline, memory, role - 1).run();
  }
}

}  // namespace stoker::cuda
