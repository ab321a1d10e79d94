// TOKENS rows of X against a weight that is streamed once. Each subgroup owns whole rows of the
// weight, ROWS at a time, and a lane keeps ROWS * STEPS loads in flight. A token's arithmetic does
// not depend on TOKENS. The settings ROW_GROUPS and ONE_TOKEN need not be constants.
#include "common.glsl"

Index first_token;
int tokens;

#ifdef FORMAT
#include "matvec_int8.glsl"
#elif defined(NF4_RUN)
#include "matvec_nf4.glsl"
#else
#include "matvec_floats.glsl"
#endif
const int TURN_ROWS = ROWS;
#include "matvec_sink.glsl"

#define LANE int(gl_SubgroupInvocationID)

// A row comes in chunks. The last one moves back to end with the row, and so may repeat some groups.
// Only a row of one step may be shorter than a chunk.
const int CHUNK = SUBGROUP * STEPS;
Weights weights[STEPS][ROWS];
int turn, base;  // Of the chunk that was last fetched.
vec4 sums[TOKENS];  // An element for each row.

int first_group() { return min(base, max(ROW_GROUPS - CHUNK, 0)) + LANE; }
int first_loaded() { return ROW_GROUPS >= CHUNK ? first_group() : min(first_group(), ROW_GROUPS - 1); }
bool is_new(int step) {
  const int group = first_group() + SUBGROUP * step;
  return ROW_GROUPS % CHUNK == 0 || (ROW_GROUPS >= CHUNK ? group >= base : group < ROW_GROUPS);
}

// A row past the edge repeats the last one.
void fetch(int step) {
  REPEAT(r, ROWS, weights[step][r] = load_weights(min(row_of(turn, r), args.weight_rows - 1), first_loaded(), SUBGROUP * step));
}

#if IN_ORDER
// The groups of a row are added one after another, by one lane, as gemm_int8.comp adds them. Each
// token has a line of terms for each row, and then one of x's units.
const int LINE = CHUNK / 4 + 1;
const int LINES = TOKENS * (ROWS + 1);
shared vec4 lines[THREADS / SUBGROUP * LINES * LINE];
float own_sum;

int line_at(int token, int r) { return ((int(gl_SubgroupID) * TOKENS + token) * (ROWS + 1) + r) * LINE; }

void multiply_token(int step, int t) {
  const int run = step * SUBGROUP / 4 + LANE / 4;
  const Activations x = load_activations(t, first_loaded() + SUBGROUP * step);
  REPEAT(r, ROWS, {
    const float term = term_of(weights[step][r], x);
    lines[line_at(t, r) + run][LANE % 4] = is_new(step) ? term : 0;
  });
  lines[line_at(t, ROWS) + run][LANE % 4] = is_new(step) ? unit_of(x.totals) : 0;
}

void add_run(int run) {
  const vec4 terms = lines[line_at(LANE / ROWS, LANE % ROWS) + run];
  const vec4 units = lines[line_at(LANE / ROWS, ROWS) + run];
  precise float sum = fma(terms.w, units.w, fma(terms.z, units.z, fma(terms.y, units.y, fma(terms.x, units.x, own_sum))));
  own_sum = sum;
}

void end_chunk() {
  subgroupBarrier();
  if (LANE < TOKENS * ROWS) CALL_EACH(add_run, CHUNK / 4);
  subgroupBarrier();
}

void begin_sums() { own_sum = 0; }

void gather_sums() {
  // Adding 0 makes the sign of a zero independent of the padding.
  precise float sum = own_sum + 0.0;
  REPEAT(t, TOKENS, REPEAT(r, ROWS, sums[t][r] = subgroupShuffle(sum, t * ROWS + r)));
}
#else
void multiply_token(int step, int t) {
  const Activations x = load_activations(t, first_loaded() + SUBGROUP * step);
  REPEAT(r, ROWS, {
    const float sum = accumulate(weights[step][r], x, sums[t][r]);
    if (is_new(step)) sums[t][r] = sum;
  });
}

void end_chunk() {}
void begin_sums() { REPEAT(t, TOKENS, sums[t] = vec4(0)); }

void add_across(int bit) {
  REPEAT(t, TOKENS, REPEAT(r, ROWS, {
    precise float sum = sums[t][r] + subgroupShuffleXor(sums[t][r], 1 << bit);
    sums[t][r] = sum;
  }));
}

void gather_sums() { CALL_EACH(add_across, findMSB(SUBGROUP)); }
#endif

void multiply(int step) { REPEAT(t, TOKENS, if (t < tokens) multiply_token(step, t)); }

// A subgroup has at most one turn for each lane, which keeps that turn's results until the end.
int own_turn;
vec4 results[TOKENS];

void end_turn(int ended) {
  gather_sums();
  REPEAT(t, TOKENS, results[t] = ended == own_turn ? sums[t] : results[t]);
  begin_sums();
}

void main() {
  const bool alone = ONE_TOKEN == 1;
  first_token = alone ? 0 : Index(WORKGROUP / uint(args.teams)) * TOKENS;
  tokens = TOKENS == 1 ? 1 : int(min(args.tokens - first_token, Index(TOKENS)));
  // Neighbouring turns go to different workgroups, so that the last, partial round is spread evenly.
  const int round = args.teams * (THREADS / SUBGROUP) * ROWS;
  turn = (int(gl_SubgroupID) * args.teams + int(alone ? WORKGROUP : WORKGROUP % uint(args.teams))) * ROWS;
  base = 0;
  own_turn = turn + LANE * round;
  fetch_sink();
  fetch_x();
  CALL_EACH(fetch, STEPS);
  prepare_x();
  if (turn >= args.weight_rows) return;
  fetch_angles(own_turn);
  begin_sums();

  // No branch goes around a fetch: NVIDIA's driver would copy what it brings, and so wait for it.
  while (true) {
    CALL_EACH(multiply, STEPS);
    const bool goes_on = ROW_GROUPS > CHUNK && base + CHUNK < ROW_GROUPS;
    if (!goes_on && turn + round >= args.weight_rows) break;
    base = goes_on ? base + CHUNK : 0;
    turn += goes_on ? 0 : round;
    CALL_EACH(fetch, STEPS);
    end_chunk();
    if (!goes_on) end_turn(turn - round);
  }
  end_chunk();
  end_turn(turn);
  if (own_turn < args.weight_rows) REPEAT(t, TOKENS, if (t < tokens) write_results(first_token + t, own_turn, results[t]));
}
