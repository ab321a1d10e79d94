// topk and sample. A block of 512 threads takes a line.
#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

constexpr int kThreads = 512;

/// A line whose elements each have a distinct key: the larger, the earlier it ranks.
template <class T>
class Ranking {
 public:
  using Key = Choose<sizeof(T) == 8, unsigned __int128, u64>;

  Ranking(const T* x, Index width, Index step)
      : x_(x), width_(width), step_(step), index_bits_(64 - __clzll(width - 1)) {}

  T at(Index i) const { return x_[i * step_]; }
  Key key(T value, Index i) const { return Key{order(value)} << index_bits_ | (width_ - 1 - i); }
  Index index(Key key) const { return width_ - 1 - Index(key & ((Key{1} << index_bits_) - 1)); }

  /// Calls `visit(value, key)` for this thread's share.
  template <class Visit>
  void each(Visit visit) const {
    constexpr int kInFlight = 16;
    for (Index first = threadIdx.x; first < width_; first += kInFlight * kThreads) {
      T values[kInFlight];
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) values[n] = at(min(first + n * kThreads, width_ - 1));
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        const Index i = first + n * kThreads;
        if (i < width_) visit(values[n], key(values[n], i));
      }
    }
  }

  Index best() const {
    Key largest = 0;
    each([&](T, Key key) { largest = Max{}(largest, key); });
    return index(block_reduce(largest, Key{0}, Max{}));
  }

  /// Among the keys from `floor` up: the bound that keeps the fewest whose masses reach `goal`.
  /// It is found three bits at a time. Each thread has its own tallies, so no order is left to
  /// chance.
  template <class Mass, class Weigh>
  Key cutoff(Key floor, Mass goal, Weigh weigh) const {
    Key prefix = 0;
    for (int shift = (8 * sizeof(T) + index_bits_ - 1) / 3 * 3; shift >= 0; shift -= 3) {
      const Tally<Mass>* bins = tally<Mass>(floor, prefix, shift, weigh);
      int digit = 8;
      for (int next = 7; next >= 0; --next) {
        if (bins[next].count == 0) continue;
        if (digit < 8) goal -= bins[digit].mass;
        digit = next;
        if (bins[digit].mass >= goal) break;
      }
      prefix |= Key(digit) << shift;
      if (bins[digit].count == 1) break;
    }
    return Max{}(prefix, floor);
  }

  Key cutoff_for_count(Index count) const {
    return count >= width_ ? 0 : cutoff(Key{0}, u32(count), [](T) { return 1U; });
  }

 private:
  template <class Mass>
  struct Tally {
    Tally operator+(Tally other) const { return {mass + other.mass, count + other.count}; }

    Mass mass;
    u32 count;
  };

  /// Unsigned integers in the values' order, with NaN on top and both zeros alike.
  static u64 order(T value) {
    constexpr u64 kSign = u64{1} << (8 * sizeof(T) - 1);
    constexpr u64 kAll = kSign | (kSign - 1);
    if constexpr (kInteger<T>) {
      return (u64(value) ^ (T(-1) < 0 ? kSign : 0)) & kAll;
    } else {
      const u64 bits =
          bit_cast<Choose<sizeof(T) == 8, u64, Choose<sizeof(T) == 4, u32, u16>>>(value);
      if (widen(value) != widen(value)) return kAll;
      return bits > kSign ? ~bits & kAll : bits | kSign;
    }
  }

  static void* tally_memory() {
    __shared__ u64 memory[8][kThreads + 1];
    return memory;
  }

  /// By the digit at `shift`, for the keys that agree with `prefix` above it.
  template <class Mass, class Weigh>
  const Tally<Mass>* tally(Key floor, Key prefix, int shift, Weigh weigh) const {
    auto* own = static_cast<Tally<Mass>(*)[kThreads]>(tally_memory());
    Tally<Mass>* bins = own[8];
    __syncthreads();
    for (int digit = 0; digit < 8; ++digit) own[digit][threadIdx.x] = {};
    each([&](T value, Key key) {
      const Key digit = (key ^ prefix) >> shift;
      if (digit >= 8 || key < floor) return;
      Tally<Mass>& bin = own[int(digit)][threadIdx.x];
      bin = bin + Tally<Mass>{weigh(value), 1};
    });
    __syncthreads();
    if (warp() < 8) {
      Tally<Mass> sum{};
      for (int i = lane(); i < kThreads; i += 32) sum = sum + own[warp()][i];
      sum = warp_reduce(sum, Sum{});
      if (lane() == 0) bins[warp()] = sum;
    }
    __syncthreads();
    return bins;
  }

  const T* x_;
  Index width_;
  Index step_;
  int index_bits_;
};

