// A thread encodes one block, by the method of ops/quant/encode.hpp.
#include "formats.glsl"

Index first;
Address block;

float weight(int e) { return float(load(X, first + e)); }
float inverse_of(float x) { return x != 0 ? 1 / x : 0; }
float nearest(float x, float low, float high) { return isnan(x) ? low : roundEven(clamp(x, low, high)); }
float farther(float found, float x) { return abs(x) > abs(found) ? x : found; }
void put_byte(int at, uint value) { Bits8(block + at).value = uint8_t(value); }

float extreme(int begin, int count) {
  float found = 0;
  for (int e = begin; e < begin + count; ++e) found = farther(found, weight(e));
  return found;
}

// Stores a scale, or NaN if a weight is not finite, and returns it as it was stored.
float put_scale(int at, float scale) {
  uint bits = narrow_to_half(scale, F16);
  for (int e = 0; e < 32 * PER_BLOCK; ++e) {
    if (isnan(weight(e)) || isinf(weight(e))) bits = 0x7e00u;
  }
  Bits16(block + at).value = uint16_t(bits);
  return unpackHalf2x16(bits).x;
}

// The scale and offset of the best of several least-squares fits to a group.
vec2 fit_group(int begin, int count, float low, float high) {
  float lowest = 0;
  float highest = weight(begin);
  float sum_x = 0;
  for (int e = begin; e < begin + count; ++e) {
    lowest = min(lowest, weight(e));
    highest = max(highest, weight(e));
    sum_x += weight(e);
  }
  const float origin = HAS_OFFSET ? lowest : 0;
  const float per_unit = inverse_of(HAS_OFFSET ? highest - lowest : -extreme(begin, count));
  vec2 best = vec2(0, -origin);
  float best_gain = 0;
  for (int candidate = -12; candidate < 12; ++candidate) {
    const float per_step = per_unit * ((HAS_OFFSET ? high : -low) + 0.1 * candidate);
    vec3 sums = vec3(0);  // Of q, q * q and q * x.
    [[unroll]] for (int i = 0; i < count; ++i) {
      const float x = weight(begin + i);
      const float q = nearest((x - origin) * per_step, low, high);
      sums += q * vec3(1, q, x);
    }
    vec2 fit = vec2(sums.z * inverse_of(sums.y), 0);
    const float spread = count * sums.y - sums.x * sums.x;
    if (HAS_OFFSET && spread > 0) {
      const float scale = (count * sums.z - sums.x * sum_x) / spread;
      const float offset = (scale * sums.x - sum_x) / count;
      if (offset > 0) fit = vec2(scale, offset);
    }
    const float gain = fit.x * sums.z - fit.y * sum_x;
    if (gain > best_gain) {
      best_gain = gain;
      best = fit;
    }
  }
  return best;
}

#if FORMAT == Q4_0
void encode() {
  const float d = extreme(0, 32) * -0.125;
  put_scale(0, d);
  for (int e = 0; e < 16; ++e) {
    precise vec2 steps = vec2(weight(e), weight(e + 16)) * inverse_of(d) + 8.5;
    const uvec2 codes = uvec2(clamp(steps, 0, 15));
    put_byte(2 + e, codes.x | codes.y << 4);
  }
}
#elif FORMAT == Q8_0
void encode() {
  const float d = abs(extreme(0, 32)) / 127;
  put_scale(0, d);
  for (int e = 0; e < 32; ++e) {
    const float steps = clamp(weight(e) * inverse_of(d), -127, 127);
    put_byte(2 + e, uint(int(steps + sign(steps) * 0.49999997)));
  }
}
#elif FORMAT == Q4_K
void encode() {
  vec2 fits[8];
  vec2 largest = vec2(0);
  for (int g = 0; g < 8; ++g) {
    fits[g] = fit_group(32 * g, 32, 0, 15);
    largest = vec2(farther(largest.x, fits[g].x), farther(largest.y, fits[g].y));
  }
  const vec2 units = vec2(put_scale(0, largest.x / 63), put_scale(2, largest.y / 63));
  uvec2 steps[8];
  for (int g = 0; g < 8; ++g) {
    steps[g] = uvec2(nearest(fits[g].x * inverse_of(units.x), 0, 63),
                     nearest(fits[g].y * inverse_of(units.y), 0, 63));
    fits[g] = units * vec2(steps[g]);
  }
  for (int g = 0; g < 4; ++g) {
    const uvec2 early = steps[g] | steps[g + 4] / 16 << 6;
    put_byte(4 + g, early.x);
    put_byte(8 + g, early.y);
    put_byte(12 + g, steps[g + 4].x % 16 | steps[g + 4].y % 16 << 4);
  }
  for (int at = 0; at < 128; ++at) {
    uint codes = 0;
    [[unroll]] for (int nibble = 0; nibble < 2; ++nibble) {
      const int g = at / 32 * 2 + nibble;
      const float x = weight(32 * g + at % 32);
      codes |= uint(nearest((x + fits[g].y) * inverse_of(fits[g].x), 0, 15)) << 4 * nibble;
    }
    put_byte(16 + at, codes);
  }
}
#elif FORMAT == Q6_K
void encode() {
  float scales[16];
  float largest = 0;
  for (int g = 0; g < 16; ++g) {
    scales[g] = fit_group(16 * g, 16, -32, 31).x;
    largest = farther(largest, scales[g]);
  }
  const float unit = put_scale(208, largest / -128);
  for (int g = 0; g < 16; ++g) {
    const float steps = nearest(scales[g] * inverse_of(unit), -128, 127);
    put_byte(192 + g, uint(int(steps)));
    scales[g] = unit * steps;
  }
  for (int at = 0; at < 64; ++at) {
    // Four weights, 32 apart, share a byte of high bits and two of low ones.
    uvec4 codes;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const int e = at / 32 * 128 + at % 32 + 32 * i;
      codes[i] = uint(nearest(weight(e) * inverse_of(scales[e / 16]), -32, 31) + 32);
    }
    const uvec2 low = codes.xy % 16 | codes.zw % 16 << 4;
    const uvec4 high = codes / 16 << uvec4(0, 2, 4, 6);
    put_byte(at / 32 * 64 + at % 32, low.x);
    put_byte(at / 32 * 64 + at % 32 + 32, low.y);
    put_byte(128 + at, high.x | high.y | high.z | high.w);
  }
}
#endif

void main() {
  if (global_thread() >= args.count) return;
  first = global_thread() * 32 * PER_BLOCK;
  block = address_of(Y, global_thread() * BLOCK_BYTES);
  encode();
}
