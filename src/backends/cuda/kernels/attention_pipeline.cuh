// How attention_wgmma.cu's first warpgroup plans jobs, and feeds the two others.
#pragma once

#include "backends/cuda/kernels/attention_jobs.cuh"
#include "backends/cuda/kernels/attention_tiles.cuh"

namespace stoker::cuda {

/// What the warpgroups share.
template <class Query, class Cache, bool kExact, int kPaddedDepth, int kPaddedValueDepth,
          bool kInPages>
struct AttentionPipeline {
  using Q = Query;
  using Half = Cache;
  static constexpr int kDepth = kPaddedDepth;
  static constexpr int kValueDepth = kPaddedValueDepth;
  static constexpr bool kPaged = kInPages;
  static constexpr GroupTiles kTiles{kDepth, kValueDepth, kTermsOf<Q>, kExact};
  static constexpr int kRows = kTiles.rows();
  static constexpr int kKeys = kTiles.keys();
  static constexpr int kCopiers = 128;
  static constexpr int kComputingWarps = 8;
  using Tile = TensorTile<Q, Half, kDepth, kValueDepth, true, kPaged, kRows, kKeys>;
  using Queries = Ring<kTiles.query_slots(), kTiles.query_bytes()>;
  using KeyRing = Ring<kTiles.key_slots(), AttentionTiles::bytes(kKeys, kDepth)>;
  using ValueRing = Ring<kTiles.value_slots(), AttentionTiles::bytes(kKeys, kValueDepth)>;

  /// A tile of rows, and the keys of one of its states.
  struct Job {
    /// Of one of the tile's queries.
    Keys window(int query) const {
      if (query >= queries) return {0, 0};
      return {max(begin_of_first + query, 0), min(end_of_first + query, length)};
    }

    u32 index;
    u32 batch, kv_head;
    int begin;
    int steps;       ///< Tiles of keys. 0 if no job is left.
    bool is_mapped;  ///< The copy engine brings them all.
    bool is_whole;   ///< The tile has no other state.
    int rows;
    int queries;  ///< That are live.
    int begin_of_first, end_of_first, length;
    Q* out;
    float* lse;
  };

  void begin() {
    jobs.begin(kCopiers / 32 + kComputingWarps);
    queries.begin(1, kComputingWarps);
    keys.begin(kCopiers, kComputingWarps);
    values.begin(kCopiers, kComputingWarps);
  }

  /// For what a job's plan leaves out.
  static Tile tile_of(const AttentionArguments& args, const Job& job) {
    Tile tile(args, job.index);
    await_inputs();
    tile.read_lengths();
    tile.take_share();
    return tile;
  }

  RowTotal& total(int row) { return *typed<RowTotal>(totals[row]); }

  // Offsets in the dynamic shared memory.
  static constexpr int kKeysAt = Queries::kBytes;
  static constexpr int kValuesAt = kKeysAt + KeyRing::kBytes;
  static constexpr int kResultsAt = kValuesAt + ValueRing::kBytes;

  JobQueue<Job> jobs;
  Queries queries;
  KeyRing keys;
  ValueRing values;
  alignas(RowTotal) float totals[kRows][2];  ///< Of the job that has just ended.
};

/// The second warp plans, and brings the queries. The first brings keys and values, and where the
/// copy engine cannot, all four do.
template <class Pipeline>
class AttentionFeeder {
 public:
  AttentionFeeder(const MappedAttentionArguments& args, Pipeline& pipeline, char* memory)
      : maps_(args), args_(args.attention), pipeline_(pipeline), memory_(memory) {}

