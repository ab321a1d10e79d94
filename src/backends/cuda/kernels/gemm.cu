// The matrix products: a general one for any strides, dtype or format, and one on the tensor cores.
#include "backends/cuda/kernels/groups.cuh"
#include "backends/cuda/kernels/primitives.cuh"
#include "backends/cuda/kernels/tile.cuh"
#include "backends/cuda/kernels/tile_mma.cuh"

namespace stoker::cuda {

/// What products of T are summed in. Integers wrap.
template <class T>
using SumOf = Choose<kInteger<T>, u32, Wide<T>>;

struct NoEpilogue {
  template <class W>
  static W of(const W* sum) {
    return *sum;
  }
};

/// How many rows of each product count.
inline Index live_rows(const GemmArguments& args) {
  if (!args.rows.data) return args.m;
  const Index rows = read_index(args.rows, 0);
  if (rows >= 0 && rows <= args.m) return rows;
  *args.fault = Fault::matmul_rows;
  return 0;
}

/// A tile of one of the products. The offsets are those of its first row and column.
struct Place {
  Place(const GemmArguments& args, Index product, Index first_row, Index first_column)
      : column(first_column),
        rows(args.m - first_row),
        live(live_rows(args) - first_row),
        a(first_row * args.a.row_stride),
        b(column * args.b.column_stride),
        out(first_row * args.out.row_stride) {
    for (int i = 0; i < args.batch_rank; ++i) {
      const GemmArguments::BatchAxis& axis = args.batch[i];
      a += product % axis.extent * axis.a_stride;
      b += product % axis.extent * axis.b_stride;
      out += product % axis.extent * axis.out_stride;
      product /= axis.extent;
    }
  }

  Index column;
  Index rows, live;  ///< From its first on.
  Index a, b, out;
};

template <int kRows, int kColumns, class Body>
void for_each_tile(const GemmArguments& args, Body body) {
  const Index down = ceil_div<Index>(args.m, kRows);
  const Index across = ceil_div<Index>(args.n, kColumns);
  await_inputs();
  for (Index tile = blockIdx.x; tile < args.products * down * across; tile += gridDim.x) {
    body(Place(args, tile / down / across, tile % down * kRows, tile / down % across * kColumns));
  }
}

/// What finishes and writes the sums of four columns, from a tile's `own`.
template <class W, class Out, class Epilogue>
auto results_of(const GemmArguments& args, const Place& place, int own) {
  const Index column = place.column + own;
  Vector<W, 4> bias{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (args.bias.data && column + i < args.n) bias[i] = read_float<W>(args.bias, column + i);
  }
  return [&args, &place, column, bias](int row, const Vector<W, 4>& sums) {
    if (row >= place.rows) return;
    Vector<Out, 4> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kInteger<W>) {
        constexpr int kLeast = kSame<Out, i8> ? -128 : 0;
        values[i] = Out(args.saturate ? min(max(int(sums[i]), kLeast), kLeast + 255) : sums[i]);
      } else {
        const W sum = sums[i] + bias[i];
        values[i] = narrow<Out>(row < place.live ? Epilogue::of(&sum) : W(0));
      }
    }
    Out* line = typed<Out>(args.out.data, place.out + row * args.out.row_stride);
    if (args.out_in_runs) {
      Line<Out, 4, true>{line, args.n}.write(column, values);
    } else {
      Line<Out, 4, false>{line, args.n, args.out.column_stride}.write(column, values);
    }
  };
}

/// A matrix [i, k] with any strides, read by threads that follow its unit stride.
template <class T, int kSize, int kSteps>
class StridedOperand {
 public:
  static constexpr int kWidth = kSize;
  static constexpr int kDepth = kSteps;

  StridedOperand(const T* matrix, Index i_stride, Index k_stride, Index width, Index depth)
      : i_(k_stride == 1 ? threadIdx.x / kDepth : threadIdx.x % kWidth),
        k_(k_stride == 1 ? threadIdx.x % kDepth : threadIdx.x / kWidth),
        i_step_(k_stride == 1 ? kTileThreads / kDepth : 0),
        k_step_(k_stride == 1 ? 0 : kTileThreads / kWidth),
        i_left_(min(max(width, Index{0}), Index{kWidth}) - i_),
        k_left_(depth - k_),
        next_(matrix + i_ * i_stride + k_ * k_stride),
        apart_(i_step_ * i_stride + k_step_ * k_stride),
        advance_(kDepth * k_stride) {}

  void fetch() {
    const int k_left = min(k_left_, Index{kDepth});
#pragma unroll
    for (int j = 0; j < kLoads; ++j) {
      held_[j] = j * i_step_ < i_left_ && j * k_step_ < k_left ? next_[j * apart_] : T{};
    }
    next_ += advance_;
    k_left_ -= kDepth;
  }

  template <class W>
  void stage(Panel<W, kDepth, kWidth>& panel) const {
#pragma unroll
    for (int j = 0; j < kLoads; ++j) panel[k_ + j * k_step_][i_ + j * i_step_] = widen(held_[j]);
  }

