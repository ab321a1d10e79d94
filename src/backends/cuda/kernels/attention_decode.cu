// Attention of up to 8 rows on the tensor cores. Eight warps share each tile of 64 keys: a warp
// weighs 8 of the keys, and then sums an eighth of the values' columns. A left operand holds the
// rows' first terms above their second ones.
// attention_mma.cu does the same arithmetic, to the bit: change both or neither.
#include "backends/cuda/kernels/attention_operands.cuh"
#include "backends/cuda/kernels/attention_shares.cuh"

namespace stoker::cuda {

/// Head sizes are aligned, and padded with zeros to kDepth and kValueDepth: 64 or 128.
template <class Q, class Half, int kDepth, int kValueDepth, bool kPaged, class Mask>
class DecodeAttention {
 public:
  static constexpr int kRows = AttentionTiles::kDecodeRows;

  /// What the warps hand each other.
  struct Exchange {
    alignas(128) char queries[AttentionTiles::bytes(2 * kRows, 128)];
    Vector<u32, 4> weights[4][32];   ///< A lane's left operand for each 16 keys.
    Vector<float, 4> totals[2][32];  ///< Of a lane's pair of weights in each warp.
    Vector<float, 8> highest[kRows];
    float gains[kRows];
  };

  DecodeAttention(const AttentionArguments& args, Exchange& exchange, char* stages)
      : args_(args), tile_(args), exchange_(exchange), stages_(stages) {}

  void run() {
    const Q* query = tile_.template row_of<Q>(args_.q, warp()) + 4 * lane();
    Vector<Q, 4> run{};
    bool has_share;
    // A model's decode waits for every instruction after `await_inputs`. So the plan is made before
    // it, from a length that may be stale, and is checked while the first copies are on their way.
    guess_lengths();
    do {
      has_share = plan();
      await_inputs();
      if (4 * lane() < args_.depth) run = load<4>(query);
      if (!kPaged && has_share) fetch_first_tiles();
    } while (!confirm_lengths());
    if (!has_share) return;
    if (kPaged) fetch_first_tiles();
    share_query(run);
    __syncthreads();
    softmax_.set_gain(0, exchange_.gains[row()]);

    int base = tile_.begin;
    int stage = 0;
    do {
      const Keys keys{base, tile_.state_end(base)};
      for (; base < keys.end; base += kKeys, stage = stage == kStages - 1 ? 0 : stage + 1) {
        asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
        __syncthreads();
        fetch(stage == 0 ? kStages - 1 : stage - 1, base + (kStages - 1) * kKeys);
        weigh(keys_in(stage), base);
        add_values(values_in(stage));
      }
      end_state(keys);
    } while (base < tile_.end);
    tile_.template merge_states<2, 8>(threadIdx.x, 256);
  }

 private:
  static constexpr int kKeys = AttentionTiles::kDecodeKeys;
  static constexpr int kStages = AttentionTiles::kDecodeStages;
  static constexpr int kTerms = kTermsOf<Q>;
  static constexpr int kRuns = kValueDepth / 64;  ///< Of 8 columns, that a warp sums.
  using Tile = KeyShare<Q, Half, kValueDepth, true, kPaged, kRows, kKeys>;

  static int row() { return lane() / 4; }
  char* keys_in(int stage) const {
    return stages_ + stage * AttentionTiles{kDepth, kValueDepth}.decode_stage_bytes();
  }
  char* values_in(int stage) const { return keys_in(stage) + AttentionTiles::bytes(kKeys, kDepth); }

  /// The load passes L1 by, where it would stay stale.
  void guess_lengths() {
    const Scalars& lengths = args_.lengths;
    const Index word = tile_.batch * lengths.stride * (lengths.type == Type::i64 ? 2 : 1);
    tile_.length = lengths.data ? min(*typed<volatile u32>(lengths.data, word), u32(args_.capacity))
                                : args_.kv_len;
    tile_.queries = args_.queries;
  }