  void run() {
    if (threadIdx.x == 0) prefetch_map(maps_.q);
    if (threadIdx.x < 2 && maps_.maps_cache) prefetch_map(threadIdx.x == 0 ? maps_.k : maps_.v);
    const bool plans = agreed(warp() == 1);
    for (u32 number = 0;; ++number) {
      if (plans) plan(number);
      const Job& job = pipeline_.jobs.await(number);
      if (job.steps == 0) break;
      if (!job.is_mapped) {
        copy_by_any_means(job);
      } else if (threadIdx.x == 0) {
        copy_by_engine(job);
      }
      step_ += job.steps;
      pipeline_.jobs.release(number);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

 private:
  using Q = Pipeline::Q;
  using Tile = Pipeline::Tile;
  using Job = Pipeline::Job;
  static constexpr int kRows = Pipeline::kRows;
  static constexpr int kKeys = Pipeline::kKeys;

  void plan(u32 number) {
    Job& job = pipeline_.jobs.await_blank(number);
    const u32 tiles = args_.order.owners * args_.order.tiles;
    if (number > 0 && resumed_ == 0) index_ = pipeline_.jobs.draw(args_.finished, tiles);
    Tile tile(args_, min(index_, tiles - 1));
    await_inputs();
    tile.read_lengths();
    const bool exists = index_ < tiles && tile.take_share();
    const Job planned = exists ? next_job_of(tile) : Job{};
    if (lane() == 0) job = planned;
    pipeline_.jobs.publish(number);
    if (exists && lane() == 0) load_queries(tile, number);
    __syncwarp();
  }

  Job next_job_of(const Tile& tile) {
    const int begin = resumed_ > 0 ? resumed_ : tile.begin;
    const int end = tile.state_end(begin);
    const int steps = max(ceil_div(end - begin, kKeys), 1);
    resumed_ = end < tile.end ? end : 0;
    const auto near = [&](Index key) { return int(min(max(key, Index{-kRows}), tile.length)); };
    return {index_,
            tile.batch,
            tile.kv_head,
            begin,
            steps,
            is_mapped(tile, begin, begin + steps * kKeys),
            tile.state_at(begin) == Tile::kOutput,
            tile.rows,
            int(tile.queries - tile.query(0)),
            near(tile.position(0) - args_.left),
            near(tile.position(0) + args_.right + 1),
            int(tile.length),
            tile.template row_of<Q>(args_.out, 0),
            tile.template row_of<float>(args_.lse, 0)};
  }

  /// As words of 16 bits, whatever they are.
  void load_queries(const Tile& tile, u32 number) {
    PhaseBarrier& filled = pipeline_.queries.filled(number);
    char* target = memory_ + pipeline_.queries.offset(number);
    pipeline_.queries.await_room(number);
    filled.arrive_expecting(Pipeline::Queries::kSlotBytes);
#pragma unroll
    for (int d = 0; d < Pipeline::kDepth * sizeof(Q) / 2; d += 64) {
      load_box(target + offset_in_panels<kRows>(0, d / 8), maps_.q, filled, d, tile.first_head,
               tile.query(0), tile.batch);
    }
  }

  /// Anything may lie before a window, or past a length that the maps do not know of.
  bool is_mapped(const Tile& tile, int begin, int end) const {
    return !Pipeline::kPaged && maps_.maps_cache && begin >= tile.first &&
           (!args_.lengths.data || end <= tile.length);
  }

  template <bool kValues>
  auto& ring() const {
    if constexpr (kValues) {
      return pipeline_.values;
    } else {
      return pipeline_.keys;
    }
  }
  template <bool kValues>
  char* target(u32 step) const {
    return memory_ + (kValues ? Pipeline::kValuesAt : Pipeline::kKeysAt) +
           ring<kValues>().offset(step);
  }

  template <bool kValues>
  void load_tile(const Job& job, int n) const {
    constexpr int kWidth = kValues ? Pipeline::kValueDepth : Pipeline::kDepth;
    PhaseBarrier& filled = ring<kValues>().filled(step_ + n);
    ring<kValues>().await_room(step_ + n);
    filled.arrive_expecting(AttentionTiles::bytes(kKeys, kWidth));
#pragma unroll
    for (int d = 0; d < kWidth; d += 64) {
      load_box(target<kValues>(step_ + n) + offset_in_panels<kKeys>(0, d / 8),
               kValues ? maps_.v : maps_.k, filled, d, job.begin + n * kKeys, job.kv_head,
               job.batch);
    }
    filled.arrive_for(Pipeline::kCopiers - 1);
  }

  template <bool kValues>
  void fetch_tile(const Tile& tile, int n, int base, const Slot& slot) const {
    // Only the first warp has followed the ring this far.
    if (warp() == 0) ring<kValues>().await_room(step_ + n);
    asm volatile("bar.sync 4, 128;" ::: "memory");
    tile.template fetch<kValues, 4>(target<kValues>(step_ + n), base, slot);
    ring<kValues>().filled(step_ + n).arrive_after_copies();
  }

  void copy_by_engine(const Job& job) const {
#pragma unroll 1
    for (int n = 0; n < job.steps; ++n) {
      pipeline_.jobs.pace(n, job.steps);
      load_tile<false>(job, n);
      load_tile<true>(job, n);
    }
  }

  void copy_by_any_means(const Job& job) const {
    const Tile tile = Pipeline::tile_of(args_, job);
#pragma unroll 1
    for (int n = 0; n < job.steps; ++n) {
      const int base = job.begin + n * kKeys;
      if (threadIdx.x == 0) pipeline_.jobs.pace(n, job.steps);
      if (!is_mapped(tile, base, base + kKeys)) {
        const Slot slot = tile.look_up(base);
        fetch_tile<false>(tile, n, base, slot);
        fetch_tile<true>(tile, n, base, slot);
      } else if (threadIdx.x == 0) {
        load_tile<false>(job, n);
        load_tile<true>(job, n);
      }
      __syncwarp();
    }
  }

  const MappedAttentionArguments& maps_;
  const AttentionArguments& args_;
  Pipeline& pipeline_;
  char* memory_;
  u32 step_ = 0;
  // The planner's tile, and where that goes on, or 0.
  u32 index_ = blockIdx.x;
  int resumed_ = 0;
};

}  // namespace stoker::cuda
