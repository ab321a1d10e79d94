// A tile of a matrix product of halves, on cooperative matrices of ROWS x COLUMNS x DEPTH. It goes
// along the depth in steps of STEP. An operand lies in shared memory as the runs of eight halves
// that it has in global memory: along the depth if LEFT_ALONG or RIGHT_ALONG, else across it.
// With SPLITS, that many workgroups share a tile's depth.
// The shader defines these functions, which are as in tile.glsl:
void fetch();
void stage();
void begin_columns(int column);
void write_results(int row, vec4 sums);

#include "half_matrices.glsl"

#ifndef SPLITS
#define SPLITS 1
#endif

const int LEFT = 0, RIGHT = 1;
const int SUBGROUPS_DOWN = 2;
const int DOWN = TILE_ROWS / SUBGROUPS_DOWN / ROWS;
const int ACROSS = TILE_COLUMNS / (THREADS / SUBGROUP / SUBGROUPS_DOWN) / COLUMNS;

#define WIDTH(side) (side == LEFT ? TILE_ROWS : TILE_COLUMNS)
#define ALONG(side) ((side == LEFT ? LEFT_ALONG : RIGHT_ALONG) == 1)
#define LINES(side) (ALONG(side) ? WIDTH(side) : STEP)
#define RUNS_IN_LINE(side) ((ALONG(side) ? STEP : WIDTH(side)) / 8)
// The padding spreads a matrix's rows over all banks.
#define PITCH(side) (RUNS_IN_LINE(side) + 1)
// A thread brings the same run of LOADS lines.
#define LOADS(side) (WIDTH(side) * STEP / 8 / THREADS)
#define LINES_APART(side) (THREADS / RUNS_IN_LINE(side))
#define OWN_RUN(side) (THREAD % RUNS_IN_LINE(side))
#define OWN_LINE(side) (THREAD / RUNS_IN_LINE(side))

shared Stored panels[(LINES(LEFT) * PITCH(LEFT) + LINES(RIGHT) * PITCH(RIGHT)) * IN_A_RUN];
shared vec4 results[THREADS / SUBGROUP * ROWS * COLUMNS / 4];

int slot_of(int side, int line, int run) {
  return ((side == LEFT ? 0 : LINES(LEFT) * PITCH(LEFT)) + line * PITCH(side) + run) * IN_A_RUN;
}

void put_at(int slot, uvec4 run) {
  [[unroll]] for (int i = 0; i < IN_A_RUN; ++i) panels[slot + i] = part_of(run, i);
}

// Stages what this thread's load `n` brought.
void put(int side, int n, uvec4 run) {
  put_at(slot_of(side, OWN_LINE(side) + n * LINES_APART(side), OWN_RUN(side)), run);
}

int matrix_slot(int side, int i, int k) {
  return ALONG(side) ? slot_of(side, i, k / 8) : slot_of(side, k, i / 8);
}

#define OWN_ROW (int(gl_SubgroupID) % SUBGROUPS_DOWN * DOWN * ROWS)
#define OWN_COLUMN (int(gl_SubgroupID) / SUBGROUPS_DOWN * ACROSS * COLUMNS)
Sums sums[DOWN * ACROSS];

void multiply_staged() {
  [[unroll]] for (int k = 0; k < STEP; k += DEPTH) {
    Right b[ACROSS];
    [[unroll]] for (int j = 0; j < ACROSS; ++j) {
      coopMatLoad(b[j], panels, matrix_slot(RIGHT, OWN_COLUMN + j * COLUMNS, k), PITCH(RIGHT) * IN_A_RUN,
                  ALONG(RIGHT) ? BY_COLUMNS : BY_ROWS);
    }
    [[unroll]] for (int i = 0; i < DOWN; ++i) {
      Left a;
      coopMatLoad(a, panels, matrix_slot(LEFT, OWN_ROW + i * ROWS, k), PITCH(LEFT) * IN_A_RUN,
                  ALONG(LEFT) ? BY_ROWS : BY_COLUMNS);
      [[unroll]] for (int j = 0; j < ACROSS; ++j) {
        sums[j * DOWN + i] = coopMatMulAdd(a, b[j], sums[j * DOWN + i]);
      }
    }
  }
}

// A lane writes runs of four results, which are numbered through its subgroup's matrices.
const int MATRIX_RUNS = ROWS * COLUMNS / 4;
#define FIRST_RUN int(gl_SubgroupInvocationID)

void begin_matrix(int i) {
  if (i % DOWN == 0) begin_columns(OWN_COLUMN + i / DOWN * COLUMNS + FIRST_RUN % (COLUMNS / 4) * 4);
}
void finish_run(int i, int run, vec4 sum) { write_results(OWN_ROW + i % DOWN * ROWS + run / (COLUMNS / 4), sum); }

#if SPLITS > 1
#include "last_to_finish.glsl"
layout(buffer_reference, buffer_reference_align = 16) coherent buffer Partials { vec4 runs[]; };

Partials partials_of(int split, int i) {
  const uint own = (TILE * SPLITS + split) * (THREADS / SUBGROUP) + gl_SubgroupID;
  return Partials(address_of(PARTIALS, (own * (DOWN * ACROSS) + i) * ROWS * COLUMNS));
}

// Each split has left its sums in PARTIALS. The last to finish adds them in a fixed order.
void merge_splits() {
  if (!is_last_to_finish(TILE, SPLITS)) return;
  const int RUNS_EACH = (MATRIX_RUNS + SUBGROUP - 1) / SUBGROUP;
  [[dont_unroll]] for (int first = 0; first < DOWN * ACROSS; first += DOWN) {
    vec4 merged[DOWN * RUNS_EACH];
    EACH(e, DOWN * RUNS_EACH) {
      const int run = (FIRST_RUN + e % RUNS_EACH * SUBGROUP) % MATRIX_RUNS;
      merged[e] = partials_of(0, first + e / RUNS_EACH).runs[run];
      EACH(split, SPLITS - 1) merged[e] += partials_of(split + 1, first + e / RUNS_EACH).runs[run];
    }
    begin_matrix(first);
    EACH(e, DOWN * RUNS_EACH) {
      const int run = FIRST_RUN + e % RUNS_EACH * SUBGROUP;
      if (run < MATRIX_RUNS) finish_run(first + e / RUNS_EACH, run, merged[e]);
    }
  }
}
#endif

// Matrices can only be stored whole, so results pass through shared memory to meet the edges.
void write_matrix(int i) {
  const int own = int(gl_SubgroupID) * MATRIX_RUNS;
  if (SPLITS == 1) begin_matrix(i);
  coopMatStore(sums[i], results, own, COLUMNS / 4, BY_ROWS);
  subgroupBarrier();
  for (int run = FIRST_RUN; run < MATRIX_RUNS; run += SUBGROUP) {
#if SPLITS > 1
    partials_of(SPLIT, i).runs[run] = results[own + run];
#else
    finish_run(i, run, results[own + run]);
#endif
  }
  subgroupBarrier();
}

void multiply_tile(int steps) {
  [[unroll]] for (int i = 0; i < DOWN * ACROSS; ++i) sums[i] = Sums(0.0);
  if (steps > 0) {
    fetch();
    // The last step stands apart, since NVIDIA's driver copies whatever a branch may fetch.
    [[dont_unroll]] for (int step = 1; step < steps; ++step) {
      stage();
      barrier();
      fetch();
      multiply_staged();
      barrier();
    }
    stage();
    barrier();
    multiply_staged();
  }
  CALL_EACH(write_matrix, DOWN * ACROSS);
#if SPLITS > 1
  merge_splits();
#endif
}
