// Many tokens against a quantised weight, with the very bits of matvec.comp's IN_ORDER. The dot
// products of each group are exact, on cooperative matrices of ROWS x COLUMNS x DEPTH bytes. The plain
// cores scale them and add them up, group after group. STAGE groups lie in shared memory at a time.
// WHOLE_STAGES says that they divide a row.
#include "staged_tokens.glsl"

#define Left coopmat<int8_t, gl_ScopeSubgroup, ROWS, DEPTH, gl_MatrixUseA>
#define Right coopmat<int8_t, gl_ScopeSubgroup, DEPTH, COLUMNS, gl_MatrixUseB>
#define Dots coopmat<int, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>
#define Sums coopmat<float, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

const int SUBGROUPS = THREADS / SUBGROUP;
const int DOWN = TILE_ROWS / SUBGROUPS_DOWN / ROWS;
const int ACROSS = TILE_COLUMNS / (SUBGROUPS / SUBGROUPS_DOWN) / COLUMNS;
const int SLICES = 32 / DEPTH;
#define OWN_ROW int(gl_SubgroupID % SUBGROUPS_DOWN * DOWN * ROWS)
#define OWN_COLUMN int(gl_SubgroupID / SUBGROUPS_DOWN * ACROSS * COLUMNS)

// Unsigned bytes are halved, as the matrices are signed. Their low bit is 0.
const int HALVED = AFFINE ? 1 : 0;

// In runs of 16 bytes. Each part of a weight's group is a whole group, with zeros for the other
// part. The padding spreads a matrix's rows over all banks.
const int TOKEN_PITCH = 2 * STAGE + 1;
const int WEIGHT_PITCH = 2 * PARTS * STAGE + 1;
const int FIRST_WEIGHT = TILE_ROWS * TOKEN_PITCH;
const int RESULT_RUNS = ROWS * COLUMNS / 4;
const int RUNS = max(FIRST_WEIGHT + TILE_COLUMNS * WEIGHT_PITCH, SUBGROUPS * RESULT_RUNS);

// At the end it holds the results. A matrix has to begin at one of its elements.
#if DEPTH >= 16
const int IN_A_RUN = 1;
shared uvec4 bytes[RUNS];
void put(int at, uvec4 run) { bytes[at] = run; }
uvec4 get(int at) { return bytes[at]; }
#else
const int IN_A_RUN = 2;
shared uvec2 bytes[2 * RUNS];
void put(int at, uvec4 run) { bytes[2 * at] = run.xy, bytes[2 * at + 1] = run.zw; }
uvec4 get(int at) { return uvec4(bytes[2 * at], bytes[2 * at + 1]); }
#endif
#define LOAD_SLICE(matrix, at, slice, pitch, order) \
  coopMatLoad(matrix, bytes, (at) * IN_A_RUN + (slice) * DEPTH * IN_A_RUN / 16, (pitch) * IN_A_RUN, order)

// For each group, lines of the weights' scales and then of their offsets.
const int WEIGHT_FACTORS = (AFFINE ? 2 : 1) * PARTS;
const int GROUP_PITCH = (WEIGHT_FACTORS * TILE_COLUMNS + 32 / STAGE) / 4;
shared vec4 weight_factors[STAGE * GROUP_PITCH];
shared vec4 token_factors[STAGE_FACTORS / 4];

const int CODE_LOADS = STAGE_CODES / 16 / THREADS;
const int FACTOR_LOADS = (STAGE_FACTORS / 4 + THREADS - 1) / THREADS;
// A thread brings the same group of several weights.
const int COLUMNS_APART = THREADS / STAGE;
const int WEIGHT_LOADS = (TILE_COLUMNS + COLUMNS_APART - 1) / COLUMNS_APART;
#define OWN_GROUP int(uint(THREAD) % STAGE)
#define FIRST_FETCHED int(uint(THREAD) / STAGE % TILE_COLUMNS)
const bool WHOLE_FACTOR_LOADS = STAGE_FACTORS / 4 % THREADS == 0;

