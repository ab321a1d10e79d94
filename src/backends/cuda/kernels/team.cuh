// A team of threads that sweeps a line. gpu/teams.hpp explains the terms.
#pragma once

#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/sweep_arguments.cuh"

namespace stoker::cuda {

enum Access { kRows, kColumns, kScattered };

template <int kCount, class T>
Vector<T, kCount> filled(T value) {
  Vector<T, kCount> all;
#pragma unroll
  for (int i = 0; i < kCount; ++i) all[i] = value;
  return all;
}

/// `combine`, on each item of two vectors.
template <class Combine>
auto itemwise(Combine combine) {
  return [=]<class T, int kCount>(Vector<T, kCount> a, const Vector<T, kCount>& b) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) a[i] = combine(a[i], b[i]);
    return a;
  };
}

/// A sum that keeps what rounding takes from it, so that it may have any number of terms.
template <class W>
struct Total {
  void add(W term) {
    term += lost;
    const W next = value + term;
    if constexpr (!kInteger<W>) lost = isfinite(next) ? term - (next - value) : 0;
    value = next;
  }

  W value = 0;
  W lost = 0;
};

// Never fused into an addition, which the compiler would do in some specialisations and not others.
inline float product(float a, float b) { return __fmul_rn(a, b); }
inline double product(double a, double b) { return __dmul_rn(a, b); }

/// Elements as they were loaded. As separate halves they would take twice the registers.
template <class T, int kCount>
struct Packed {
  static Packed of(const Vector<T, kCount>& items) { return bit_cast<Packed>(items); }
  Vector<T, kCount> items() const { return bit_cast<Vector<T, kCount>>(words); }

  Wide<T> operator[](int i) const {
    if constexpr (kSame<T, bf16>) {
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000);
    } else {
      return widen(items()[i]);
    }
  }

  Vector<Wide<T>, kCount> wide() const {
    Vector<Wide<T>, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = (*this)[i];
    return values;
  }

  Vector<u32, sizeof(T) * kCount / 4> words;
};

/// The part of a line that a team takes at once.
struct Batch {
  Index first;
  int size;
};

/// `kMembers` may be 0, to take it from the arguments. `kOnlyRuns` is 0 unless a line is one batch,
/// and is then how many runs a thread needs. Neither changes a result.
template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns>
class Team {
 public:
  static constexpr int kRun = sizeof(T) == 8 ? 2 : sizeof(T) == 2 && !kInteger<T> ? 8 : 4;
  static constexpr bool kOneBatch = kOnlyRuns > 0;
  static constexpr int kHeld = kOneBatch ? kOnlyRuns : 4;
  /// Item i of a run belongs to the team's line i % kLines.
  static constexpr int kLines = kAccess == kColumns ? kRun : 1;

  template <class U>
  using PerLine = Vector<U, kLines>;
  template <class U>
  using Held = Vector<Packed<U, kRun>, kHeld>;
  using Widened = Vector<Vector<Wide<T>, kRun>, kHeld>;

  Team(const Teams& teams, Index lines, bool meets = false)
      : teams_(teams),
        tile_(meets ? blockIdx.y : blockIdx.x),
        split_(meets ? blockIdx.x : blockIdx.y),
        across_(kAccess == kColumns || (kAccess == kScattered && teams.across)),
        member_bits_(kMembers > 0 ? __ffs(kMembers) - 1 : teams.member_bits),
        members_(1 << member_bits_),
        slots_(kThreads >> member_bits_),
        member_(across_ ? threadIdx.x * members_ / kThreads : threadIdx.x & (members_ - 1)),
        slot_(across_ ? threadIdx.x & (slots_ - 1) : threadIdx.x % kThreads >> member_bits_),
        line_((Index{tile_} * slots_ + slot_) * kLines),
        live_(kMembers == kThreads || line_ < lines),
        begin_(kOneBatch ? 0 : split_ * teams.span),
        end_(kOneBatch ? teams.length : min(begin_ + teams.span, teams.length)) {}

  /// Teams beyond the last line touch no memory, but keep step with the others.
  Index line() const { return live_ ? line_ : 0; }
  Phase phase() const { return kOneBatch ? Phase::whole : teams_.phase; }
  int split() const { return split_; }
  bool leads() const { return live_ && member_ == 0; }

