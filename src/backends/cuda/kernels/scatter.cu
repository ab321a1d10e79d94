// index_add and scatter_add, whose results do not depend on the order that threads run in.
#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/move_arguments.cuh"

namespace stoker::cuda {

/// A thread's line of each operand, as a `gpu::Formation` gives it.
template <class T>
struct ScatterLine {
  explicit ScatterLine(const ScatterArguments& args) {
    const Index row = grid_thread() / args.abreast;
    group = row / args.lanes;
    lane = row - group * args.lanes;
    member = grid_thread() - row * args.abreast;
    const Index line = group * args.abreast + member;
    exists = line < args.lines.count;
    const Offsets<4> at = locate(args.lines, exists ? line : 0);
    out = typed<T>(args.out, at[0]);
    base = typed<T>(args.base, at[1]);
    first_index = at[2];
    src = typed<T>(args.src, at[3]);
  }

  Index group;
  Index member;
  Index lane;
  bool exists;
  T* out;
  const T* base;
  Index first_index;
  const T* src;
};

inline bool accept(const ScatterArguments& args, Index slot) {
  if (args.skips && slot == args.skipped) return false;
  if (slot >= 0 && slot < args.slots) return true;
  *args.fault = args.fault_code;
  return false;
}

/// The sum of one slot, as `gpu::FixedPointPlan` lays it out.
template <class W, bool kShared>
struct FixedPoint {
  static constexpr bool kDouble = kSame<W, f64>;
  static constexpr int kTagBits = kDouble ? 11 : 8;
  /// The exponent of infinity and NaN. With this tag, the sum's high half says which there were.
  static constexpr u32 kSpecial = (1U << kTagBits) - 1;

  static u32 tag_of(W x) {
    if constexpr (kDouble) return max(__double2hiint(x) >> 20 & kSpecial, 1U);
    return max(__float_as_uint(x) >> 23 & kSpecial, 1U);
  }
  static W power_of_two(int exponent) {
    if constexpr (kDouble) return __hiloint2double(exponent + 1023 << 20, 0);
    return __int_as_float(exponent + 127 << 23);
  }
  /// In two steps, since the factor itself may be out of range.
  static W scaled(W x, int exponent) {
    return x * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  }

  u32 tag() const { return *static_cast<volatile u32*>(halves) & kSpecial; }
  /// Brings every addend with at most this tag below 2^bits.
  int scale(u32 tag) const { return bits - (int(tag) - int(kSpecial / 2) + 1); }

  void add_to_word(int word, u64 amount) const {
    if constexpr (kShared) {
      // Shared memory adds 64 bits only by a loop of exchanges.
      const u32 low = amount;
      const bool carry = atomicAdd(halves + 2 * word, low) + low < low;
      atomicAdd(halves + 2 * word + 1, u32(amount >> 32) + carry);
    } else {
      atomicAdd(typed<u64>(halves, word), amount);
    }
  }

  void mark(W x) const { atomicMax(halves, tag_of(x)); }

  void add(W x) const {
    if constexpr (kInteger<W>) {
      add_to_word(0, x);
    } else if (const u32 top = tag(); top != kSpecial) {
      x = scaled(x, scale(top));
#pragma unroll 1
      for (int word = 0; word < words; ++word) {
        const W part = rint(x);
        add_to_word(word, u64(i64(part)) << kTagBits);
        x = (x - part) * power_of_two(bits);
      }
    } else if (tag_of(x) == kSpecial) {
      atomicOr(halves + 1, x > 0 ? 1 : x < 0 ? 2 : 3);
    }
  }

  template <class T>
  T plus(T base) const {
    const i64 first = *typed<i64>(halves);
    if constexpr (kInteger<W>) {
      return T(u64(base) + u64(first));
    } else {
      const u32 top = first & kSpecial;
      if (top == 0) return base;
      W sum = 0;
#pragma unroll 1
      for (int word = words - 1; word > 0; --word) {
        sum = (sum + W(*typed<i64>(halves, word) >> kTagBits)) * power_of_two(-bits);
      }
      sum = scaled(sum + W(first >> kTagBits), -scale(top));
      const u32 kinds = first >> 32;
      if (top == kSpecial)
        sum = kinds == 1 ? infinity() : kinds == 2 ? -infinity() : not_a_number();
      return narrow<T>(widen(base) + sum);
    }
  }

  u32* halves;
  int bits;
  int words;
};

template <class T, class Entry, bool kShared>
void scatter_fixed_point(const ScatterArguments& args) {
  using Sum = FixedPoint<Wide<T>, kShared>;
  // Loads that are in flight together.
  constexpr int kBatch = 4;
  extern __shared__ u64 shared_sums[];
  const ScatterLine<T> line(args);
  const Index group = kShared ? threadIdx.x / u32(args.abreast * args.lanes) : line.group;
  u64* first_sum = (kShared ? shared_sums : typed<u64>(args.sums)) +
                   (group * args.slots * args.abreast + line.member) * args.words;
  const auto sum_of = [&, step = args.abreast * args.words](Index slot) {
    return Sum{typed<u32>(first_sum + slot * step), args.bits, args.words};
  };
  const auto begins = [&](ScatterArguments::Phase phase) {
    if constexpr (kShared) __syncthreads();
    return line.exists && (kShared || args.phase == phase);
  };
  const auto for_each_addend = [&](auto use) {
    const Entry* indices = typed<Entry>(args.indices.data, line.first_index);
    for (Index first = line.lane; first < args.addends; first += kBatch * args.lanes) {
      Entry slots[kBatch];
      T addends[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Index j = min(first + i * args.lanes, args.addends - 1);
        slots[i] = indices[j * args.steps[2]];
        addends[i] = line.src[j * args.steps[3]];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * args.lanes < args.addends && accept(args, slots[i])) {
          use(sum_of(slots[i]), widen(addends[i]));
        }
      }
    }
  };
  await_inputs();