int first_row, first_column;
Sums sums[DOWN * ACROSS];
// The next stage waits in registers while this one is used.
uvec4 next_codes[CODE_LOADS];
uvec4 next_factors[FACTOR_LOADS];
Group next_weights[WEIGHT_LOADS];

bool is_live(int stage) { return WHOLE_STAGES == 1 || stage * STAGE + OWN_GROUP < args.groups; }
bool brings_factors(int n) { return WHOLE_FACTOR_LOADS || n * THREADS + THREAD < STAGE_FACTORS / 4; }

void fetch_tokens(int stage) {
  const Index at = stage_index(first_row / TILE_ROWS, stage);
  const Address codes = address_of(CODES, at * STAGE_CODES) + uint(16 * THREAD);
  const Address factors = address_of(FACTORS, at * STAGE_FACTORS);
  EACH(n, CODE_LOADS) next_codes[n] = Bits128(codes + 16 * n * THREADS).value;
  EACH(n, FACTOR_LOADS) next_factors[n] = Bits128(brings_factors(n) ? factors + uint(16 * THREAD) + 16 * n * THREADS : factors).value;
}

// Loads past an edge repeat the last weight, or its first group.
void fetch_weights(int stage) {
  EACH(n, WEIGHT_LOADS) {
    const int column = min(first_column + FIRST_FETCHED + n * COLUMNS_APART, args.weight_rows - 1);
    next_weights[n] = load_group(column, is_live(stage) ? stage * STAGE + OWN_GROUP : 0);
  }
}

// Here and below, the constant part of a place stands apart, or the driver spends a register on each.
void put_tokens() {
  EACH(n, CODE_LOADS) put(THREAD + int(uint(THREAD) / (2 * STAGE)) + n * THREADS / (2 * STAGE) * TOKEN_PITCH, next_codes[n]);
  EACH(n, FACTOR_LOADS) if (brings_factors(n)) token_factors[THREAD + n * THREADS] = uintBitsToFloat(next_factors[n]);
}

void put_weight_factor(int factor, int n, float value) {
  weight_factors[(OWN_GROUP * GROUP_PITCH + (FIRST_FETCHED >> 2)) + (factor * TILE_COLUMNS + n * COLUMNS_APART) / 4][FIRST_FETCHED & 3] = value;
}

uint signed_bytes_of(Group group, int word) {
  // One shift and one mask, which the driver would not find.
  if (AFFINE && CODE_BITS == 4) return (word < 4 ? group.top[word % 4] >> 1 : group.top[word % 4] << 3) & TOP_MASK >> 1;
  return bytes_of(group, word) >> HALVED;
}

// A group past the end has factors of 0.
void put_weights(int stage) {
  if (COLUMNS_APART > TILE_COLUMNS && THREAD >= TILE_COLUMNS * STAGE) return;
  EACH(n, WEIGHT_LOADS) EACH(part, PARTS) {
    EACH(i, 2) {
      uvec4 run = uvec4(0);
      if (PARTS == 1 || i == part) EACH(word, 4) run[word] = signed_bytes_of(next_weights[n], 4 * i + word);
      put((FIRST_FETCHED * WEIGHT_PITCH + 2 * OWN_GROUP * PARTS) + (FIRST_WEIGHT + n * COLUMNS_APART * WEIGHT_PITCH + 2 * part + i), run);
    }
    put_weight_factor(part, n, is_live(stage) ? scale_of(next_weights[n], part) * (1 + HALVED) : 0);
    if (AFFINE) put_weight_factor(PARTS + part, n, is_live(stage) ? offset_of(next_weights[n], part) : 0);
  }
}

