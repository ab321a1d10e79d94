// Where a product's x comes from. With NORM_X, it is the rms_norm of that, plus any NORM_RESIDUAL, which
// each workgroup works out for itself. MEMBERS threads hold NORM_RUNS runs each, and add in the order of
// norm.comp. The first workgroup also writes X and any NORM_SUM. PAIRED says that they are halves.
#include "common.glsl"

// Eight elements as they are stored. Halves fill only the first run.
struct Eight {
  uvec4 runs[2];
};

Eight load_eight(Operand x, Index first) {
  const Address at = address_of(x, first);
  return Eight(uvec4[2](Bits128(at).value, x.type == F32 ? Bits128(at + 16).value : uvec4(0)));
}

vec4 four_of(Eight eight, int type, int i) {
  if (type == F32) return uintBitsToFloat(eight.runs[i]);
  return vec4(widen_halves(eight.runs[0][2 * i], type), widen_halves(eight.runs[0][2 * i + 1], type));
}

#ifndef NORM_X
const bool NORMED = false;
void fetch_source() {}
void finish_source() {}
Eight eight_of_x(Index first) { return load_eight(X, first); }
#else
const bool NORMED = true;
const int FOURS = PAIRED + 1;  // In a run.
#define IS_MEMBER (THREADS == MEMBERS || THREAD < MEMBERS)
// The padding spreads threads that read several runs each over all banks.
shared uvec4 normed[NORM_RUNS * MEMBERS * 9 / 8];
int padded(int run) { return run + (run >> 3); }

const int NORM_SUBGROUPS = (MEMBERS + SUBGROUP - 1) / SUBGROUP;
shared float squares_by_subgroup[(NORM_SUBGROUPS + 3) / 4 * 4];  // Whole runs keep a matrix beside it aligned.
vec4 summands[NORM_RUNS * FOURS];
vec4 residuals[NORM_RUNS * FOURS];
vec4 gains[NORM_RUNS * FOURS];

int run_at(int n) { return n * MEMBERS + THREAD; }
bool holds_run(int n) {
  return IS_MEMBER && ((n + 1) * MEMBERS * 4 * FOURS <= NORM_LENGTH || run_at(n) * 4 * FOURS < NORM_LENGTH);
}

void fetch_four(int n) {
  const uint first = min(4 * (run_at(n / FOURS) * FOURS + n % FOURS), NORM_LENGTH - 4);
  summands[n] = load4(NORM_X, first);
#ifdef NORM_RESIDUAL
  residuals[n] = load4(NORM_RESIDUAL, first);
#endif
  gains[n] = load4(NORM_WEIGHT, first);
}

void fetch_source() {
  if (IS_MEMBER) CALL_EACH(fetch_four, NORM_RUNS * FOURS);
}

// Over `count` lanes, a power of two up to 256, beginning with the furthest.
float sum_among(int count, float value) {
  precise float sum = value;
  REPEAT(high, 2, REPEAT(low, 4, {
    const int distance = 128 >> 4 * high + low;
    if (distance < min(count, SUBGROUP)) sum += subgroupShuffleXor(sum, distance);
  }));
  return sum;
}

vec4 squares = vec4(0);

void add_squares(int n) {
#ifdef NORM_RESIDUAL
  precise vec4 sum = summands[n] + residuals[n];
#if PAIRED
  sum = rounded_as(sum, X.type);
#endif
  summands[n] = sum;
#endif
  precise vec4 grown = fma(summands[n], summands[n], squares);
  if (holds_run(n / FOURS)) squares = grown;
}

float sum_of_squares() {
  CALL_EACH(add_squares, NORM_RUNS * FOURS);
  precise float total = (squares.x + squares.z) + (squares.y + squares.w);
  total = sum_among(MEMBERS, total);
  if (NORM_SUBGROUPS == 1) return total;
  if (subgroupElect() && THREAD < MEMBERS) squares_by_subgroup[gl_SubgroupID] = total;
  barrier();
  const int sharers = min(NORM_SUBGROUPS, SUBGROUP);
  total = squares_by_subgroup[THREAD & sharers - 1];
  for (int i = sharers; i < NORM_SUBGROUPS; i += sharers) total += squares_by_subgroup[i + (THREAD & sharers - 1)];
  return sum_among(sharers, total);
}

uvec4 run_of(vec4 first, vec4 second) {
#if PAIRED
  return uvec4(narrow_to_halves(first.xy, X.type), narrow_to_halves(first.zw, X.type),
               narrow_to_halves(second.xy, X.type), narrow_to_halves(second.zw, X.type));
#else
  return floatBitsToUint(first);
#endif
}

float norm_factor;

void write_run_of_x(int n) {
  if (!holds_run(n)) return;
  const int first = n * FOURS, second = first + FOURS - 1;
  precise vec4 low = summands[first] * norm_factor * gains[first];
  precise vec4 high = summands[second] * norm_factor * gains[second];
  const uvec4 run = run_of(low, high);
  normed[padded(run_at(n))] = run;
  if (WORKGROUP != 0) return;
  Bits128(X.address + uint(16 * run_at(n))).value = run;
#ifdef NORM_SUM
  Bits128(NORM_SUM.address + uint(16 * run_at(n))).value = run_of(summands[first], summands[second]);
#endif
}

void finish_source() {
  precise float variance = sum_of_squares() * args.share + args.eps;
  norm_factor = inversesqrt(variance);
  CALL_EACH(write_run_of_x, NORM_RUNS);
  barrier();
}

Eight eight_of_x(Index first) {
  const int at = padded(int(uint(first) / uint(4 * FOURS)));
  return Eight(uvec4[2](normed[at], X.type == F32 ? normed[at + 1] : uvec4(0)));
}
#endif
