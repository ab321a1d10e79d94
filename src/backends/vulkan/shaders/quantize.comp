// A thread encodes one block, by the method of ops/quant/encode.hpp.
#include "formats.glsl"

const int STEP_BITS = LAYOUT.steps.low.bits + LAYOUT.steps.high.bits;
const vec2 CODE_RANGE = vec2(0, (1 << CODE_BITS) - 1) - LAYOUT.codes.zero;
const vec2 STEP_RANGE = vec2(0, (1 << STEP_BITS) - 1) - LAYOUT.steps.zero;

Index first;
uint header;
// The block as it is built. Its numbers are put in with their zeros added.
uint words[(LAYOUT.bytes + 3) / 4];

float weight(int e) { return float(load(X, first + e)); }
float inverse_of(float x) { return x != 0 ? 1 / x : 0; }
float nearest(float x, vec2 range) { return isnan(x) ? range.x : roundEven(clamp(x, range.x, range.y)); }
float farther(float found, float x) { return abs(x) > abs(found) ? x : found; }

void put(int at, uint bits) { words[at >> 2] |= bits << (at & 3) * 8; }
void put(Field field, int i, uint value) {
  if (field.bits > 0) put(byte_of(field, i), (value & mask_of(field.bits)) << shift_of(field, i));
}
void put(Integers integers, int i, uint value) {
  if (integers.low.bits != 6) {
    put(integers.low, i, integers.low.bits == 8 ? value ^ 128u : value);
    put(integers.high, i, value >> integers.low.bits);
    return;
  }
  const bool early = i / 4 % 2 == 0;
  put(integers.low.at + i / 8 * 4 + i % 4, early ? value : value / 16 << 6);
  if (!early) put(integers.low.at + 8 + i % 4, value % 16 << i / 8 * 4);
}

struct Summary {
  float lowest, highest, extreme, sum;
};

Summary summarise(int begin, int count) {
  Summary all = Summary(weight(begin), weight(begin), 0, 0);
  for (int e = begin; e < begin + count; ++e) {
    const float x = weight(e);
    all = Summary(min(all.lowest, x), max(all.highest, x), farther(all.extreme, x), all.sum + x);
  }
  return all;
}

int nearest_code(float x) {
  int found = 0;
  for (int code = 1; code < 16; ++code) {
    if (abs(x - book_entry(code)) < abs(x - book_entry(found))) found = code;
  }
  return found;
}

// For an ascending book.
float nearest_value(float x) {
  if (!HAS_BOOK) return nearest(x, CODE_RANGE);
  int code = 0;
  code += x > 0.5 * (book_entry(7) + book_entry(8)) ? 8 : 0;
  code += x > 0.5 * (book_entry(code + 3) + book_entry(code + 4)) ? 4 : 0;
  code += x > 0.5 * (book_entry(code + 1) + book_entry(code + 2)) ? 2 : 0;
  code += x > 0.5 * (book_entry(code) + book_entry(code + 1)) ? 1 : 0;
  return book_entry(code);
}

// The scale and offset of the best of several least-squares fits to a group.
vec2 fit_group(int begin) {
  const int count = LAYOUT.group;
  const Summary all = summarise(begin, count);
  const float origin = AFFINE ? min(all.lowest, 0) : 0;
  const float per_unit = inverse_of(AFFINE ? all.highest - origin : -all.extreme);
  vec2 best = vec2(0, -origin);
  float best_gain = 0;
  for (int n = 0; n < 24; ++n) {
    const float reach = HAS_BOOK ? -book_entry(n % 2 * 15) * (0.9 + 0.01 * n)
                                 : (AFFINE ? CODE_RANGE.y : -CODE_RANGE.x) + 0.1 * (n - 12);
    vec3 sums = vec3(0);  // Of q, q * q and q * x.
    [[unroll]] for (int i = 0; i < count; ++i) {
      const float x = weight(begin + i);
      const float q = nearest_value((x - origin) * per_unit * reach);
      sums += q * vec3(1, q, x);
    }
    vec2 fit = vec2(sums.z * inverse_of(sums.y), 0);
    const float spread = count * sums.y - sums.x * sums.x;
    if (AFFINE && spread > 0) {
      const float scale = (count * sums.z - sums.x * all.sum) / spread;
      const float offset = (scale * sums.x - all.sum) / count;
      if (offset > 0) fit = vec2(scale, offset);
    }
    const float gain = fit.x * sums.z - fit.y * all.sum;
    if (gain > best_gain) {
      best_gain = gain;
      best = fit;
    }
  }
  return best;
}