 private:
  static constexpr int kLoads = kWidth * kDepth / kTileThreads;

  int i_, k_, i_step_, k_step_, i_left_;
  Index k_left_;
  const T* next_;
  Index apart_, advance_;
  T held_[kLoads];
};

template <class T, int kWidth>
struct PlainColumns : StridedOperand<T, kWidth, 16> {
  PlainColumns(const GemmArguments& args, const Place& place)
      : StridedOperand<T, kWidth, 16>(typed<T>(args.b.data, place.b), args.b.column_stride,
                                      args.b.row_stride, args.n - place.column, args.k) {}
};

template <class Source>
struct QuantColumns {
  static constexpr int kWidth = 64;
  static constexpr int kDepth = 32;

  QuantColumns(const GemmArguments& args, const Place& place)
      : source(args.quantised), row(min(place.column + threadIdx.x / 4, args.n - 1)) {}

  void fetch() { group = source.load(row, next++); }

  void stage(Panel<float, kDepth, kWidth>& panel) const {
    const int part = threadIdx.x % 4;
    const Vector<float, 8> weights = Source::decode(group, part);
#pragma unroll
    for (int i = 0; i < 8; ++i) panel[8 * part + i][threadIdx.x / 4] = weights[i];
  }

  Source source;
  Index row;
  Index next = 0;
  Group group;
};

template <class A, int kRows, class Columns, class Out, class Epilogue>
void gemm(const GemmArguments& args) {
  for_each_tile<kRows, Columns::kWidth>(args, [&](const Place& place) {
    const StridedOperand<A, kRows, Columns::kDepth> a(typed<A>(args.a.data, place.a),
                                                      args.a.row_stride, args.a.column_stride,
                                                      place.live, args.k);
    multiply_tile<SumOf<A>>(
        a, Columns(args, place), place.live > 0 ? ceil_div<Index>(args.k, Columns::kDepth) : 0,
        [&](int column) { return results_of<SumOf<A>, Out, Epilogue>(args, place, column); });
  });
}

/// A matrix [i, k] of halves, in aligned runs along one axis.
template <int kSize, bool kAlongDepth>
class AlignedOperand : public RunPanel<kSize, kAlongDepth> {
  using Base = RunPanel<kSize, kAlongDepth>;

 public:
  AlignedOperand(const u16* matrix, Index i_stride, Index k_stride, Index width, int depth)
      : width_(min(max(width, Index{0}), Index{kSize})),
        depth_(depth),
        line_stride_(kAlongDepth ? i_stride : k_stride),
        next_(matrix + Base::own_line(0) * line_stride_ + 8 * Base::own_run()) {}

  void fetch(Run* panel) {
    const bool run_is_live = 8 * Base::own_run() < (kAlongDepth ? depth_ : width_);
    const int lines = run_is_live ? (kAlongDepth ? width_ : depth_) : 0;
#pragma unroll
    for (int copy = 0; copy < Base::kCopies; ++copy) {
      Base::start_copy(panel, copy, next_ + copy * Base::kLinesApart * line_stride_,
                       Base::own_line(copy) < lines);
    }
    next_ += kMmaDepth * (kAlongDepth ? 1 : line_stride_);
    depth_ -= kMmaDepth;
  }

 private:
  int width_, depth_;
  Index line_stride_;
  const u16* next_;
};

template <class Half, int kRows, bool kAAlongDepth, int kColumns, bool kBAlongDepth, class Out,
          class Epilogue>
void gemm_mma(const GemmArguments& args) {
  for_each_tile<kRows, kColumns>(args, [&](const Place& place) {
    const AlignedOperand<kRows, kAAlongDepth> a(typed<u16>(args.a.data, place.a), args.a.row_stride,
                                                args.a.column_stride, place.live, args.k);
    const AlignedOperand<kColumns, kBAlongDepth> b(typed<u16>(args.b.data, place.b),
                                                   args.b.column_stride, args.b.row_stride,
                                                   args.n - place.column, args.k);
    multiply_on_tensor_cores<Half>(
        a, b, place.live > 0 ? ceil_div<int>(args.k, kMmaDepth) : 0,
        [&](int column) { return results_of<float, Out, Epilogue>(args, place, column); });
  });
}

/// Finishes sums that cuBLASLt left in `a`, in tiles of 32 rows by 128 columns.
template <class A, class Out, class Epilogue>
void finish_sums(const GemmArguments& args) {
  using W = SumOf<A>;
  for_each_tile<32, 128>(args, [&](const Place& place) {
    Vector<W, 4> sums[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = warp() + 8 * i;
      W* line = typed<W>(args.a.data, place.a + row * args.a.row_stride);
      sums[i] =
          Line<W, 4, true>{line, row < place.rows ? args.n : 0}.read(place.column + 4 * lane());
    }
    const auto write = results_of<W, Out, Epilogue>(args, place, 4 * lane());
#pragma unroll
    for (int i = 0; i < 4; ++i) write(warp() + 8 * i, sums[i]);
  });
}

}  // namespace stoker::cuda