  if (begins(ScatterArguments::clear)) {
    for (int word = 0; word < args.words; ++word) {
      for (Index slot = line.lane; slot < args.slots; slot += args.lanes) {
        *typed<u64>(sum_of(slot).halves, word) = 0;
      }
    }
  }
  if constexpr (!kInteger<T>) {
    if (begins(ScatterArguments::mark)) for_each_addend([](Sum sum, auto x) { sum.mark(x); });
  }
  if (begins(ScatterArguments::add)) for_each_addend([](Sum sum, auto x) { sum.add(x); });
  if (!begins(ScatterArguments::finish)) return;
  for (Index first = line.lane; first < args.slots; first += kBatch * args.lanes) {
    T bases[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      bases[i] = line.base[min(first + i * args.lanes, args.slots - 1) * args.steps[1]];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Index slot = first + i * args.lanes;
      if (slot < args.slots) line.out[slot * args.steps[0]] = sum_of(slot).plus(bases[i]);
    }
  }
}

/// Before the first pass, keys are made from the indices. One that is bad or skipped sorts last.
inline u64 key_at(const ScatterArguments& args, u32 j) {
  if (args.keys) return args.keys[j];
  const Index slot = read_index(args.indices, j * args.steps[2]);
  return u64(accept(args, slot) ? slot : args.slots) << 32 | j;
}

/// Merges each kWays sorted runs into one. A key's place is the number of keys below it in them.
template <int kWays>
void merge_runs(const ScatterArguments& args) {
  const Index j = grid_thread();
  const Index first = j - j % (kWays * args.run_length);
  await_inputs();
  if (j >= args.addends) return;
  const u64 key = key_at(args, j);
  u32 below[kWays]{};
  // The searches go in step, so that their loads are in flight together.
  for (u32 step = args.run_length; step > 0; step /= 2) {
    u64 probes[kWays];
#pragma unroll
    for (int way = 0; way < kWays; ++way) {
      const Index at = first + way * args.run_length + below[way] + step - 1;
      const bool inside = below[way] + step <= args.run_length && at < args.addends;
      probes[way] = key_at(args, inside ? at : j);
    }
#pragma unroll
    for (int way = 0; way < kWays; ++way) below[way] += probes[way] < key ? step : 0;
  }
  Index place = first;
#pragma unroll
  for (int way = 0; way < kWays; ++way) place += below[way];
  args.merged[place] = key;
}

template <int = 0>
void find_starts(const ScatterArguments& args) {
  const Index slot = grid_thread();
  await_inputs();
  if (slot > args.slots) return;
  u32 below = 0;
  for (u32 step = 1U << (31 - __clz(u32(args.addends))); step > 0; step /= 2) {
    if (below + step <= args.addends && args.keys[below + step - 1] >> 32 < slot) below += step;
  }
  args.starts[slot] = below;
}

/// Takes the sorted keys, or with an Entry type looks through all the indices.
template <class T, int kRun, class Entry = void>
void add_sorted(const ScatterArguments& args) {
  const ScatterLine<T> line(args);
  const Index slot = line.lane;
  await_inputs();
  if (!line.exists) return;
  const Vector<T, kRun> base = load<kRun>(line.base + slot * args.steps[1]);
  Vector<float, kRun> sums;
#pragma unroll
  for (int i = 0; i < kRun; ++i) sums[i] = -0.0F;
  const auto add = [&](Index j) {
    const auto addends = widen(load<kRun>(line.src + j * args.steps[3]));
#pragma unroll
    for (int i = 0; i < kRun; ++i) sums[i] += addends[i];
  };
  if constexpr (kSame<Entry, void>) {
    const u32 end = args.starts[slot + 1];
#pragma unroll 4
    for (u32 k = args.starts[slot]; k < end; ++k) add(u32(args.keys[k]));
  } else {
    for (int first = 0; first < args.addends; first += 32) {
      u32 matches = 0;
      bool in_range = true;
#pragma unroll 16
      for (int j = 0; j < min(int(args.addends) - first, 32); ++j) {
        const Index named = *typed<Entry>(args.indices.data, (first + j) * args.steps[2]);
        const bool skipped = args.skips && named == args.skipped;
        in_range &= skipped || u64(named) < u64(args.slots);
        matches |= u32{named == slot && !skipped} << j;
      }
      if (!in_range) *args.fault = args.fault_code;
      for (; matches != 0; matches &= matches - 1) add(first + __ffs(matches) - 1);
    }
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) sums[i] += widen(base[i]);
  store(line.out + slot * args.steps[0], narrow<T>(sums));
}

}  // namespace stoker::cuda
