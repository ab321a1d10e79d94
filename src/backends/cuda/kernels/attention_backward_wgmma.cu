// Attention's gradients in halves on Hopper, without biases. A block stays on its multiprocessor
// and draws jobs: 128 queries of a head, or 128 keys. Two warpgroups each own 64 of those lines and
// keep their gradients in registers, while the lines that they meet pass through a ring.
//
// The products take no care of what is hidden and not finite, of a dS that overflows f16, or of a
// huge log-sum-exp. Each of those leaves a sum that is not finite, and the plain cores then start
// the call again.
#include "backends/cuda/kernels/attention_gradient_pipeline.cuh"
#include "backends/cuda/kernels/attention_lines.cuh"
#include "backends/cuda/kernels/attention_softmax.cuh"

namespace stoker::cuda {

template <class Half, int kWidth, bool kOwnsKeys>
class GroupGradients {
 public:
  using Pipeline = GradientPipeline<kWidth, kOwnsKeys>;

  GroupGradients(const GroupGradientArguments& args, Pipeline& pipeline, char* memory, int group)
      : args_(args), pipeline_(pipeline), memory_(memory), group_(group) {}

  void run() {
    for (u32 number = 0;; ++number) {
      const Job& job = pipeline_.jobs.await(number);
      if (!agreed(job.exists)) break;
      pipeline_.owned.await_item(number);
      start(job);
      if constexpr (kOwnedInRegisters) release_owned(number);
      if constexpr (!kOwnsKeys) find_statistics(job);
      clear_sums();
      sweep<Pipeline::kGradients>(job, [&](int base) { differentiate<false>(base); });
      sweep<Pipeline::kRest>(job, [&](int base) { differentiate<true>(base); });
      if constexpr (!kOwnedInRegisters) release_owned(number);
      write_gradients(job);
      pipeline_.jobs.release(number);
    }
    const bool spoilt = agreed(spoilt_ != 0);
    if (lane() == 0) args_.spoilt[8 * blockIdx.x + warp() - 4] = spoilt;
  }

 private:
  using Job = Pipeline::Job;
  using Sweep = Pipeline::Sweep;
  using Statistics = Pipeline::Statistics;
  using Fragment = Vector<u32, 4>;
  static constexpr int kOwned = Pipeline::kOwned;
  static constexpr int kMet = Pipeline::kMet;
  static constexpr int kPairs = kMet / 2;
  static constexpr int kSums = 1 + kOwnsKeys;
  /// Reading only one operand from shared memory keeps that from being the limit. Two wide sums
  /// leave no room for it.
  static constexpr bool kOwnedInRegisters = kSums * kWidth < 256;

  static int first_line() { return 16 * (warp() - 4); }
  static int line(int half) { return first_line() + 8 * half + lane() / 4; }

  Fragment owned_fragment(int operand, int step) const {
    return load_matrices<false>(
        memory_ + operand * Pipeline::kOwnedBytes + offset_in_panels<kOwned>(0, step / 4 * 8) +
        offset_in_panels<kOwned>(first_line() + lane() % 16, 2 * step % 8 + lane() / 16));
  }
  void release_owned(u32 number) {
    __syncwarp();
    if (lane() == 0) pipeline_.owned.release(number);
  }

  void start(const Job& job) {
    first_ = agreed(u32(job.first)) + 64 * group_;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = job.first + line(half);
      const Keys window = Pipeline::met_between(args_, own, own);
      begins_[half] = window.begin;
      ends_[half] = window.end;
    }
    if constexpr (kOwnedInRegisters) {
#pragma unroll
      for (int e = 0; e < kWidth / 8; ++e) owned_[e % 2][e / 2] = owned_fragment(e % 2, e / 2);
    }
    if (!kOwnsKeys && args_.lse.data) multiply_saved_output();
  }