/// A bitonic network whose comparisons all run one way, so that missing keys count as the least.
template <class Key>
void sort_descending(Key* keys, Index count) {
  for (Index size = 2; size / 2 < count; size *= 2) {
    for (Index distance = size / 2; distance > 0; distance /= 2) {
      for (Index i = threadIdx.x; i < count; i += kThreads) {
        const Index j = i ^ (distance == size / 2 ? size - 1 : distance);
        if (j < i || j >= count || keys[i] > keys[j]) continue;
        const Key smaller = keys[i];
        keys[i] = keys[j];
        keys[j] = smaller;
      }
      __syncthreads();
    }
  }
}

template <class T>
void topk(const RankArguments& args) {
  using Key = typename Ranking<T>::Key;
  __shared__ u32 found;
  Key* kept = typed<Key>(args.workspace, blockIdx.x * args.k);
  await_inputs();
  for (Index line = blockIdx.x; line < args.lines.count; line += gridDim.x) {
    const Offsets<2> at = locate(args.lines, line);
    const Ranking<T> ranking(typed<T>(args.x, at[0]), args.width, args.x_step);
    const Key cutoff = ranking.cutoff_for_count(args.k);
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    ranking.each([&](T, Key key) {
      if (key >= cutoff) kept[atomicAdd(&found, 1)] = key;
    });
    __syncthreads();
    sort_descending(kept, args.k);
    for (Index i = threadIdx.x; i < args.k; i += kThreads) {
      const Index index = ranking.index(kept[i]);
      args.indices[at[1] + i * args.result_step] = index;
      *typed<T>(args.values, at[1] + i * args.result_step) = ranking.at(index);
    }
  }
}

/// The first index at which the running sum of `mass(i)` exceeds `fraction` of the whole. Each
/// round gives every warp a part of the range, and goes on in one of them.
template <class Mass>
Index invert_cumulative(Index width, float fraction, Mass mass) {
  constexpr int kParts = kThreads / 32;
  __shared__ float parts[kParts];
  Index begin = 0;
  float target = 0;
  for (Index length = width; length > 1;) {
    const Index part_length = ceil_div<Index>(length, kParts);
    const Index end = min((warp() + 1) * part_length, length);
    float sum = 0;
#pragma unroll 8
    for (Index i = warp() * part_length + lane(); i < end; i += 32) sum += mass(begin + i);
    sum = warp_reduce(sum, Sum{});
    __syncthreads();
    if (lane() == 0) parts[warp()] = sum;
    __syncthreads();

    for (int part = 0; length == width && part < kParts; ++part) target += fraction * parts[part];
    int chosen = -1;  // If rounding leaves the target beyond all, the last part with any mass.
    for (int part = 0; part < kParts; ++part) {
      if (parts[part] == 0) continue;
      if (chosen >= 0) target -= parts[chosen];
      chosen = part;
      if (parts[part] > target) break;
    }
    begin += chosen * part_length;
    length = min(part_length, length - chosen * part_length);
  }
  return begin;
}

template <class T>
Index draw(const Ranking<T>& ranking, Index width, float uniform, float temperature, Index top_k,
           float top_p) {
  using Key = typename Ranking<T>::Key;
  const Index best = ranking.best();
  const Wide<T> largest = widen(ranking.at(best));
  if (temperature == 0 || !isfinite(largest)) return best;
  const auto weigh = [&](T logit) {
    return widen(logit) == -infinity() ? 0 : expf(float(widen(logit) - largest) / temperature);
  };

  Key cutoff = top_k > 0 ? ranking.cutoff_for_count(top_k) : 0;
  if (top_p < 1) {
    float total = 0;
    ranking.each([&](T logit, Key key) { total += key >= cutoff ? weigh(logit) : 0; });
    cutoff = ranking.cutoff(cutoff, top_p * block_reduce(total, 0.0F, Sum{}), weigh);
  }
  return invert_cumulative(width, uniform, [&](Index i) {
    const T logit = ranking.at(i);
    return ranking.key(logit, i) >= cutoff ? weigh(logit) : 0;
  });
}

template <class T>
void sample(const SampleArguments& args) {
  await_inputs();
  for (Index row = blockIdx.x; row < args.rows; row += gridDim.x) {
    const double temperature =
        args.temperatures.data ? read_float<double>(args.temperatures, row) : args.temperature;
    const Index top_k = args.top_ks.data ? read_index(args.top_ks, row) : args.top_k;
    const double top_p = args.top_ps.data ? read_float<double>(args.top_ps, row) : args.top_p;
    if (!(temperature >= 0 && top_k >= 0 && top_p > 0 && top_p <= 1)) {
      *args.fault = Fault::sample;
      continue;
    }
    const Ranking<T> ranking(typed<T>(args.logits, row * args.width), args.width, 1);
    const Index token =
        draw(ranking, args.width, read_float<float>(args.uniform, row), temperature, top_k, top_p);
    if (threadIdx.x == 0) args.tokens[row] = token;
  }
}

}  // namespace stoker::cuda
