// A tile of a matrix product of halves, on cooperative matrices of ROWS x COLUMNS x DEPTH. It goes
// along the depth in steps of STEP. An operand lies in shared memory as the runs of eight halves
// that it has in global memory: along the depth if LEFT_ALONG or RIGHT_ALONG, else across it.
// The shader defines these functions, which are as in tile.glsl:
void fetch();
void stage();
void begin_columns(int column);
void write_results(int row, vec4 sums);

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

// On an H200, bf16 matrices from an array of words ran at an eighth of f16's speed.
#if BFLOAT
#define Stored bf16vec4
const int IN_A_RUN = 2;
spirv_instruction(id = 124) Stored cast_bits(uvec2 bits);
Stored part_of(uvec4 run, int i) { return cast_bits(i == 0 ? run.xy : run.zw); }
#else
#define Stored uvec4
const int IN_A_RUN = 1;
Stored part_of(uvec4 run, int i) { return run; }
#endif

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

#define Left coopmat<MATRIX_TYPE, gl_ScopeSubgroup, ROWS, DEPTH, gl_MatrixUseA>
#define Right coopmat<MATRIX_TYPE, gl_ScopeSubgroup, DEPTH, COLUMNS, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

// Matrices can only be stored whole, so results pass through shared memory to meet the edges.
void write_matrix(Sums sums, int row) {
  const int RUNS = ROWS * COLUMNS / 4;
  const int own = int(gl_SubgroupID) * RUNS;
  coopMatStore(sums, results, own, COLUMNS / 4, BY_ROWS);
  subgroupBarrier();
  for (int run = int(gl_SubgroupInvocationID); run < RUNS; run += SUBGROUP) {
    write_results(row + run / (COLUMNS / 4), results[own + run]);
  }
  subgroupBarrier();
}

void multiply_tile(int steps) {
  const int own_row = int(gl_SubgroupID) % SUBGROUPS_DOWN * DOWN * ROWS;
  const int own_column = int(gl_SubgroupID) / SUBGROUPS_DOWN * ACROSS * COLUMNS;
  Sums sums[DOWN * ACROSS];
  [[unroll]] for (int i = 0; i < DOWN * ACROSS; ++i) sums[i] = Sums(0.0);
  if (steps > 0) fetch();
  for (int step = 0; step < steps; ++step) {
    stage();
    barrier();
    if (step + 1 < steps) fetch();
    [[unroll]] for (int k = 0; k < STEP; k += DEPTH) {
      Right b[ACROSS];
      [[unroll]] for (int j = 0; j < ACROSS; ++j) {
        coopMatLoad(b[j], panels, matrix_slot(RIGHT, own_column + j * COLUMNS, k), PITCH(RIGHT) * IN_A_RUN,
                    ALONG(RIGHT) ? BY_COLUMNS : BY_ROWS);
      }
      [[unroll]] for (int i = 0; i < DOWN; ++i) {
        Left a;
        coopMatLoad(a, panels, matrix_slot(LEFT, own_row + i * ROWS, k), PITCH(LEFT) * IN_A_RUN,
                    ALONG(LEFT) ? BY_ROWS : BY_COLUMNS);
        [[unroll]] for (int j = 0; j < ACROSS; ++j) {
          sums[j * DOWN + i] = coopMatMulAdd(a, b[j], sums[j * DOWN + i]);
        }
      }
    }
    barrier();
  }
  [[unroll]] for (int j = 0; j < ACROSS; ++j) {
    begin_columns(own_column + j * COLUMNS + int(gl_SubgroupInvocationID) % (COLUMNS / 4) * 4);
    [[unroll]] for (int i = 0; i < DOWN; ++i) write_matrix(sums[j * DOWN + i], own_row + i * ROWS);
  }
}
