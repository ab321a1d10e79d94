// What becomes of a product's results. BIAS_ROW is optional. With GATED or COS, a subgroup's two rows
// are DISTANCE apart, and it goes on to what the calls after the product would do with that pair:
// FORMULA, as in map.comp, or a rope as in rope.comp and then perhaps a write to CACHE.
#ifdef GATED
#include "math.glsl"
#endif

// Of the subgroup's turn that begins at `turn`, a multiple of TURN_ROWS.
int row_of(int turn, int r) {
#ifdef DISTANCE
  const uint pair = uint(turn) / 2;
  return int(pair + (pair / DISTANCE + r) * DISTANCE);
#else
  return turn + r;
#endif
}

#ifdef GATED
float gated(float first, float second) {
#define T float
  const T x[2] = {first, second};
  const T p[2] = {from_bits(Bits(args.parameters[0])), from_bits(Bits(args.parameters[1]))};
  FORMULA
}
#endif

#ifdef COS
Index position, cache_index;
vec2 cosines, sines;

bool has_position() { return position >= 0 && position < args.table_rows; }

void fetch_sink() {
  position = load_integer(POSITION, 0);
#ifdef CACHE
  cache_index = load_integer(CACHE_INDEX, 0);
#endif
}

void fetch_angles(int turn) {
  const Index row = has_position() ? position : 0;
  REPEAT(r, 2, {
    const uint within = uint(row_of(turn, r)) % HEAD_SIZE;
    cosines[r] = load(COS, row * args.cos_stride + within);
    sines[r] = load(SIN, row * args.sin_stride + within);
  });
}

vec2 turned(int turn, vec2 pair) {
  if (row_of(turn, 0) >= args.turned) return pair;
  if (!has_position()) {
    report_fault();
    return pair;
  }
  precise vec2 result = fma(pair, cosines, vec2(-pair.y, pair.x) * sines);
  return rounded_as(result, Y.type);
}
#else
void fetch_sink() {}
void fetch_angles(int turn) {}
#endif

#ifdef CACHE
void write_to_cache(int row, float value) {
  const uint element = uint(row - args.first_cached);
  if (element >= uint(args.cached)) return;
  if (cache_index < 0 || cache_index > args.last_index) {
    Bits32(Address(args.fault)).value = CACHE_FAULT;
    return;
  }
  store(CACHE, cache_index * args.index_step + element / CACHE_RUN * args.run_step + element % CACHE_RUN, value);
}
#endif

void write_result(Index token, int row, float value) {
  if (row < args.weight_rows) store(Y, token * args.weight_rows + row, value);
#ifdef CACHE
  write_to_cache(row, value);
#endif
}

void write_results(Index token, int turn, vec4 sums) {
#ifdef BIAS_ROW
  REPEAT(r, TURN_ROWS, sums[r] += load(BIAS_ROW, min(row_of(turn, r), args.weight_rows - 1) * args.bias_stride));
#endif
#ifdef DISTANCE
  sums.xy = rounded_as(sums.xy, Y.type);
#endif
#ifdef GATED
  store(GATED, turn / 2, gated(sums.x, sums.y));
#endif
#ifdef COS
  sums.xy = turned(turn, sums.xy);
#endif
  REPEAT(r, TURN_ROWS, write_result(token, row_of(turn, r), sums[r]));
}