void set_header(float d, float m) {
  header = LAYOUT.d_type == SCALE_F32 ? floatBitsToUint(d) : narrow_to_halves(vec2(d, m), F16);
}

// For each group, the scale and offset that its codes are chosen by.
vec2 fits[GROUPS];

void choose_with_steps() {
  vec2 largest = vec2(0);
  for (int g = 0; g < GROUPS; ++g) {
    fits[g] = fit_group(LAYOUT.group * g);
    largest = vec2(farther(largest.x, fits[g].x), farther(largest.y, fits[g].y));
  }
  largest /= AFFINE ? STEP_RANGE.y : STEP_RANGE.x;
  set_header(largest.x, largest.y);
  const vec2 units = unpackHalf2x16(header);
  for (int g = 0; g < GROUPS; ++g) {
    for (int i = 0; i < (AFFINE ? 2 : 1); ++i) {
      const float step = nearest(fits[g][i] * inverse_of(units[i]), STEP_RANGE);
      put(LAYOUT.steps, i * GROUPS + g, uint(step + LAYOUT.steps.zero));
      fits[g][i] = units[i] * step;
    }
  }
}

void choose_without_steps() {
  const Summary all = summarise(0, LAYOUT.weights);
  vec2 fit = vec2(0);
  if (LAYOUT.d_type == SCALE_POWER_OF_TWO) {
    header = max(bitfieldExtract(floatBitsToUint(all.extreme), 23, 8), 2u) - 2;
  } else if (HAS_BOOK) {
    set_header(fit_group(0).x, 0);
  } else {
    fit = AFFINE ? vec2((all.highest - all.lowest) / CODE_RANGE.y, -all.lowest)
                 : vec2(CODE_BITS == 8 ? abs(all.extreme) / 127 : all.extreme / CODE_RANGE.x, 0);
    set_header(fit.x, -fit.y);
  }
  for (int g = 0; g < GROUPS; ++g) fits[g] = HAS_BOOK ? vec2(d_of(header), 0) : fit;
}

// Less its zero. Ties go as in the files that other tools write.
int choose_code(int e) {
  const vec2 fit = fits[e / LAYOUT.group];
  precise float steps = (weight(e) + fit.y) * inverse_of(fit.x);
  if (HAS_BOOK) return nearest_code(steps);
  if (HAS_STEPS || isnan(steps)) return int(nearest(steps, CODE_RANGE));
  if (CODE_BITS == 8) return int(clamp(steps, -127, 127) + sign(steps) * 0.49999997);
  precise float raised = steps + (LAYOUT.codes.zero + 0.5);
  return int(clamp(raised, 0, mask_of(CODE_BITS))) - LAYOUT.codes.zero;
}

void main() {
  if (global_thread() >= args.count) return;
  first = global_thread() * LAYOUT.weights;
  for (int i = 0; i < words.length(); ++i) words[i] = 0;
  if (HAS_STEPS) {
    choose_with_steps();
  } else {
    choose_without_steps();
  }
  bool finite = true;
  for (int e = 0; e < LAYOUT.weights; ++e) finite = finite && !isnan(weight(e)) && !isinf(weight(e));
  if (!finite) header = ~0u;
  for (int i = 0; i < LAYOUT.header_bytes; ++i) put(LAYOUT.d_at + i, header >> 8 * i & 0xffu);

  // A block of 32 caches d times the sum of its codes; a longer one, the sum of each 16.
  const int summed = LAYOUT.weights == 32 ? 32 : 16;
  for (int begin = 0; begin < LAYOUT.weights; begin += summed) {
    int sum = 0;
    for (int e = begin; e < begin + summed; ++e) {
      const int code = finite ? choose_code(e) : 7 - LAYOUT.codes.zero;
      put(LAYOUT.codes, e, uint(code + LAYOUT.codes.zero));
      sum += code;
    }
    if (LAYOUT.sums_at == 0) continue;
    put(LAYOUT.sums_at + begin / 8, summed == 32 ? narrow_to_half(d_of(header) * sum, F16) : uint(sum) & 0xffffu);
  }

  const Address block = address_of(Y, global_thread() * LAYOUT.bytes);
  for (int at = 0; at < LAYOUT.bytes; ++at) Bits8(block + at).value = uint8_t(words[at >> 2] >> (at & 3) * 8);
}
