// amax and amin, and with INDEXED argmax and argmin. Elements are compared as integer keys, which
// is exact on a device that flushes subnormals or has no f64.
#if ACCESS == 2
#define Key int64_t
#define Key4 i64vec4
const int KEY_BITS = 64;
#else
#define Key int
#define Key4 ivec4
const int KEY_BITS = 32;
#endif

struct State {
  Key4 key;
  uvec4 position;
};
#include "team.glsl"

bool least = LEAST != 0;

const Key LOWEST = Key(1) << (KEY_BITS - 1), HIGHEST = ~LOWEST;

// Where no element beats it, all tie with it, and its position is right.
State identity() { return State(Key4(LOWEST), uvec4(0)); }

State combine(State a, State b, bool maximum) {
#if INDEXED
  const bvec4 b_wins = mix(greaterThan(b.key, a.key), lessThan(b.position, a.position), equal(a.key, b.key));
  a.position = mix(a.position, b.position, b_wins);
#endif
  a.key = max(a.key, b.key);
  return a;
}

State shuffle_xor(State value, uint distance) {
#if SCATTERED
  value.key = shuffle_wide(value.key, distance);
#else
  value.key = COLUMNS ? subgroupShuffleXor(value.key, distance) : subgroupShuffleXor(value.key.x, distance).xxxx;
#endif
#if INDEXED
  value.position = COLUMNS ? subgroupShuffleXor(value.position, distance) : subgroupShuffleXor(value.position.x, distance).xxxx;
#endif
  return value;
}

// The elements' bits, moved to the top of a key.
Key4 bits_at(Loaded loaded, int n) {
#if SCATTERED
  return Key4(loaded.words[n] << (64 - 8 * size_of(X.type)));
#elif PAIRED
  const uvec2 pairs = halves_of(loaded, n);
  return Key4(pairs.x << 16, pairs.x & 0xffff0000u, pairs.y << 16, pairs.y & 0xffff0000u);
#else
  return Key4(loaded.words[n]);
#endif
}

Key infinity_bits() {
  const int exponent_bits = X.type == F64 ? 11 : X.type == F16 ? 5 : 8;
  return HIGHEST ^ HIGHEST >> exponent_bits;
}

// The bits that turn an element into a signed number whose highest is sought.
Key flip() {
  if (!is_integer(X.type)) return least ? LOWEST : Key(0);
  return (least ? ~Key(0) : Key(0)) ^ (is_signed(X.type) ? Key(0) : LOWEST);
}

// Floats are shifted until -inf is the lowest key, which wraps the NaNs below it round to the top.
Key4 keys_of(Key4 bits) {
  bits ^= flip();
  if (is_integer(X.type)) return bits;
  const Key4 signs = bits >> (KEY_BITS - 1);
  const Key4 keys = (bits ^ (signs & HIGHEST)) - (HIGHEST - infinity_bits());
#if INDEXED
  // Both zeros are alike, and so are all NaNs.
  return min(keys - signs - 1, 2 * infinity_bits() - HIGHEST);
#else
  return keys;
#endif
}

uint64_t element_of(Key key) {
  if (!is_integer(X.type)) {
    key += HIGHEST - infinity_bits();
    key ^= key >> (KEY_BITS - 1) & HIGHEST;
  }
  return uint64_t((key ^ flip()) >> (KEY_BITS - 8 * size_of(X.type)));
}

void main() {
  join_team();
  State best = identity();
  for (int split = member; phase == WRITE && split < args.splits; split += members) {
    best = combine(best, partial(split).of[0], true);
  }
  for (Batch batch = first_batch(); phase != WRITE && exists(batch); batch = next(batch)) {
    const Loaded loaded = fetch(advanced(X, line_at[0]), args.along[1], batch);
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      if (!has(batch, n)) continue;
      Key4 keys = keys_of(bits_at(loaded, n));
      if (SCATTERED) keys = mix(Key4(LOWEST), keys, lanes_of(batch, n));
      // Each lane keeps where its vector began.
      if (INDEXED == 1) best.position = mix(best.position, uvec4(uint(batch.first) + place(n)), greaterThan(keys, best.key));
      best.key = max(best.key, keys);
    }
  }
  if (!COLUMNS && phase != WRITE) {
    best.position += uvec4(0, 1, 2, 3);
    best = combine(best, State(best.key.zwxy, best.position.zwxy), true);
    best = combine(best, State(best.key.yxwz, best.position.yxwz), true);
  }
  best = team_reduce(best, true);
  if (!leads()) return;
  if (phase == MEASURE) {
    partial(split_index).of[0] = best;
    return;
  }
  [[unroll]] for (int i = 0; i < LINES; ++i) {
    store_bits(Y, line_at[1] + i * args.lines[2], INDEXED == 1 ? uint64_t(best.position[i]) : element_of(best.key[i]));
  }
}
