// The matrix product on cooperative matrices of ROWS x COLUMNS x DEPTH. A workgroup makes 128 x 128
// outputs from the HALVES that halves.comp wrote, and from weights that are halves too or are
// decoded to f16 on their way into shared memory. BIAS_ROW is optional.
#ifdef FORMAT
#include "groups.glsl"
#else
#include "common.glsl"
#endif

const int TILE = 128;
const int RUNS = STEP / 8;     // Of 16 bytes, in one row of a step along K.
const int PITCH = RUNS + 1;    // The padding spreads a matrix's rows over all banks.
const int LOADS = TILE * RUNS / THREADS;
const int SUBGROUPS = THREADS / SUBGROUP;
const int SUBGROUPS_DOWN = 2;
const int DOWN = TILE / SUBGROUPS_DOWN / ROWS;
const int ACROSS = TILE / (SUBGROUPS / SUBGROUPS_DOWN) / COLUMNS;

#define Left coopmat<MATRIX_TYPE, gl_ScopeSubgroup, ROWS, DEPTH, gl_MatrixUseA>
#define Right coopmat<MATRIX_TYPE, gl_ScopeSubgroup, DEPTH, COLUMNS, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>

shared uvec4 left[TILE * PITCH];
shared uvec4 right[TILE * PITCH];

int first_row;
int first_column;

// The next step's operands wait in registers while this step is multiplied.
uvec4 next_left[LOADS];

#ifdef FORMAT
const int GROUP_LOADS = max(LOADS / 4, 1);
Group next_right[GROUP_LOADS];

void fetch_weights(int k) {
  [[unroll]] for (int n = 0; n < GROUP_LOADS; ++n) {
    const int item = n * THREADS + THREAD;
    // A group past the end repeats the last one, and meets zeros.
    next_right[n] = load_group(min(first_column + item / (STEP / 32), args.weight_rows - 1),
                               min(k / 32 + item % (STEP / 32), args.groups - 1));
  }
}

void stage_weights() {
  [[unroll]] for (int n = 0; n < GROUP_LOADS; ++n) {
    const int item = n * THREADS + THREAD;
    if (LOADS < 4 && item >= TILE * STEP / 32) break;
    [[unroll]] for (int run = 0; run < 4; ++run) {
      const vec4 low = decode(next_right[n], 2 * run);
      const vec4 high = decode(next_right[n], 2 * run + 1);
      right[item / (STEP / 32) * PITCH + item % (STEP / 32) * 4 + run] = uvec4(
          packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
    }
  }
}
#else
uvec4 next_right[LOADS];

void fetch_weights(int k) {
  [[unroll]] for (int n = 0; n < LOADS; ++n) {
    const int item = n * THREADS + THREAD;
    const Index column = min(first_column + item / RUNS, args.weight_rows - 1);
    const int first = k + item % RUNS * 8;
    next_right[n] = uvec4(0);
    if (first < args.k) next_right[n] = Bits128(address_of(WEIGHTS, column * args.row_stride + first)).value;
  }
}

void stage_weights() {
  [[unroll]] for (int n = 0; n < LOADS; ++n) {
    const int item = n * THREADS + THREAD;
    right[item / RUNS * PITCH + item % RUNS] = next_right[n];
  }
}
#endif

// `k` runs through the terms one after the other, each against the same weights.
void fetch(int k) {
  [[unroll]] for (int n = 0; n < LOADS; ++n) {
    const int item = n * THREADS + THREAD;
    const Index row = first_row + item / RUNS;
    next_left[n] = Bits128(address_of(HALVES, row * (TERMS * args.padded_k) + (k + item % RUNS * 8))).value;
  }
  fetch_weights(TERMS == 2 && k >= args.padded_k ? k - args.padded_k : k);
}

void stage() {
  [[unroll]] for (int n = 0; n < LOADS; ++n) {
    const int item = n * THREADS + THREAD;
    left[item / RUNS * PITCH + item % RUNS] = next_left[n];
  }
  stage_weights();
}

// Matrices can only be stored whole, so results pass through shared memory to meet the edges.
void write_results(Sums sums, int row, int column) {
  const int RESULT_RUNS = ROWS * COLUMNS / 4;
  const int own = int(gl_SubgroupID) * RESULT_RUNS;
  coopMatStore(sums, left, own, COLUMNS / 4, gl_CooperativeMatrixLayoutRowMajor);
  subgroupBarrier();
  for (int run = int(gl_SubgroupInvocationID); run < RESULT_RUNS; run += SUBGROUP) {
    const int m = row + run / (COLUMNS / 4);
    const int n = column + run % (COLUMNS / 4) * 4;
    if (m >= args.m) continue;
    vec4 values = uintBitsToFloat(left[own + run]) * load(SCALES, m);
#ifdef BIAS_ROW
    [[unroll]] for (int i = 0; i < 4; ++i) {
      values[i] += load(BIAS_ROW, min(n + i, args.weight_rows - 1) * args.bias_stride);
    }
#endif
    write_run(advanced(Y, Index(m) * args.weight_rows), n, args.weight_rows, 1, values);
  }
  subgroupBarrier();
}

void main() {
#ifdef FORMAT
  load_book();
#endif
  const uint m_tiles = ceil_div(args.m, TILE);
  first_row = int(WORKGROUP % m_tiles) * TILE;
  first_column = int(WORKGROUP / m_tiles) * TILE;
  const int own_row = int(gl_SubgroupID) % SUBGROUPS_DOWN * DOWN * ROWS;
  const int own_column = int(gl_SubgroupID) / SUBGROUPS_DOWN * ACROSS * COLUMNS;

  Sums sums[DOWN * ACROSS];
  [[unroll]] for (int i = 0; i < DOWN * ACROSS; ++i) sums[i] = Sums(0.0);
  fetch(0);
  for (int k = 0; k < TERMS * args.padded_k; k += STEP) {
    stage();
    barrier();
    if (k + STEP < TERMS * args.padded_k) fetch(k + STEP);
    [[unroll]] for (int run = 0; run < RUNS; run += DEPTH / 8) {
      Right b[ACROSS];
      [[unroll]] for (int j = 0; j < ACROSS; ++j) {
        coopMatLoad(b[j], right, (own_column + j * COLUMNS) * PITCH + run, PITCH,
                    gl_CooperativeMatrixLayoutColumnMajor);
      }
      [[unroll]] for (int i = 0; i < DOWN; ++i) {
        Left a;
        coopMatLoad(a, left, (own_row + i * ROWS) * PITCH + run, PITCH,
                    gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (int j = 0; j < ACROSS; ++j) {
          sums[i * ACROSS + j] = coopMatMulAdd(a, b[j], sums[i * ACROSS + j]);
        }
      }
    }
    barrier();
  }
  [[unroll]] for (int i = 0; i < DOWN * ACROSS; ++i) {
    write_results(sums[i], first_row + own_row + i / ACROSS * ROWS,
                  first_column + own_column + i % ACROSS * COLUMNS);
  }
}
