// Quantised weights meet x in 8 bits. Each workgroup rounds x for itself, which costs less than a
// dispatch that would do it once. There is room for CAPACITY groups a token.
#include "activations.glsl"
#include "matvec_source.glsl"

#define Weights Group
struct Activations {
  uvec4 halves[2];
  Totals totals;
};

// The padding keeps a group's halves in different banks.
shared uvec4 codes[2][TOKENS * CAPACITY + 4];
shared Totals totals[TOKENS * CAPACITY];

// A thread asks for this many eights of x before it rounds any.
const int AHEAD = min((4 * TOKENS * CAPACITY + THREADS - 1) / THREADS, 8);
Eight values[AHEAD];
int first_eight = 0;

int eight_count() { return 4 * tokens * ROW_GROUPS; }

void fetch_eight(int n) {
  const uint eight = min(first_eight + n * THREADS + THREAD, eight_count() - 1);
  values[n] = eight_of_x(first_token * ROW_GROUPS * 32 + 8 * eight);
}

void stage_eight(int n) {
  const uint eight = min(first_eight + n * THREADS + THREAD, eight_count() - 1);
  Totals own_totals;
  const uvec2 own = round_eight(four_of(values[n], X.type, 0), four_of(values[n], X.type, 1), own_totals);
  if (first_eight + n * THREADS + THREAD >= eight_count()) return;
  REPEAT(i, 2, codes[eight / 2 % 2][eight / 4][eight % 2 * 2 + i] = own[i]);
  if (eight % 4 == 0) totals[eight / 4] = own_totals;
}

void fetch_x() {
  fetch_source();
  if (!NORMED) CALL_EACH(fetch_eight, AHEAD);
}

void prepare_x() {
  load_book();
  finish_source();
  if (NORMED) CALL_EACH(fetch_eight, AHEAD);
  CALL_EACH(stage_eight, AHEAD);
  for (first_eight = AHEAD * THREADS; first_eight < eight_count(); first_eight += AHEAD * THREADS) {
    CALL_EACH(fetch_eight, AHEAD);
    CALL_EACH(stage_eight, AHEAD);
  }
  barrier();
}

Weights load_weights(int row, int group, int ahead) { return load_group(row, group, ahead); }

Activations load_activations(int token, int group) {
  const int at = token * ROW_GROUPS + group;
  return Activations(uvec4[2](codes[0][at], codes[1][at]), totals[at]);
}

// Of the TOP_BITS words from `first` on.
int dot_words(Weights group, Activations x, int first) {
  // Unsigned codes can stay where they lie in their bytes, with one shift for all these words.
  const bool in_place = AFFINE && REST_BITS == 0;
  int sum = 0;
  REPEAT(i, TOP_BITS, {
    const uint bytes = in_place ? group.top[i] & TOP_MASK >> first : bytes_of(group, first + i);
    sum = dot_bytes(bytes, x.halves[(first + i) / 4][(first + i) % 4], sum);
  });
  return in_place ? sum << first : sum;
}

// For each part of a group.
ivec2 dot_parts(Weights group, Activations x) {
  ivec2 dots = ivec2(0);
  REPEAT(n, 8 / TOP_BITS, dots[n * TOP_BITS * PARTS / 8] += dot_words(group, x, n * TOP_BITS));
  return dots;
}

// What a group adds to its row, in x's unit.
float term_of(Weights group, Activations x) {
  const ivec2 dots = dot_parts(group, x);
#if IN_ORDER
  // Step for step as in gemm_int8.comp.
  precise float term = scale_of(group, 0) * float(dots[0]);
  if (PARTS == 2) term = fma(scale_of(group, 1), float(dots[1]), term);
  if (AFFINE) REPEAT(part, PARTS, term = fma(offset_of(group, part), float(code_sum_of(x.totals, part)), term));
#else
  int product = 0;
  int offset = 0;
  REPEAT(part, PARTS, product += step_of(group, part) * dots[part]);
  if (AFFINE) REPEAT(part, PARTS, offset += offset_step_of(group, part) * code_sum_of(x.totals, part));
  precise float term = d_of(group.header) * float(product);
  if (AFFINE) term = fma(m_of(group.header) * CODE_SUM_VALUE, float(offset), term);
#endif
  return term;
}

float accumulate(Weights group, Activations x, float sum) {
  precise float result = fma(term_of(group, x), unit_of(x.totals), sum);
  return result;
}
