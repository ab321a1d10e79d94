// A workgroup's view of a line of X whose elements each have a distinct key: the larger, the
// earlier it ranks. A key is the value's place in its dtype's order, then the index counted back.
#include "cast.glsl"

#define Key u64vec2

Operand line;

bool precedes(Key a, Key b) { return a.x > b.x || (a.x == b.x && a.y > b.y); }
Index index_of(Key key) { return args.width - 1 - Index(key.y); }

// NaN is on top, and both zeros are alike.
Key key_at(Index i) {
  const uint64_t bits = load_bits(line, i * args.x_step);
  const uint64_t sign = sign_bit(line.type);
  const uint64_t ones = sign | (sign - 1);
  uint64_t order = bits ^ (is_signed(line.type) ? sign : 0ul);
  if (!is_integer(line.type)) {
    order = bits > sign ? ~bits & ones : bits | sign;
    if ((bits & ~sign) > first_special(line.type)) order = ones;
  }
  return Key(order, args.width - 1 - i);
}

shared Key best_keys[THREADS];

Index best_index() {
  Key best = Key(0);
  for (Index i = THREAD; i < args.width; i += THREADS) {
    const Key key = key_at(i);
    if (precedes(key, best)) best = key;
  }
  best_keys[THREAD] = best;
  for (int distance = THREADS / 2; distance > 0; distance /= 2) {
    barrier();
    if (THREAD < distance && precedes(best_keys[THREAD + distance], best_keys[THREAD])) {
      best_keys[THREAD] = best_keys[THREAD + distance];
    }
  }
  barrier();
  return index_of(best_keys[0]);
}

// The shader defines it, for cutoffs by mass.
float mass_at(Index i);

// Each thread has its own tallies, so that no order is left to chance. The last column is the sum.
shared float masses[8][THREADS + 1];
shared uint counts[8][THREADS + 1];

// By the three bits at `shift` in one `part` of the keys that agree with `prefix` above them.
void tally(Key lowest, Key prefix, int part, int shift, bool by_mass) {
  barrier();
  for (int digit = 0; digit < 8; ++digit) {
    masses[digit][THREAD] = 0;
    counts[digit][THREAD] = 0;
  }
  for (Index i = THREAD; i < args.width; i += THREADS) {
    const Key key = key_at(i);
    const uint64_t digit = (key[part] ^ prefix[part]) >> shift;
    if (digit >= 8 || (part == 1 && key.x != prefix.x) || precedes(lowest, key)) continue;
    if (by_mass) masses[int(digit)][THREAD] += mass_at(i);
    ++counts[int(digit)][THREAD];
  }
  barrier();
  if (THREAD < 8) {
    float mass = 0;
    uint count = 0;
    for (int i = 0; i < THREADS; ++i) {
      mass += masses[THREAD][i];
      count += counts[THREAD][i];
    }
    masses[THREAD][THREADS] = mass;
    counts[THREAD][THREADS] = count;
  }
  barrier();
}

// Among the keys from `lowest` up: the bound that keeps the first `count`, or if that is 0, the
// fewest whose masses reach `mass`.
Key cutoff(Key lowest, uint count, float mass) {
  const bool by_mass = count == 0;
  const ivec2 bits = ivec2(8 * size_of(line.type), highest_bit(uint64_t(args.width)) + 1);
  Key prefix = Key(0);
  for (int part = 0; part < 2; ++part) {
    for (int shift = (bits[part] - 1) / 3 * 3; shift >= 0; shift -= 3) {
      tally(lowest, prefix, part, shift, by_mass);
      int digit = 8;
      for (int next = 7; next >= 0; --next) {
        if (counts[next][THREADS] == 0) continue;
        if (digit < 8) {
          mass -= masses[digit][THREADS];
          count -= counts[digit][THREADS];
        }
        digit = next;
        if (by_mass ? masses[digit][THREADS] >= mass : counts[digit][THREADS] >= count) break;
      }
      prefix[part] |= uint64_t(digit) << shift;
      if (counts[digit][THREADS] == 1) return precedes(lowest, prefix) ? lowest : prefix;
    }
  }
  return prefix;
}

Key cutoff_for_count(Index count) { return count >= args.width ? Key(0) : cutoff(Key(0), uint(count), 0); }
