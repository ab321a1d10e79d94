// Sums as `gpu::FixedPointPlan` says: all phases in SHARED_BYTES of shared memory, or else the one
// that the arguments name in SUMS. A 64-bit word is two halves, since only those have atomics.
#include "scatter.glsl"

const int CLEAR = 0, MARK = 1, ADD = 2, FINISH = 3;
// Loads that are in flight together.
const int BATCH = 4;

#ifdef SHARED_BYTES
shared uint sums[SHARED_BYTES / 4];
#define Place int
#define HALF(i) sums[i]
#else
#define Place Index
#define HALF(i) Bits32(address_of(SUMS, i)).value
#endif

Place first_sum;
Place sum_of(Index slot) { return first_sum + Place(slot) * Place(args.abreast * args.words * 2); }
Index word_of(Place sum, int word) {
  return Index(packUint2x32(uvec2(HALF(sum + 2 * word), HALF(sum + 2 * word + 1))));
}

void add_to_word(Place sum, int word, uint64_t amount) {
  const uvec2 halves = unpackUint2x32(amount);
  const bool carry = atomicAdd(HALF(sum + 2 * word), halves.x) + halves.x < halves.x;
  atomicAdd(HALF(sum + 2 * word + 1), halves.y + uint(carry));
}

#if INTEGERS
#define Value uint64_t
#define load_value load_bits

void mark(Place sum, Value x) {}
void add(Place sum, Value x) { add_to_word(sum, 0, x); }
void finish(Place sum, Value base, Index to) { store_bits(Y, to, base + Value(word_of(sum, 0))); }
#else
#define Value Real
#define load_value load

#if DOUBLE
const int TAG_BITS = 11;
uint exponent_of(Real x) { return unpackDouble2x32(x).y >> 20; }
Real power_of_two(int exponent) { return packDouble2x32(uvec2(0, exponent + 1023 << 20)); }
#else
const int TAG_BITS = 8;
uint exponent_of(Real x) { return floatBitsToUint(x) >> 23; }
Real power_of_two(int exponent) { return intBitsToFloat(exponent + 127 << 23); }
#endif
// The exponent of infinity and NaN. With this tag, the sum's high half says which there were.
const uint SPECIAL = (1u << TAG_BITS) - 1;

uint tag_of(Real x) { return max(exponent_of(x) & SPECIAL, 1u); }
// Brings every addend with at most this tag below 2^bits.
int scale_of(uint tag) { return args.bits - (int(tag) - int(SPECIAL / 2) + 1); }

// In two steps, since the factor itself may be out of range.
Real scaled(Real x, int exponent) {
  precise Real result = x * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  return result;
}

void mark(Place sum, Real x) { atomicMax(HALF(sum), tag_of(x)); }

void add(Place sum, Real x) {
  const uint top = HALF(sum) & SPECIAL;
  if (top == SPECIAL) {
    if (tag_of(x) == SPECIAL) atomicOr(HALF(sum + 1), isnan(x) ? 3u : x > 0 ? 1u : 2u);
    return;
  }
  x = scaled(x, scale_of(top));
  [[dont_unroll]] for (int word = 0; word < args.words; ++word) {
    const Real part = roundEven(x);
    add_to_word(sum, word, uint64_t(Index(part)) << TAG_BITS);
    x = (x - part) * power_of_two(args.bits);
  }
}

void finish(Place sum, Real base, Index to) {
  const Index first = word_of(sum, 0);
  const uint top = uint(first) & SPECIAL;
  Real total = 0;
  [[dont_unroll]] for (int word = args.words - 1; word > 0; --word) {
    total = (total + Real(word_of(sum, word) >> TAG_BITS)) * power_of_two(-args.bits);
  }
  total = scaled(total + Real(first >> TAG_BITS), -scale_of(top));
  const uint kinds = uint(first >> 32);
  if (top == SPECIAL) {
    total = Real(uintBitsToFloat(kinds == 1 ? 0x7f800000u : kinds == 2 ? 0xff800000u : 0x7fc00000u));
  }
  store(Y, to, top == 0 ? base : base + total);
}
#endif

void visit_addends(int phase) {
  for (Index first = own_lane; first < args.addends; first += BATCH * args.lanes) {
    Index slots[BATCH];
    Value addends[BATCH];
    [[unroll]] for (int i = 0; i < BATCH; ++i) {
      const Index j = min(first + i * args.lanes, args.addends - 1);
      slots[i] = load_integer(INDICES, offset_of(IDX, j));
      addends[i] = load_value(ADDENDS, offset_of(SRC, j));
    }
    [[unroll]] for (int i = 0; i < BATCH; ++i) {
      if (first + i * args.lanes >= args.addends || !accept(slots[i])) continue;
      if (phase == MARK) mark(sum_of(slots[i]), addends[i]);
      if (phase == ADD) add(sum_of(slots[i]), addends[i]);
    }
  }
}

void finish_slots() {
  for (Index first = own_lane; first < args.slots; first += BATCH * args.lanes) {
    Value bases[BATCH];
    [[unroll]] for (int i = 0; i < BATCH; ++i) {
      bases[i] = load_value(X, offset_of(BASE, min(first + i * args.lanes, args.slots - 1)));
    }
    [[unroll]] for (int i = 0; i < BATCH; ++i) {
      const Index slot = first + i * args.lanes;
      if (slot < args.slots) finish(sum_of(slot), bases[i], offset_of(OUT, slot));
    }
  }
}

bool begins(int phase) {
#ifdef SHARED_BYTES
  barrier();
  return true;
#else
  return phase == args.phase;
#endif
}

void main() {
  const bool exists = find_line();
#ifdef SHARED_BYTES
  own_group = THREAD / int(args.abreast * args.lanes);
#endif
  first_sum = Place((own_group * args.slots * args.abreast + own_member) * args.words * 2);
  if (begins(CLEAR) && exists) {
    for (int word = 0; word < args.words; ++word) {
      for (Index slot = own_lane; slot < args.slots; slot += args.lanes) {
        HALF(sum_of(slot) + 2 * word) = 0;
        HALF(sum_of(slot) + 2 * word + 1) = 0;
      }
    }
  }
#if !INTEGERS
  if (begins(MARK) && exists) visit_addends(MARK);
#endif
  if (begins(ADD) && exists) visit_addends(ADD);
  if (begins(FINISH) && exists) finish_slots();
}