  bool confirm_lengths() {
    const u32 length = tile_.length;
    const u32 queries = tile_.queries;
    tile_.read_lengths();
    if (u32(tile_.length) == length && tile_.queries == queries) return true;
    asm volatile("cp.async.wait_all;" ::: "memory");
    return false;
  }

  bool plan() {
    if (!tile_.take_share()) return false;
    const Slot origin{kPaged ? 0 : tile_.batch, 0};
    k_ = tile_.template cached<Half>(args_.k, origin) + fetched_column();
    v_ = tile_.template cached<Half>(args_.v, origin) + fetched_column();
    // A model's weights have pushed its cache out of L2.
    const int key = tile_.first + threadIdx.x / 2;
    const int column = threadIdx.x % 2 * 64 - fetched_column();
    if (!kPaged && key < tile_.end) {
      prefetch(k_ + key * args_.k.row_stride + (args_.depth > 64 ? column : 0));
      prefetch(v_ + key * args_.v.row_stride + (args_.value_depth > 64 ? column : 0));
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      softmax_.begin_row(half, tile_.window(row()));
      softmax_.bias_row(half, tile_, row());
    }
    return true;
  }

  static int fetched_column() { return threadIdx.x % 8 * 8; }

  template <int kWidth>
  static void fetch_runs(char* target, const Half* origin, const AttentionArguments::Operand& cache,
                         const Slot& slot, int width) {
    const Half* source = origin + (kPaged ? u32(slot.outer) * cache.batch_stride : 0) +
                         u32(slot.row) * cache.row_stride;
#pragma unroll
    for (int d = 0; d < kWidth; d += 64) {
      copy_async(target + offset_in_panels<kKeys>(0, d / 8), source + d,
                 slot.live && fetched_column() + d < width);
    }
  }

  /// Eight threads copy each key.
  void fetch(int stage, int base) const {
    if (base < tile_.end) {
      const int key = threadIdx.x / 8;
      const Slot slots[2] = {tile_.slot_in_share(base + key), tile_.slot_in_share(base + key + 32)};
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const int offset = offset_in_panels<kKeys>(key, threadIdx.x % 8) + 32 * 128 * n;
        fetch_runs<kDepth>(keys_in(stage) + offset, k_, args_.k, slots[n], args_.depth);
        fetch_runs<kValueDepth>(values_in(stage) + offset, v_, args_.v, slots[n],
                                args_.value_depth);
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  void fetch_first_tiles() const {
#pragma unroll
    for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage, tile_.begin + stage * kKeys);
  }

  /// A warp brings a row.
  void share_query(const Vector<Q, 4>& run) {
    Vector<u32, 2> terms[2] = {};
    float factor = 1;
    if constexpr (kTerms == 2) {
      const float own =
          fmaxf(fmaxf(fmaxf(0, fabsf(run[0])), fabsf(run[1])), fmaxf(fabsf(run[2]), fabsf(run[3])));
      factor = leveller(__uint_as_float(__reduce_max_sync(~0U, __float_as_uint(own))));
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const Vector<u32, 2> pair = terms_of<Half>(run[2 * n] * factor, run[2 * n + 1] * factor);
        terms[0][n] = pair[0];
        terms[1][n] = pair[1];
      }
    } else {
      terms[0] = bit_cast<Vector<u32, 2>>(run);
    }
#pragma unroll
    for (int term = 0; term < 2; ++term) {
      const int offset = offset_in_panels<2 * kRows>(term * kRows + warp(), lane() / 2);
      store(typed<u32>(exchange_.queries + offset, lane() % 2 * 2), terms[term]);
    }
    if (lane() == 0) exchange_.gains[warp()] = gain_of(args_, factor);
  }

