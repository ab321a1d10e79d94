// The general matrix product: any strides, any float or format, and no operand is rounded. Each
// output is one chain of multiply-adds along K, so its bits depend on nothing else in the call.
#include "backends/cuda/kernels/groups.cuh"

namespace stoker::cuda {

constexpr int kTile = 64;
constexpr int kDepth = 32;

/// Rows are padded, so that a column's elements fall in different banks.
template <class W>
using Panel = W[kDepth][kTile + 4];

/// Fills `panel[k][i]` from the matrix [i, k], with 256 threads that follow its unit stride.
template <class T, class W>
void fill_panel(Panel<W>& panel, const T* matrix, Index i_stride, Index k_stride, Index i_left,
                Index k_left) {
#pragma unroll
  for (int e = threadIdx.x; e < kTile * kDepth; e += 256) {
    const int i = k_stride == 1 ? e / kDepth : e % kTile;
    const int k = k_stride == 1 ? e % kDepth : e / kTile;
    panel[k][i] = i < i_left && k < k_left ? widen(matrix[i * i_stride + k * k_stride]) : 0;
  }
}

template <class T>
struct FloatColumns {
  template <class W>
  static void fill(Panel<W>& panel, const GemmArguments& args, Index offset, Index n, Index k) {
    const Matrix& b = args.b;
    fill_panel(panel, typed<T>(b.data, offset + n * b.column_stride + k * b.row_stride),
               b.column_stride, b.row_stride, args.n - n, args.k - k);
  }
};

template <class Source>
struct QuantColumns {
  static void fill(Panel<float>& panel, const GemmArguments& args, Index, Index n, Index k) {
    const int column = threadIdx.x / 4;
    const int part = threadIdx.x % 4;
    const Group group = Source(args.quantised).load(min(n + column, args.n - 1), k / kDepth);
    const Vector<float, 8> weights = Source::decode(group, part);
#pragma unroll
    for (int i = 0; i < 8; ++i) panel[8 * part + i][column] = weights[i];
  }
};

template <class A, class Columns, class Out>
void gemm(const GemmArguments& args) {
  using W = Wide<A>;
  alignas(16) __shared__ Panel<W> a_panel;
  alignas(16) __shared__ Panel<W> b_panel;
  const Index m_tiles = ceil_div<Index>(args.m, kTile);
  const Index n_tiles = ceil_div<Index>(args.n, kTile);
  const int own_m = threadIdx.x / 16 * 4;
  const int own_n = threadIdx.x % 16 * 4;
  await_inputs();

  for (Index tile = blockIdx.x; tile < args.products * m_tiles * n_tiles; tile += gridDim.x) {
    const Index m = tile % m_tiles * kTile;
    const Index n = tile / m_tiles % n_tiles * kTile;
    Index a_offset = m * args.a.row_stride;
    Index b_offset = 0;
    Index out_offset = 0;
    Index rest = tile / m_tiles / n_tiles;
    for (int axis = 0; axis < args.batch_rank; ++axis) {
      const GemmArguments::BatchAxis& batch = args.batch[axis];
      a_offset += rest % batch.extent / batch.a_repeats * batch.a_stride;
      b_offset += rest % batch.extent / batch.b_repeats * batch.b_stride;
      out_offset += rest % batch.extent * batch.out_stride;
      rest /= batch.extent;
    }

    W sums[4][4] = {};
    for (Index k = 0; k < args.k; k += kDepth) {
      fill_panel(a_panel, typed<A>(args.a.data, a_offset + k * args.a.column_stride),
                 args.a.row_stride, args.a.column_stride, args.m - m, args.k - k);
      Columns::fill(b_panel, args, b_offset, n, k);
      __syncthreads();
#pragma unroll 8
      for (int d = 0; d < kDepth; ++d) {
        const Vector<W, 4> a = load<4>(&a_panel[d][own_m]);
        const Vector<W, 4> b = load<4>(&b_panel[d][own_n]);
#pragma unroll
        for (int e = 0; e < 16; ++e)
          sums[e / 4][e % 4] = fma(a[e / 4], b[e % 4], sums[e / 4][e % 4]);
      }
      __syncthreads();
    }

#pragma unroll
    for (int e = 0; e < 16; ++e) {
      const Index row = m + own_m + e / 4;
      const Index column = n + own_n + e % 4;
      if (row >= args.m || column >= args.n) continue;
      W sum = sums[e / 4][e % 4];
      if (args.bias.data) sum += read_float<W>(args.bias, column);
      *typed<Out>(args.out.data, out_offset + row * args.out.row_stride +
                                     column * args.out.column_stride) = narrow<Out>(sum);
    }
  }
}

}  // namespace stoker::cuda
