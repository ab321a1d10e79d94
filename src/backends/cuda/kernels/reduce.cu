// The reductions. A fold has a `State` for each line, which `take` brings up to date with a batch.
#include "backends/cuda/kernels/team.cuh"

namespace stoker::cuda {

template <class T, class Team>
struct Adding {
  using State = Wide<T>;

  static State identity() { return 0; }
  static State combine(State a, State b) { return a + b; }

  void take(const Team&, Batch, const typename Team::template Held<T>& held) {
    auto sums = held[0].wide();
#pragma unroll
    for (int n = 1; n < Team::kHeld; ++n) sums = itemwise(Sum{})(sums, held[n].wide());
#pragma unroll
    for (int i = Team::kRun - 1; i >= Team::kLines; --i) sums[i / 2] += sums[i];
#pragma unroll
    for (int i = 0; i < Team::kLines; ++i) totals[i].add(sums[i]);
  }

  State state(int line) const { return totals[line].value; }

  void finish(State sum, Index at) const {
    using Result = Choose<kInteger<T>, i64, T>;
    *typed<Result>(args.y, at) =
        narrow<Result>(args.averages ? sum / State(args.teams.length) : sum);
  }

  const ReduceArguments& args;
  Total<State> totals[Team::kLines] = {};
};

/// Elements as scores, of which the highest is sought.
template <class T>
struct Scoring {
  using Score = Choose<kInteger<T> && sizeof(T) < 8 && !kSame<T, u32>, i32, Wide<T>>;

  static Score worst() {
    if constexpr (kInteger<T>)
      return Score(u64{1} << (8 * sizeof(Score) - 1));
    else
      return -infinity();
  }

  /// Its own inverse.
  Score flipped(Score value) const {
    if constexpr (kInteger<T>)
      return value ^ (least ? -1 : 0);
    else
      return value * (least ? -1 : 1);
  }

  /// NaN ranks above every number.
  static bool outranks(Score a, Score b) { return !(a <= b) && b == b; }

  /// The same in any order: one NaN for all, and 0 above -0.
  static Score higher(Score a, Score b) {
    if constexpr (kInteger<T>) {
      return max(a, b);
    } else {
#if __CUDA_ARCH__ >= 800
      if constexpr (sizeof(Score) == 4) {
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        return a;
      }
#endif
      return a != a || b != b ? not_a_number() : fmax(a, b);
    }
  }

  bool least;
};

template <class T, class Team>
struct Extreme {
  using State = typename Scoring<T>::Score;

  static State identity() { return Scoring<T>::worst(); }
  static State combine(State a, State b) { return Scoring<T>::higher(a, b); }

  void take(const Team& team, Batch batch, const typename Team::template Held<T>& held) {
    team.each(batch, [&](int n, int i) {
      best[i % Team::kLines] = combine(best[i % Team::kLines], scoring.flipped(held[n][i]));
    });
  }

  State state(int line) const { return best[line]; }
  void finish(State score, Index at) const {
    *typed<T>(args.y, at) = narrow<T>(scoring.flipped(score));
  }

  const ReduceArguments& args;
  Scoring<T> scoring{args.least};
  Vector<State, Team::kLines> best = filled<Team::kLines>(identity());
};

/// Threads meet with keys: the score's place in its type's order, then the position counted back.
template <class T, class Team>
struct Locating {
  using Score = typename Scoring<T>::Score;
  using Bits = Choose<sizeof(Score) == 8, u64, u32>;
  using State = Choose<sizeof(Score) == 8, unsigned __int128, u64>;

  static State identity() { return 0; }
  static State combine(State a, State b) { return Max{}(a, b); }

  void take(const Team& team, Batch batch, const typename Team::template Held<T>& held) {
    auto places = filled<Team::kLines>(-1);  // Constants, which cost no arithmetic.
    team.each(batch, [&](int n, int i) {
      const int line = i % Team::kLines;
      const Score score = scoring.flipped(held[n][i]);
      const bool wins = Scoring<T>::outranks(score, best[line]);
      best[line] = wins ? score : best[line];
      places[line] = wins ? team.place(n, i) - team.place(0) : places[line];
    });
#pragma unroll
    for (int line = 0; line < Team::kLines; ++line) {
      if (places[line] >= 0) positions[line] = u32(batch.first) + team.place(0) + places[line];
    }
  }

  State state(int line) const {
    constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
    const Bits bits = bit_cast<Bits>(best[line]);
    Bits order = kInteger<T> ? bits ^ kSign : bits >= kSign ? -bits : bits | kSign;
    if (best[line] != best[line]) order = ~Bits{0};
    return State{order} << 32 | ~positions[line];
  }

  void finish(State key, Index at) const { *typed<Index>(args.y, at) = ~u32(key); }

  const ReduceArguments& args;
  Scoring<T> scoring{args.least};
  // If no element outranks these then all tie with them, and position 0 is right.
  Vector<Score, Team::kLines> best = filled<Team::kLines>(Scoring<T>::worst());
  Vector<u32, Team::kLines> positions{};
};

/// Whether this block is the last of its tile's splits to get here. If so, it sees what they wrote.
inline bool is_last_split(unsigned* finished) {
  __threadfence();
  __syncthreads();
  // The counter wraps to 0, ready for the next launch.
  const bool last =
      threadIdx.x == 0 && atomicInc(finished + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
  if (__syncthreads_or(last) == 0) return false;
  __threadfence();
  return true;
}

/// Unless `kFlat`, a line runs over several axes.
template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns,
          template <class, class> class Folding, bool kFlat>
void reduce(const ReduceArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using Fold = Folding<T, Own>;
  using States = typename Own::template PerLine<typename Fold::State>;
  const Own team(args.teams, args.lines.count);
  const Offsets<2> at = locate_line(args.lines, team.line());
  const T* x = typed<T>(args.x, at[0]);
  const auto offset = offsets_along<Own, kAccess, kFlat>(args.along);
  await_inputs();

  Fold fold{args};
  for (Batch batch = team.first();; batch = team.next(batch)) {
    typename Own::template Held<T> held;
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) held[n] = team.gather(x, batch, n, offset);
    fold.take(team, batch, held);
    if (team.is_last(batch)) break;
  }

  const auto combine = itemwise([](auto a, auto b) { return Fold::combine(a, b); });
  States states;
#pragma unroll
  for (int i = 0; i < Own::kLines; ++i) states[i] = fold.state(i);
  states = team.reduce(states, combine);
  if (team.phase() != Phase::whole) {
    if (team.leads()) team.template partial<States>(blockIdx.y) = states;
    if (!is_last_split(args.teams.finished)) return;
    states = filled<Own::kLines>(Fold::identity());
    team.template each_partial<States>(gridDim.y,
                                       [&](States part) { states = combine(states, part); });
    states = team.reduce(states, combine);
  }
  if (!team.leads()) return;
#pragma unroll
  for (int i = 0; i < Own::kLines; ++i) {
    fold.finish(states[i], at[1] + i * args.lines.axes[0].strides[1]);
  }
}

}  // namespace stoker::cuda