  void weigh(const char* keys, int base) {
    float c[4] = {};
#pragma unroll
    for (int run = 0; run < kDepth / 8; run += 4) {
      const Vector<u32, 4> b = load_matrices<false>(
          keys + offset_in_panels<kKeys>(8 * warp() + lane() % 8, run % 8 + lane() / 8) +
          offset_in_panels<kKeys>(0, run / 8 * 8));
#pragma unroll
      for (int n = 0; n < 4; n += 2) {
        const Vector<u32, 4> a = load_matrices<false>(
            exchange_.queries +
            offset_in_panels<2 * kRows>(lane() % 16, run % 8 + n + lane() / 16) +
            offset_in_panels<2 * kRows>(0, run / 8 * 8));
        mma<Half>(c, a.items, b[n], b[n + 1]);
      }
    }
    // The softmax's second row goes unused.
    float x[4] = {c[0] + c[2], c[1] + c[3]};
    softmax_.score(args_, x, base + 8 * warp());
    const float own = softmax_.highest(x, 0);
    if (lane() % 4 == 0) exchange_.highest[row()][warp()] = own;
    __syncthreads();
    const Vector<float, 8> all = exchange_.highest[row()];
    softmax_.raise_origin(0, fmaxf(fmaxf(fmaxf(all[0], all[1]), fmaxf(all[2], all[3])),
                                   fmaxf(fmaxf(all[4], all[5]), fmaxf(all[6], all[7]))));
    softmax_.exponentiate(x);
    exchange_.totals[warp() / 4][lane()][warp() % 4] = x[0] + x[1];
    Vector<u32, 2> terms = terms_of<Half>(x[0], x[1]);
    if constexpr (kTerms == 1) terms[1] = 0;
    store(&exchange_.weights[warp() / 2][lane()][warp() % 2 * 2], terms);
    __syncthreads();
  }

  void add_values(const char* values) {
    const float shrink = softmax_.shrink(0);
    float c[kRuns][4] = {};
#pragma unroll
    for (int e = 0; e < 2 * kRuns; ++e) {
      sums_[e] = __fmul_rn(sums_[e], shrink);
      if constexpr (kTerms == 1) c[e / 2][e % 2] = sums_[e];
    }
#pragma unroll
    for (int key = 0; key < kKeys; key += 32) {
      const Vector<u32, 4> a[2] = {exchange_.weights[key / 16][lane()],
                                   exchange_.weights[key / 16 + 1][lane()]};
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const Vector<u32, 4> b = load_matrices<true>(
            values + offset_in_panels<kKeys>(lane(), warp() * kRuns + run) + key * 128);
        mma<Half>(c[run], a[0].items, b[0], b[1]);
        mma<Half>(c[run], a[1].items, b[2], b[3]);
      }
    }
    float fresh = 0;
#pragma unroll
    for (int n = 0; n < 8; ++n) fresh += exchange_.totals[n / 4][lane()][n % 4];
    total_ = fmaf(total_, shrink, fresh);
#pragma unroll
    for (int e = 0; e < 2 * kRuns; ++e) {
      const float first = c[e / 2][e % 2];
      sums_[e] = kTerms == 1 ? first : sums_[e] + (first + c[e / 2][2 + e % 2]);
    }
  }

  void end_state(const Keys& keys) {
    tile_.template write_row<kRuns>(
        {tile_.state_at(keys.begin), row(), 8 * kRuns * warp() + column_of(0)}, keys,
        {softmax_.origin(0), warp_reduce<4>(total_, Sum{})}, [&](int e) { return sums_[e]; });
    softmax_.restart(0);
    total_ = 0;
#pragma unroll
    for (float& sum : sums_) sum = 0;
  }

  const AttentionArguments& args_;
  Tile tile_;
  Exchange& exchange_;
  char* stages_;
  const Half* k_;  ///< The thread's run of the head's first key.
  const Half* v_;
  RunningSoftmax<8, Mask> softmax_ = {};
  float total_ = 0;
  float sums_[2 * kRuns] = {};
};

template <class Q, class Half, int kDepth, int kValueDepth, bool kPaged, class Mask>
void attention_decode(const AttentionArguments& args) {
  using Attention = DecodeAttention<Q, Half, kDepth, kValueDepth, kPaged, Mask>;
  __shared__ typename Attention::Exchange exchange;
  extern __shared__ Vector<char, 16> shared[];
  Attention(args, exchange, shared->items).run();
}

}  // namespace stoker::cuda