// With a stride of 0, a line of factors fills every row of a matrix, or every column.
void multiply_group(int group) {
  Right b[ACROSS * PARTS * SLICES];
  Sums by_weight[ACROSS * WEIGHT_FACTORS];
  EACH(j, ACROSS) {
    const int column = OWN_COLUMN + j * COLUMNS;
    EACH(s, PARTS * SLICES) {
      LOAD_SLICE(b[j * PARTS * SLICES + s], FIRST_WEIGHT + column * WEIGHT_PITCH + 2 * group * PARTS, s,
                  WEIGHT_PITCH, BY_COLUMNS);
    }
    EACH(f, WEIGHT_FACTORS) {
      coopMatLoad(by_weight[j * WEIGHT_FACTORS + f], weight_factors, (OWN_COLUMN >> 2) + (group * GROUP_PITCH + (f * TILE_COLUMNS + j * COLUMNS) / 4), 0, BY_ROWS);
    }
  }
  EACH(i, DOWN) {
    const int row = OWN_ROW + i * ROWS;
    Left a[SLICES];
    Sums by_token[TOKEN_FACTORS];
    EACH(s, SLICES) LOAD_SLICE(a[s], row * TOKEN_PITCH + 2 * group, s, TOKEN_PITCH, BY_ROWS);
    EACH(f, TOKEN_FACTORS) {
      coopMatLoad(by_token[f], token_factors, (OWN_ROW >> 2) + ((group * TOKEN_FACTORS + f) * TILE_ROWS + i * ROWS) / 4, 0, BY_COLUMNS);
    }
    EACH(turn, ACROSS) {
      // Back and forth, so that neighbours share operands: reading registers sets the speed.
      const int j = i % 2 == 0 ? turn : ACROSS - 1 - turn;
      Sums dots[PARTS];
      EACH(part, PARTS) {
        Dots exact = Dots(0);
        EACH(s, SLICES) exact = coopMatMulAdd(a[s], b[(j * PARTS + part) * SLICES + s], exact);
        dots[part] = Sums(exact);
      }
      const int own = j * WEIGHT_FACTORS;
      EACH(e, sums[0].length()) {
        precise float term = by_weight[own][e] * dots[0][e];
        if (PARTS == 2) term = fma(by_weight[own + PARTS - 1][e], dots[PARTS - 1][e], term);
        EACH(part, TOKEN_FACTORS - 1) term = fma(by_weight[own + PARTS + part][e], by_token[1 + part][e], term);
        precise float sum = fma(term, by_token[0][e], sums[j * DOWN + i][e]);
        sums[j * DOWN + i][e] = sum;
      }
    }
  }
}

// Matrices can only be stored whole, so results pass through shared memory to meet the edges.
void write_matrix(int i) {
  const int own = int(gl_SubgroupID) * RESULT_RUNS;
  coopMatStore(sums[i], bytes, own * IN_A_RUN, COLUMNS / 4 * IN_A_RUN, BY_ROWS);
  subgroupBarrier();
  EACH(n, (RESULT_RUNS + SUBGROUP - 1) / SUBGROUP) {
    if (RESULT_RUNS < SUBGROUP && gl_SubgroupInvocationID >= RESULT_RUNS) continue;
    const uint run = (gl_SubgroupInvocationID + n * SUBGROUP) % RESULT_RUNS;
    const int row = first_row + OWN_ROW + i % DOWN * ROWS + int(run / (COLUMNS / 4));
    const int column = first_column + OWN_COLUMN + i / DOWN * COLUMNS + int(run % (COLUMNS / 4) * 4);
    // Adding 0 makes the sign of a zero independent of the padding.
    precise vec4 results = uintBitsToFloat(get(own + int(run))) + 0.0;
    write_run(advanced(Y, Index(row) * args.weight_rows), column, row < args.tokens ? args.weight_rows : 0, 1, results);
  }
  subgroupBarrier();
}

void main() {
  load_book();
  const uint down = uint(ceil_div(args.tokens, TILE_ROWS));
  first_row = int(WORKGROUP % down) * TILE_ROWS;
  first_column = int(WORKGROUP / down) * TILE_COLUMNS;
  EACH(i, DOWN * ACROSS) sums[i] = Sums(0.0);
  fetch_tokens(0);
  fetch_weights(0);
  [[dont_unroll]] for (int stage = 0; stage < args.stages; ++stage) {
    const int next = min(stage + 1, args.stages - 1);
    put_tokens();
    put_weights(stage);
    // Before the barrier, so that a compiler cannot move these loads behind the products.
    fetch_tokens(next);
    fetch_weights(next);
    barrier();
    REPEAT(group, STAGE, multiply_group(group));
    barrier();
  }
  CALL_EACH(write_matrix, DOWN * ACROSS);
}
