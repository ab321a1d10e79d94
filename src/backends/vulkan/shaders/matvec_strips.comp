// TOKENS rows of X, one or a matrix's ROWS, against a strip of COLUMNS rows of a weight of halves,
// with the very bits of gemm_cooperative.comp without SPLITS. All threads bring CHUNK of the depth
// at a time, and one subgroup multiplies it in order.
#include "matvec_source.glsl"
#include "half_matrices.glsl"

const int TURN_ROWS = 2;
#include "matvec_sink.glsl"

// Several threads share each line, so that a thread's loads differ only by constants. The padding spreads
// the lines over all banks.
const int RUNS = CHUNK / 8;
const int PITCH = RUNS + 1;
const int WEIGHT_SHARERS = THREADS / COLUMNS;
const int TOKEN_SHARERS = min(THREADS / TOKENS, RUNS);
const int WEIGHT_LOADS = RUNS / WEIGHT_SHARERS;
const int TOKEN_LOADS = RUNS / TOKEN_SHARERS;
int own_line(int sharers) { return int(uint(THREAD) / uint(sharers)); }
int own_run(int sharers, int n) { return int(uint(THREAD) % uint(sharers)) + n * sharers; }

// The weight's lines, and then the tokens'.
shared Stored lines[(COLUMNS + TOKENS) * PITCH * IN_A_RUN];
shared vec4 results[ROWS * COLUMNS / 4];

int first_row, first_token;
int base;  // Of the chunk that was last fetched.
uvec4 next_weights[WEIGHT_LOADS];
uvec4 next_tokens[TOKEN_LOADS];
Sums sums;

bool is_live(int run) { return DEPTH_IN_ALL % CHUNK == 0 || base + 8 * run < DEPTH_IN_ALL; }

// In a line that begins at `first`. Loads past an edge repeat the last line, or a line's first run.
Index index_of(Index first, int sharers, int n) {
  return is_live(own_run(sharers, n)) ? first + (base + 8 * own_run(sharers, 0)) + 8 * n * sharers : first;
}

void fetch_weight(int n) {
  const int line = own_line(WEIGHT_SHARERS);
  const int row = min(row_of(first_row + (line & ~1), line & 1), args.weight_rows - 1);
  next_weights[n] = load_eight(WEIGHTS, index_of(row * args.row_stride, WEIGHT_SHARERS, n)).runs[0];
}

void fetch_token(int n) {
  const int token = TOKENS == 1 ? 0 : min(first_token + own_line(TOKEN_SHARERS), args.tokens - 1);
  next_tokens[n] = eight_of_x(index_of(Index(token) * DEPTH_IN_ALL, TOKEN_SHARERS, n)).runs[0];
}

void fetch() {
  CALL_FEW(fetch_weight, WEIGHT_LOADS);
  if (!NORMED) CALL_FEW(fetch_token, TOKEN_LOADS);
}

void put(int line, int run, uvec4 halves) {
  REPEAT(i, IN_A_RUN, lines[(line * PITCH + run) * IN_A_RUN + i] = part_of(is_live(run) ? halves : uvec4(0), i));
}

void put_weight(int n) { put(own_line(WEIGHT_SHARERS), own_run(WEIGHT_SHARERS, n), next_weights[n]); }

void put_token(int n) {
  if (NORMED) fetch_token(n);
  const int token = own_line(TOKEN_SHARERS);
  if (token < TOKENS) put(COLUMNS + token, own_run(TOKEN_SHARERS, n), next_tokens[n]);
}

void put_chunk() {
  CALL_FEW(put_weight, WEIGHT_LOADS);
  CALL_FEW(put_token, TOKEN_LOADS);
}

// With a stride of 0, a lone token fills every row.
void multiply_slice(int slice) {
  const int at = slice * DEPTH / 8 * IN_A_RUN;
  Left a;
  Right b;
  coopMatLoad(a, lines, COLUMNS * PITCH * IN_A_RUN + at, TOKENS == 1 ? 0 : PITCH * IN_A_RUN, BY_ROWS);
  coopMatLoad(b, lines, at, PITCH * IN_A_RUN, BY_COLUMNS);
  sums = coopMatMulAdd(a, b, sums);
}

void multiply_chunk() {
  if (gl_SubgroupID == 0) CALL_EACH(multiply_slice, CHUNK / DEPTH);
}

void main() {
  const uint down = TOKENS == 1 ? 1 : uint(ceil_div(args.tokens, TOKENS));
  first_token = int(WORKGROUP % down) * TOKENS;
  first_row = int(WORKGROUP / down) * COLUMNS;
  const int own_turn = first_row + THREAD % (COLUMNS / 2) * 2;
  base = 0;
  fetch_sink();
  fetch_source();
  fetch();
  finish_source();
  fetch_angles(own_turn);

  sums = Sums(0.0);
  // The last chunk stands apart, since NVIDIA's driver copies whatever a branch may fetch.
  [[dont_unroll]] while (base + CHUNK < DEPTH_IN_ALL) {
    put_chunk();
    base += CHUNK;
    fetch();
    barrier();
    multiply_chunk();
    barrier();
  }
  put_chunk();
  barrier();
  multiply_chunk();
  if (gl_SubgroupID == 0) coopMatStore(sums, results, 0, COLUMNS / 4, BY_ROWS);
  barrier();

  const int token = THREAD / (COLUMNS / 2);
  if (token >= TOKENS || first_token + token >= args.tokens || own_turn >= args.weight_rows) return;
  // Adding 0 makes the sign of a zero independent of the padding.
  precise vec4 four = results[THREAD / 2] + 0.0;
  write_results(first_token + token, own_turn, THREAD % 2 == 0 ? four : four.zwxy);
}