  Batch first() const { return batch_at(begin_); }
  Batch last() const { return batch_at(begin_ + ((end_ - begin_ - 1) & -Index{stride()})); }
  Batch next(Batch batch) const { return batch_at(batch.first + stride()); }
  Batch previous(Batch batch) const { return batch_at(batch.first - stride()); }
  bool is_first(Batch batch) const { return kOneBatch || batch.first == begin_; }
  bool is_last(Batch batch) const { return kOneBatch || batch.first + stride() >= end_; }

  /// Where in a batch item i of this thread's run n lies.
  int place(int n, int i = 0) const {
    return kAccess == kColumns ? member_ * kHeld + n : (n * members_ + member_) * kRun + i;
  }
  bool has(Batch batch, int n, int i = 0) const {
    return place(n, kAccess == kScattered ? i : 0) < batch.size;
  }

  /// Calls `visit(n, i)` for each item that this thread has of a batch, in order.
  template <class Visit>
  void each(Batch batch, Visit visit) const {
#pragma unroll
    for (int n = 0; n < kHeld; ++n) {
      if (!has(batch, n)) continue;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (has(batch, n, i)) visit(n, i);
      }
    }
  }

  /// Zeros beyond the batch. `offset(first, place)` says where an element of the line lies.
  template <class U, class Offset>
  Packed<U, kRun> gather(const U* line, Batch batch, int n, Offset offset) const {
    Packed<U, kRun> run{};
    if constexpr (kAccess == kScattered) {
      Vector<U, kRun> items{};
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (has(batch, n, i)) items[i] = line[offset(batch.first, place(n, i))];
      }
      run = run.of(items);
    } else if (has(batch, n)) {
      run = *reinterpret_cast<const Packed<U, kRun>*>(line + offset(batch.first, place(n)));
    }
    return run;
  }

  static Index offset_of(Index first, int place, Index step) {
    return kAccess == kRows ? first + place : first * step + place * step;
  }

  template <class U>
  Packed<U, kRun> read(const U* line, Index step, Batch batch, int n) const {
    return gather(line, batch, n,
                  [=](Index first, int place) { return offset_of(first, place, step); });
  }

  template <class U>
  Held<U> read(const U* line, Index step, Batch batch) const {
    Held<U> held;
#pragma unroll
    for (int n = 0; n < kHeld; ++n) held[n] = read(line, step, batch, n);
    return held;
  }

  template <class U, class Offset>
  void scatter(U* line, Batch batch, int n, const Vector<U, kRun>& run, Offset offset) const {
    if constexpr (kAccess == kScattered) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (has(batch, n, i)) line[offset(batch.first, place(n, i))] = run[i];
      }
    } else if (has(batch, n)) {
      *reinterpret_cast<Packed<U, kRun>*>(line + offset(batch.first, place(n))) =
          Packed<U, kRun>::of(run);
    }
  }

  template <class U>
  void write(U* line, Index step, Batch batch, int n, const Vector<U, kRun>& run) const {
    scatter(line, batch, n, run,
            [=](Index first, int place) { return offset_of(first, place, step); });
  }

  /// The team's partial result for one split.
  template <class State>
  State& partial(int split) const {
    return typed<State>(teams_.partials)[(Index{tile_} * teams_.splits + split) * slots_ + slot_];
  }

  /// Calls `visit(partial)` for this thread's share of the splits below `end`.
  template <class State, class Visit>
  void each_partial(int end, Visit visit) const {
#pragma unroll 4
    for (int split = member_; split < end; split += members_) visit(partial<State>(split));
  }

  /// Waits until all of the tile's splits have called it, and then sees what they wrote.
  void meet() const {
    __syncthreads();
    if (threadIdx.x == 0) {
      // Each split counts once as it comes and once as it goes, and then the counter wraps to 0.
      unsigned* counter = teams_.finished + tile_;
      __threadfence();
      atomicInc(counter, 2 * teams_.splits - 1);
      while (*static_cast<volatile unsigned*>(counter) < teams_.splits) __nanosleep(64);
      __threadfence();
      atomicInc(counter, 2 * teams_.splits - 1);
    }
    __syncthreads();
  }

  /// Every thread of the block must call it, and gets its own team's result.
  template <class V, class Combine>
  V reduce(V value, Combine combine) const {
    value = among(in_warp(), value, combine);
    if (warps() == 1) return value;
    const V* by_warp = publish(value);
    value = by_warp[(member_ & (sharers() - 1)) * slots_];
    for (int i = sharers(); i < warps(); i += sharers()) {
      value = combine(value, by_warp[(i + (member_ & (sharers() - 1))) * slots_]);
    }
    return among(sharers(), value, combine);
  }

  template <class V>
  struct Scanned {
    V before;  ///< The sum over the members before this one.
    V total;
  };

  /// Every thread of the block must call it.
  template <class V>
  Scanned<V> scan(V value) const {
    const auto add = itemwise(Sum{});
    Scanned<V> sums{{}, value};
    // Each step doubles a group of members, whose upper half takes on the lower half's total.
#pragma unroll
    for (int half = 1; half < 32; half *= 2) {
      if (half >= in_warp()) break;
      const V other = shuffle_xor(sums.total, half * spacing());
      if ((member_ & half) != 0) sums.before = add(sums.before, other);
      sums.total = add(sums.total, other);
    }
    if (warps() == 1) return sums;
    const V* by_warp = publish(sums.total);
    V earlier{};
    V total{};
    for (int first = 0; first < warps(); first += sharers()) {
      const int i = first + (member_ & (sharers() - 1));
      if (i < member_ >> in_warp_bits()) earlier = add(earlier, by_warp[i * slots_]);
      total = add(total, by_warp[i * slots_]);
    }
    return {add(among(sharers(), earlier, add), sums.before), among(sharers(), total, add)};
  }

 private:
  int stride() const { return members_ * (kHeld * kRun / kLines); }
  Batch batch_at(Index first) const {
    return {first, !live_ ? 0 : int(kOneBatch ? end_ - first : min(end_ - first, Index{stride()}))};
  }

  /// Between the threads of neighbouring members.
  int spacing() const { return across_ ? slots_ : 1; }
  int in_warp() const { return 1 << in_warp_bits(); }
  int in_warp_bits() const {
    return across_ ? max(member_bits_ - (__ffs(kThreads / 32) - 1), 0) : min(member_bits_, 5);
  }
  int warps() const { return members_ >> in_warp_bits(); }

  /// How many members share the reading of the warps' values.
  int sharers() const { return min(in_warp(), warps()); }

  /// Over a group of `count` members in a warp.
  template <class V, class Combine>
  V among(int count, V value, Combine combine) const {
#pragma unroll
    for (int half = 16; half > 0; half /= 2) {
      if (half < count) value = combine(value, shuffle_xor(value, half * spacing()));
    }
    return value;
  }

  /// Gives the values of the team's warps, `slots_` apart.
  template <class V>
  const V* publish(V value) const {
    __shared__ V by_warp[kAccess == kRows ? kThreads / 32 : kThreads];
    __syncthreads();
    if ((member_ & (in_warp() - 1)) == 0)
      by_warp[(member_ >> in_warp_bits()) * slots_ + slot_] = value;
    __syncthreads();
    return by_warp + slot_;
  }

  const Teams& teams_;
  unsigned tile_;
  unsigned split_;
  bool across_;
  int member_bits_;
  int members_;
  int slots_;  ///< The teams in a block.
  int member_;
  int slot_;
  Index line_;
  bool live_;
  Index begin_;
  Index end_;
};

/// A call, where each of a batch's elements needs its own divisions.
__noinline__ inline Index offset_along(const Walk<1>& along, Index position) {
  return locate(along, position)[0];
}

/// The `offset` of `Team::gather`, for a line that runs over several axes unless `kFlat`.
template <class Own, int kAccess, bool kFlat>
auto offsets_along(const Walk<1>& walk) {
  return [along = &walk](Index first, int place) {
    if (kFlat) return Own::offset_of(first, place, along->axes[0].strides[0]);
    return kAccess == kScattered ? offset_along(*along, first + place)
                                 : locate(*along, first + place)[0];
  };
}

/// Most walks have one axis, which takes no loop.
template <int kOperands>
Offsets<kOperands> locate_line(const Walk<kOperands>& walk, Index step) {
  if (walk.rank > 1) return locate(walk, step);
  Offsets<kOperands> offsets;
#pragma unroll
  for (int i = 0; i < kOperands; ++i) offsets.of[i] = step * walk.axes[0].strides[i];
  return offsets;
}

}  // namespace stoker::cuda
