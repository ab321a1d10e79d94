// The 128 x 64 tile of f32 products that the passes of `gpu::ChunkPlan` share; cuda/kernels/ssd.cu
// has their formulas. Each of 128 threads holds 8 x 8 sums, and operands pass through shared memory
// in slabs that are 16 deep.
//
// The left matrix is [depth, 128] and the right [depth, 64], unless LEFT_TURNED or RIGHT_TURNED says
// the reverse. The rows of the one that SCALED names are multiplied by `scales`.
#include "scan.glsl"

const int ROWS = 128, COLUMNS = 64, DEPTH = 16;
const int LEFT = 0, RIGHT = 1;

// Aligned runs of four, with zeros outside.
struct Matrix {
  Operand first;
  Index stride;
  int rows;
  int columns;
};

// The padding halves the bank conflicts of a turned matrix.
shared vec4 left[DEPTH][ROWS / 4 + 1];
shared vec4 right[DEPTH][COLUMNS / 4 + 1];
shared float scales[ROWS];  // By place if the matrix is turned.

// Each side's next slab waits here as bits, since widening them would wait for the loads.
uvec4 next[2][4];
vec4 sums[8][2];

// Where the rows are steps they are dealt out, so that a thread's row i lies in slab i and the
// triangle of earlier steps is the same work for all threads.
int step_at(int place) { return ((place >> 6) * 4 + (place & 3)) * DEPTH + (place >> 2 & 15); }
int row_of(int i) { return i / 4 * 64 + (LOCAL >> 3) * 4 + i % 4; }
int column_of(int j) { return j * 32 + (LOCAL & 7) * 4; }
int chunk_count() { return (args.steps - 1) / ROWS + 1; }

bool is_turned(int side) { return side == LEFT ? LEFT_TURNED : RIGHT_TURNED; }
int width_of(int side) { return side == LEFT ? ROWS : COLUMNS; }

// The depth and the place at which a thread's run i of a slab begins.
ivec2 run_at(int side, int i) {
  const uint item = i * THREADS + LOCAL;
  const uint runs = width_of(side) / 4;
  return is_turned(side) ? ivec2(item % 4 * 4, item / 4) : ivec2(item / runs, item % runs * 4);
}

void fetch(int side, Matrix matrix, int first) {
  [[unroll]] for (int i = 0; i < width_of(side) / 32; ++i) {
    ivec2 at = run_at(side, i) + ivec2(first, 0);
    if (is_turned(side)) at = ivec2(side == LEFT ? step_at(at.y) : at.y, at.x);
    next[side][i] = uvec4(0);
    if (at.x >= matrix.rows || at.y >= matrix.columns) continue;
    const Address address = address_of(matrix.first, at.x * matrix.stride + at.y);
    next[side][i] = matrix.first.type == F32 ? Bits128(address).value : uvec4(Bits64(address).value, 0, 0);
  }
}

void stage(int side, int type, int first) {
  [[unroll]] for (int i = 0; i < width_of(side) / 32; ++i) {
    const ivec2 at = run_at(side, i);
    const uvec4 bits = next[side][i];
    vec4 run = type == F32 ? uintBitsToFloat(bits) : vec4(widen_halves(bits.x, type), widen_halves(bits.y, type));
    if (side == SCALED) run *= scales[is_turned(side) ? at.y : first + at.x];
    if (is_turned(side)) {
      [[unroll]] for (int e = 0; e < 4; ++e) {
        if (side == LEFT) left[at.x + e][at.y >> 2][at.y & 3] = run[e];
        if (side == RIGHT) right[at.x + e][at.y >> 2][at.y & 3] = run[e];
      }
    } else {
      if (side == LEFT) left[at.x][at.y >> 2] = run;
      if (side == RIGHT) right[at.x][at.y >> 2] = run;
    }
  }
}

void clear_sums() {
  [[unroll]] for (int i = 0; i < 8; ++i) sums[i][0] = sums[i][1] = vec4(0);
}

// Adds the product of the two slabs. Given the number of a slab of steps, it leaves out the steps
// after each row's own. Weighing them by 0 would let a later NaN into earlier results.
void multiply(int diagonal) {
  [[dont_unroll]] for (int outer = 0; outer < DEPTH; outer += 2) {
    [[unroll]] for (int inner = 0; inner < 2; ++inner) {
      const int k = outer + inner;
      const vec4 a[2] = {left[k][LOCAL >> 3], left[k][16 + (LOCAL >> 3)]};
      const vec4 b[2] = {right[k][LOCAL & 7], right[k][8 + (LOCAL & 7)]};
      [[unroll]] for (int i = 0; i < 8; ++i) {
        if (i > diagonal || (i == diagonal && k <= LOCAL >> 3)) {
          sums[i][0] = fma(vec4(a[i / 4][i % 4]), b[0], sums[i][0]);
          sums[i][1] = fma(vec4(a[i / 4][i % 4]), b[1], sums[i][1]);
        }
      }
    }
  }
}

void accumulate(Matrix a, Matrix b, int depth) {
  fetch(LEFT, a, 0);
  fetch(RIGHT, b, 0);
  for (int first = 0; first < depth; first += DEPTH) {
    barrier();
    stage(LEFT, a.first.type, first);
    stage(RIGHT, b.first.type, first);
    barrier();
    fetch(LEFT, a, first + DEPTH);
    fetch(RIGHT, b, first + DEPTH);
    multiply(-1);
  }
}

#ifdef X
// Some channels of one head, over one chunk.
struct Piece {
  uint batch, head, group, chunk;
  int first, steps, channel, channels;
  Index index;
  Operand states;
  Matrix x;
};

// Heads vary first, since they share b and c, and lie side by side in x.
Piece piece_at(uint tile) {
  const uint across = ceil_div(args.channels, COLUMNS);
  Piece p;
  p.channel = int(tile % across) * COLUMNS;
  p.head = tile / across % HEADS;
  p.chunk = tile / across / HEADS % chunk_count();
  p.batch = tile / across / HEADS / chunk_count();
  p.group = p.head / (HEADS / GROUPS);
  p.first = int(p.chunk) * ROWS;
  p.steps = min(args.steps - p.first, ROWS);
  p.channels = min(args.channels - p.channel, COLUMNS);
  p.index = (Index(p.batch) * HEADS + p.head) * chunk_count() + p.chunk;
  p.states = advanced(STATES, p.index * args.states * args.channels + p.channel);
  p.x = Matrix(advanced(X, BY_STEP(args.strides_X, p.batch, p.first, p.head) + p.channel),
               args.strides_X[1], p.steps, p.channels);
  return p;
}

// dt and the decay. Steps past the end change nothing.
vec2 step_of(Piece p, int t) {
  if (t >= p.steps) return vec2(0, 1);
  const float delta = load(DT, p.batch * args.strides_DT[0] + (p.first + t) * args.strides_DT[1] + p.head);
  return vec2(delta, op_exp(delta * load(A, p.head)));
}
#endif
