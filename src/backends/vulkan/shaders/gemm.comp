// The general matrix product: any strides, any float or FORMAT, and no operand is rounded. Each
// output is one chain of multiply-adds along K, so its bits depend on nothing else in the call.
// BIAS_ROW is optional.
#ifdef FORMAT
#include "groups.glsl"
const int DEPTH = 32;
#else
#include "common.glsl"
const int DEPTH = 16;
#endif

const int TILE = 64;
const int A_PANEL = 0, B_PANEL = 1;

// Rows are padded, so that a column's elements fall in different banks.
shared Real panels[2][DEPTH][TILE + 4];

// Fills panel[k][i] from the matrix [i, k], with threads that follow its unit stride.
void fill(int panel, Operand matrix, Index i_stride, Index k_stride, Index i_left, Index k_left) {
  for (int e = THREAD; e < TILE * DEPTH; e += THREADS) {
    const int i = k_stride == 1 ? e / DEPTH : e % TILE;
    const int k = k_stride == 1 ? e % DEPTH : e / TILE;
    Real value = 0;
    if (i < i_left && k < k_left) value = load(matrix, i * i_stride + k * k_stride);
    panels[panel][k][i] = value;
  }
}

void fill_columns(Index offset, Index n, Index k) {
#ifdef FORMAT
  const int column = THREAD / 4;
  const Group group = load_group(min(n + column, args.n - 1), int(k >> 5));
  [[unroll]] for (int i = 0; i < 2; ++i) {
    const int word = THREAD % 4 * 2 + i;
    const vec4 weights = decode(group, word);
    [[unroll]] for (int e = 0; e < 4; ++e) panels[B_PANEL][4 * word + e][column] = weights[e];
  }
#else
  fill(B_PANEL, advanced(WEIGHTS, offset + k * args.b_strides[0] + n * args.b_strides[1]),
       args.b_strides[1], args.b_strides[0], args.n - n, args.k - k);
#endif
}

Real4 four(int panel, int k, int i) {
  return Real4(panels[panel][k][i], panels[panel][k][i + 1], panels[panel][k][i + 2],
               panels[panel][k][i + 3]);
}

void main() {
#ifdef FORMAT
  load_book();
#endif
  const uint m_tiles = uint((args.m + TILE - 1) >> 6);
  const uint n_tiles = uint((args.n + TILE - 1) >> 6);
  const Index m = Index(WORKGROUP % m_tiles) * TILE;
  const Index n = Index(WORKGROUP / m_tiles % n_tiles) * TILE;

  // Each batch axis is its extent, then for x, the weights and y how often a slice repeats and
  // how far apart slices lie.
  Index offsets[3] = {0l, 0l, 0l};
#if BATCH_RANK > 0
  uint rest = WORKGROUP / m_tiles / n_tiles;
  [[unroll]] for (int axis = 0; axis < BATCH_RANK; ++axis) {
    const uint extent = uint(args.batch[7 * axis]);
    [[unroll]] for (int i = 0; i < 3; ++i) {
      offsets[i] += rest % extent / uint(args.batch[7 * axis + 1 + 2 * i]) * args.batch[7 * axis + 2 + 2 * i];
    }
    rest /= extent;
  }
#endif

  const int own_m = THREAD / 16 * 4;
  const int own_n = THREAD % 16 * 4;
  precise Real4 sums[4] = {Real4(0), Real4(0), Real4(0), Real4(0)};
  for (Index k = 0; k < args.k; k += DEPTH) {
    fill(A_PANEL, advanced(X, offsets[0] + m * args.a_strides[0] + k * args.a_strides[1]),
         args.a_strides[0], args.a_strides[1], args.m - m, args.k - k);
    fill_columns(offsets[1], n, k);
    barrier();
    [[unroll]] for (int d = 0; d < DEPTH; ++d) {
      const Real4 a = four(A_PANEL, d, own_m);
      const Real4 b = four(B_PANEL, d, own_n);
      [[unroll]] for (int i = 0; i < 4; ++i) sums[i] = fma(Real4(a[i]), b, sums[i]);
    }
    barrier();
  }

  for (int e = 0; e < 16; ++e) {
    const Index row = m + own_m + e / 4;
    const Index column = n + own_n + e % 4;
    if (row >= args.m || column >= args.n) continue;
    Real sum = sums[e / 4][e % 4];
#ifdef BIAS_ROW
    sum += load(BIAS_ROW, column * args.bias_stride);
#endif
    store(Y, offsets[2] + row * args.y_strides[0] + column * args.y_strides[1], sum);
  }
}