  /// The mean of dP is also g times y.
  void multiply_saved_output() {
    float c[2][4] = {};
#pragma unroll
    for (int step = 0; step < kWidth / 16; ++step) {
      const Fragment y = owned_fragment(2, step);
      mma<Half>(c[0], owned_[1][step].items, y[0], y[2]);
      mma<Half>(c[1], owned_[1][step].items, y[1], y[3]);
    }
    // One lane of each four holds its row's part of the diagonal.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float own = lane() / 4 % 2 == 0 ? c[half][2 * half] : c[half][2 * half + 1];
      means_[half] = lane() % 4 == lane() / 8 ? own : 0;
    }
  }

  u64 met_operand(u32 step, int operand) const {
    const u32 stage = Pipeline::kMetAt + pipeline_.met.offset(step);
    return panel_descriptor(shared_address(memory_) + stage + operand * Pipeline::kMetBytes,
                            kMet * 128);
  }

  /// c = an owned operand times the transpose of a met one.
  template <int kStep = 0>
  void start_pairs(float (&c)[kPairs], int operand) {
    if constexpr (kStep == 0) open_products();
    const u64 met = advanced(met_operand(step_, operand), kStep / 4 * kMet * 128 + kStep % 4 * 32);
    if constexpr (kOwnedInRegisters) {
      start_product<Half, (kStep > 0), false>(c, owned_[operand][kStep], met);
    } else {
      const u64 owned = panel_descriptor(shared_address(memory_) + group_ * 64 * 128, kOwned * 128);
      const u32 offset =
          operand * Pipeline::kOwnedBytes + kStep / 4 * kOwned * 128 + kStep % 4 * 32;
      start_shared_product<Half, (kStep > 0)>(c, advanced(owned, offset), met);
    }
    if constexpr (kStep + 1 < kWidth / 16) {
      start_pairs<kStep + 1>(c, operand);
    } else {
      close_products();
    }
  }

  void start_both_pairs() {
    start_pairs(scores_, 0);
    start_pairs(gradients_, 1);
  }

  /// Adds the factors times the stage before this one.
  template <Sweep kSweep>
  void start_sums() {
    if constexpr (kSweep != Pipeline::kStatistics) {
      open_products();
#pragma unroll
      for (int e = 0; e < kSums * kMet / 16; ++e) {
        const int operand = e / (kMet / 16);
        const int step = e % (kMet / 16);
        start_product<Half, true, true>(sums_[operand], factors_[operand][step],
                                        advanced(met_operand(step_ - 1, operand), step * 16 * 128));
      }
      close_products();
    }
  }

  void clear_sums() {
#pragma unroll
    for (int e = 0; e < kSums * kWidth / 2; ++e) sums_[e / (kWidth / 2)][e % (kWidth / 2)] = 0;
#pragma unroll
    for (auto& sums : sums_) pin(sums);
  }
  template <Sweep kSweep>
  void await_sums() {
    if constexpr (kSweep != Pipeline::kStatistics) {
#pragma unroll
      for (auto& sums : sums_) await_products<0>(sums);
    }
  }
  void release_last_stage() {
    if (step_ > 0 && lane() == 0) pipeline_.met.release(step_ - 1);
  }
  void pass_over(int steps) {
#pragma unroll 1
    for (; steps > 0; --steps, ++step_) {
      pipeline_.met.await_item(step_);
      release_last_stage();
    }
  }

  /// Calls `body` on each stage that this group meets, once the scores are there and while dP is on
  /// its way.
  template <Sweep kSweep, class Body>
  void sweep(const Job& job, Body body) {
    const int heads = kOwnsKeys ? args_.group : 1;
    const int begin = agreed(u32(job.begin));
    const int tiles = max(ceil_div(int(agreed(u32(job.ends[kSweep]))) - begin, kMet), 0);
    const Keys own = Pipeline::met_between(args_, first_, first_ + 63);
    const int own_end = Pipeline::end_of(args_, kSweep, first_, own.end);
    const int before = min(max(int(own.begin) - begin, 0) / kMet, tiles);
    const int until = min(max(ceil_div(own_end - begin, kMet), before), tiles);
    pass_over(before * heads);
    if (until > before) meet<kSweep>(begin + before * kMet, (until - before) * heads, heads, body);
    pass_over((tiles - until) * heads);
  }

  template <Sweep kSweep, class Body>
  void meet(int base, int steps, int heads, Body body) {
    // Narrow sums leave room to weigh one stage while the last is being added.
    constexpr bool kOverlaps = kWidth == 64 && kSweep == Pipeline::kGradients;
    pipeline_.met.await_item(step_);
    start_both_pairs();
    if constexpr (kOverlaps) close_products();  // An empty batch, in place of the sums.
#pragma unroll 1
    for (int head = 0;;) {
      --steps;
      if (kOverlaps && steps > 0) pipeline_.met.await_item(step_ + 1);
      if constexpr (kOverlaps && kOwnsKeys) read_statistics(met_statistics().log_sums);
      await_products<1 + kOverlaps>(scores_);
      if constexpr (!kOverlaps) release_last_stage();
      if constexpr (!kOverlaps && kOwnsKeys) read_statistics(met_statistics().log_sums);
      body(base);
      if constexpr (kOverlaps) release_last_stage();
      step_ = agreed(step_ + 1);
      if (++head == heads) head = 0, base += kMet;
      if (steps == 0) break;
      if constexpr (kOverlaps) {
        start_both_pairs();
        start_sums<kSweep>();
      } else {
        start_sums<kSweep>();
        pipeline_.met.await_item(step_);
        await_sums<kSweep>();
        start_both_pairs();
      }
    }
    start_sums<kSweep>();
    await_sums<kSweep>();
  }

  void hide_outside_windows(float (&x)[kPairs], int base) const {
    if (base >= max(begins_[0], begins_[1]) && base + kMet <= min(ends_[0], ends_[1])) return;
    const int first = base + column_of(0);
#pragma unroll
    for (int e = 0; e < kPairs; ++e) {
      const bool seen = column_offset(e) >= begins_[half_of(e)] - first &&
                        column_offset(e) < ends_[half_of(e)] - first;
      x[e] = seen ? x[e] : -infinity();
    }
  }

  void find_statistics(const Job& job) {
    RowStatistics<float> parts[2];
    sweep<Pipeline::kStatistics>(job, [&](int base) { absorb_scores(parts, base); });
    const bool is_saved = Pipeline::end_of(args_, Pipeline::kStatistics, first_, 1) == 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (is_saved) {
        const float lse = job.lse[line(half)];
        log_sums_[half] = lse == -infinity() ? 0 : checked_log_sum(lse, lse);
        means_[half] = warp_reduce<4>(means_[half], Sum{});
      } else {
        const RowStatistics<float> whole = merged<4>(parts[half]);
        log_sums_[half] = whole.log_sum();
        means_[half] = whole.mean();
      }
      if (lane() % 4 > 0) continue;
      Statistics& all = *Pipeline::statistics_of(args_, job.batch * args_.heads + job.head, first_);
      all.log_sums[Statistics::place_of(line(half) % kMet)] = log_sums_[half];
      all.means[Statistics::place_of(line(half) % kMet)] = means_[half];
    }
    __syncwarp();
  }

  void absorb_scores(RowStatistics<float> (&parts)[2], int base) {
    RowStatistics<float> fresh[2];
    float weights[kPairs];
#pragma unroll
    for (int e = 0; e < kPairs; ++e) weights[e] = __fmul_rn(scores_[e], args_.scale);
    hide_outside_windows(weights, base);
#pragma unroll
    for (int e = 0; e < kPairs; ++e) {
      fresh[half_of(e)].largest = fmaxf(fresh[half_of(e)].largest, weights[e]);
    }
#pragma unroll
    for (int e = 0; e < kPairs; ++e) {
      weights[e] = power_of_two((weights[e] - fresh[half_of(e)].origin()) * kBitsPerNat);
    }
    await_products<0>(gradients_);
#pragma unroll
    for (int e = 0; e < kPairs; ++e) {
      fresh[half_of(e)].total += weights[e];
      fresh[half_of(e)].weighted += weights[e] * gradients_[e];
    }
    parts[0].absorb(fresh[0]);
    parts[1].absorb(fresh[1]);
  }

  const Statistics& met_statistics() const {
    return pipeline_.statistics[pipeline_.met.slot(step_)];
  }
  void read_statistics(const float* met) {
#pragma unroll
    for (int n = 0; n < kMet / 16; ++n) read_[n] = load<4>(met + 16 * n + lane() % 4 * 4);
  }
  /// Of the query of element e: what was read last, or else one of `owned`.
  float statistic(const float (&owned)[2], int e) const {
    return kOwnsKeys ? read_[e / 8][e / 4 % 2 * 2 + e % 2] : owned[half_of(e)];
  }

  /// As halves, or with `kRest` what those leave out.
  template <bool kRest>
  static void round(Fragment (&factors)[kMet / 16], const float (&x)[kPairs]) {
#pragma unroll
    for (int e = 0; e < kPairs; e += 2) {
      factors[e / 8][e % 8 / 2] = terms_of<Half>(x[e], x[e + 1])[kRest];
      asm volatile("" : "+r"(factors[e / 8][e % 8 / 2])::"memory");
    }
  }

  /// The exponentials leave time for other work. That is the rest of dP if the lines are wide, and
  /// else all that follows them.
  template <bool kRest>
  void differentiate(int base) {
    const float gain = args_.scale * kBitsPerNat;
    float(&weights)[kPairs] = scores_;
#pragma unroll
    for (int e = 0; e < kPairs; ++e) weights[e] = fmaf(scores_[e], gain, -statistic(log_sums_, e));
    if constexpr (kOwnsKeys && kWidth == 64) read_statistics(met_statistics().means);
    hide_outside_windows(weights, base);
    if constexpr (kWidth == 64) await_products<0>(gradients_);
#pragma unroll
    for (float& weight : weights) weight = power_of_two(weight);
    if constexpr (kWidth > 64) {
      pin(weights);
      if constexpr (kOwnsKeys) read_statistics(met_statistics().means);
      await_products<0>(gradients_);
    }
    float slopes[kPairs];
#pragma unroll
    for (int e = 0; e < kPairs; ++e) {
      slopes[e] = weights[e] * (gradients_[e] - statistic(means_, e));
    }
    round<kRest>(factors_[0], slopes);
    if constexpr (kOwnsKeys) round<kRest>(factors_[1], weights);
  }

  void write_gradients(const Job& job) {
#pragma unroll
    for (int n = 0; n < kSums; ++n) {
      const AttentionArguments::Operand& out = args_.gradients[n];
      const int first = job.first + first_line();
      Half* head = typed<Half>(out.data, job.batch * out.batch_stride + job.head * out.head_stride);
      Half* lines[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u32 own = first + panel_line(i);
        lines[i] = own < args_.lines ? head + own * out.row_stride : nullptr;
      }
      const float factor = n == 0 ? args_.scale : 1;
      float spoilt[4] = {};
#pragma unroll
      for (int e = 0; e < kWidth / 2; ++e) spoilt[e % 4] = fmaf(sums_[n][e], 0, spoilt[e % 4]);
      spoilt_ += spoilt[0] + spoilt[1] + spoilt[2] + spoilt[3];
#pragma unroll
      for (int d = 0; d < kWidth; d += 64) {
        write_panel<Half>(memory_ + Pipeline::kResultsAt + first_line() * 128, lines, d,
                          args_.widths[n], [&](int e) { return sums_[n][d / 2 + e] * factor; });
      }
    }
  }

  const GroupGradientArguments& args_;
  Pipeline& pipeline_;
  char* memory_;
  int group_;
  u32 step_ = 0;
  float spoilt_ = 0;
  int first_;  ///< The group's first line.
  // Of the thread's two lines.
  int begins_[2], ends_[2];
  float log_sums_[2];
  float means_[2];
  Fragment owned_[2][kWidth / 16];    ///< q and g, or k and v.
  Vector<float, 4> read_[kMet / 16];  ///< Statistics of the queries that are met.
  float scores_[kPairs];
  float gradients_[kPairs];             ///< dP.
  Fragment factors_[kSums][kMet / 16];  ///< dS, and the weights.
  float sums_[kSums][kWidth / 2];       ///< Of dq, or of dk and dv.
};

template <class Half, int kWidth, bool kOwnsKeys>
void attention_backward_wgmma(const GroupGradientArguments& args) {
  __shared__ GradientPipeline<kWidth, kOwnsKeys> pipeline;
  extern __shared__ Vector<char, 16> shared[];
  char* memory = shared->items + -shared_address(shared) % 1024;
  if (threadIdx.x == 0) {
    pipeline.jobs.begin(9);
    pipeline.owned.begin(1, 8);
    pipeline.met.begin(1, 8);
  }
  __syncthreads();
  await_inputs();
  const int role = agreed(threadIdx.x / 128);
  if (role == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    GradientFeeder<kWidth, kOwnsKeys> feeder(args, pipeline, memory);
    if (agreed(warp() == 0)) feeder.copy_all();
    if (agreed(warp() == 1)) feeder.plan_all();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    GroupGradients<Half, kWidth, kOwnsKeys>(args, pipeline, memory, role - 1).run();
  }
}

}  // namespace stoker::cuda
