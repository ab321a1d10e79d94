// Row-wise kernels. A block takes a row.
#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

/// A thread's share of a row: its first kHeld runs stay in registers between passes, and any
/// others are read again.
template <class T, int kHeld>
struct Share {
  static constexpr int kCount = 16 / sizeof(T);
  using Run = Vector<Wide<T>, kCount>;

  static Index first_of(Index run) { return (run * blockDim.x + threadIdx.x) * kCount; }

  template <class Read>
  void hold(Read read) {
#pragma unroll
    for (int run = 0; run < kHeld; ++run) held[run] = read(first_of(run));
  }

  /// Calls `visit(first, values)` for each run.
  template <class Read, class Visit>
  void pass(Read read, Visit visit) const {
#pragma unroll
    for (int run = 0; run < kHeld; ++run) {
      if (first_of(run) < width) visit(first_of(run), held[run]);
    }
    for (Index run = kHeld; first_of(run) < width; ++run) visit(first_of(run), read(first_of(run)));
  }

  /// Combines `term(x)` over the whole row.
  template <class Read, class Term, class Combine>
  Wide<T> reduce(Read read, Term term, Wide<T> identity, Combine combine) const {
    Wide<T> total = identity;
    pass(read, [&](Index first, const Run& x) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (first + i < width) total = combine(total, term(x[i]));
      }
    });
    return block_reduce(total, identity, combine);
  }

  Index width;
  Run held[kHeld];
};

template <class T, class Weight, int kHeld, bool kAligned, bool kResidual, bool kCentred>
void norm(const NormArguments& args) {
  using W = Wide<T>;
  using Own = Share<T, kHeld>;
  using Run = typename Own::Run;
  using Row = Line<T, Own::kCount, kAligned>;
  const Line<Weight, Own::kCount, kAligned> weights{typed<Weight>(args.weight), args.width};
  if (args.weight && Own::first_of(0) < args.width) prefetch(weights.data + Own::first_of(0));

  for (Index row = blockIdx.x; row < args.rows.count; row += gridDim.x) {
    const Offsets<4> at = locate(args.rows, row);
    const Row y{typed<T>(args.y, at[0]), args.width};
    const Row x{typed<T>(args.x, at[1]), args.width};
    const Row sum{typed<T>(args.sum, at[2]), args.width};
    const Row residual{typed<T>(args.residual, at[3]), args.width};
    await_inputs();

    const auto read = [&](Index first) { return widen((kResidual ? sum : x).read(first)); };
    Own own{args.width};
    if constexpr (kResidual) {
      const auto add = [&](Index first) {
        Run values = widen(x.read(first));
        const Run addend = widen(residual.read(first));
#pragma unroll
        for (int i = 0; i < Own::kCount; ++i) values[i] += addend[i];
        return widen(narrow<T>(values));
      };
      own.hold(add);
      own.pass(add, [&](Index first, const Run& values) { sum.write(first, narrow<T>(values)); });
    } else {
      own.hold(read);
    }

    // Measuring from the first element keeps the mean's digits when it dwarfs the spread.
    const W pivot = kCentred ? widen(x.data[0]) : 0;
    W mean = 0;
    if constexpr (kCentred) {
      mean = own.reduce(read, [&](W v) { return v - pivot; }, 0, Sum{}) / args.width;
    }
    const auto centred = [&](W v) { return kCentred ? v - pivot - mean : v; };
    const W squares = own.reduce(read, [&](W v) { return centred(v) * centred(v); }, 0, Sum{});
    const W factor = rsqrt(squares / args.width + W(args.eps));

    own.pass(read, [&](Index first, Run values) {
      Vector<Weight, Own::kCount> weight{};
      if (args.weight) weight = weights.read(first);
#pragma unroll
      for (int i = 0; i < Own::kCount; ++i) {
        values[i] = centred(values[i]) * factor * (args.weight ? widen(weight[i]) : 1);
        if (kCentred && args.bias.data && first + i < args.width) {
          values[i] += read_float<W>(args.bias, first + i);
        }
      }
      y.write(first, narrow<T>(values));
    });
  }
}

template <class T, int kHeld, bool kAligned>
void softmax(const SoftmaxArguments& args) {
  using W = Wide<T>;
  using Own = Share<T, kHeld>;
  using Row = Line<T, Own::kCount, kAligned>;
  for (Index line = blockIdx.x; line < args.lines.count; line += gridDim.x) {
    const Offsets<2> at = locate(args.lines, line);
    const Row y{typed<T>(args.y, at[0]), args.width, args.y_step};
    const Row x{typed<T>(args.x, at[1]), args.width, args.x_step};
    await_inputs();

    const auto read = [&](Index first) { return widen(x.read(first)); };
    Own own{args.width};
    own.hold(read);
    const W largest = own.reduce(read, [](W v) { return v; }, -infinity(), Max{});
    const W factor = 1 / own.reduce(read, [&](W v) { return exp(v - largest); }, 0, Sum{});
    own.pass(read, [&](Index first, typename Own::Run values) {
#pragma unroll
      for (int i = 0; i < Own::kCount; ++i) values[i] = exp(values[i] - largest) * factor;
      y.write(first, narrow<T>(values));
    });
  }
}

}  // namespace stoker::cuda
