// TOKENS rows of X against a weight that is streamed once. Each subgroup owns whole rows of the
// weight, ROWS at a time, and a lane keeps ROWS * STEPS loads in flight. A token's arithmetic does
// not depend on TOKENS. BIAS_ROW is optional.
#ifdef FORMAT
#include "groups.glsl"

// Quantised weights meet x in 8 bits. Each workgroup rounds x for itself, which costs less than a
// dispatch that would do it once. There is room for CAPACITY groups a token.
#define Weights Group
struct Activations {
  uvec4 halves[2];
  // The bits of what a code times a weight's byte is worth; and the sum of the codes, or with two
  // parts, of each part's in 16 bits.
  ivec2 totals;
};

shared uvec4 codes[2][TOKENS * CAPACITY];
shared ivec2 totals[TOKENS * CAPACITY];

// `w` holds unsigned bytes if AFFINE.
int dot_bytes(uint w, uint x, int sum) {
#if INTEGER_DOT
  return sum + (AFFINE ? dotPacked4x8EXT(w, int(x)) : dotPacked4x8EXT(int(w), int(x)));
#else
  [[unroll]] for (int at = 0; at < 32; at += 8) {
    const int weight = AFFINE ? int(bitfieldExtract(w, at, 8)) : bitfieldExtract(int(w), at, 8);
    sum += weight * bitfieldExtract(int(x), at, 8);
  }
  return sum;
#endif
}

// Two threads share a group.
void prepare(Index first_token, int tokens) {
  load_book();
  const Operand x = advanced(X, first_token * args.groups * 32);
  const int parts = 2 * tokens * args.groups;
  for (int base = 0; base < parts; base += THREADS) {
    const int part = base + THREAD;
    vec4 values[4];
    uvec4 highest = uvec4(0);  // As integers, magnitudes keep their order and NaN is on top.
    [[unroll]] for (int i = 0; i < 4; ++i) {
      values[i] = load4(x, min(part, parts - 1) * 16 + 4 * i);
      highest = max(highest, floatBitsToUint(values[i]) & 0x7fffffffu);
    }
    const uint own = max(max(highest.x, highest.y), max(highest.z, highest.w));
    const float largest = uintBitsToFloat(max(own, subgroupShuffleXor(own, 1)));
    const float per_step = largest > 1e-36 ? 127 / largest : 0;
    uvec4 words;
    int sum = 0;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      // Adding 1.5 * 2^23 rounds, and leaves the integer in the low byte.
      const uvec4 bytes = floatBitsToUint(fma(values[i], vec4(per_step), vec4(12582912.0))) & 0xffu;
      words[i] = bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
      if (AFFINE) sum = dot_bytes(0x01010101u, words[i], sum);
    }
    if (AFFINE) {
      const int other = subgroupShuffleXor(sum, 1);
      sum = PARTS == 1 ? (sum + other) * int(1 / BYTE_VALUE) : bitfieldInsert(sum, other, 16, 16);
    }
    if (part < parts) {
      precise float step = largest * (BYTE_VALUE / 127);
      codes[part & 1][part >> 1] = words;
      if ((part & 1) == 0) totals[part >> 1] = ivec2(floatBitsToInt(step), sum);
    }
  }
  barrier();
}

Weights load_weights(Index row, int group) { return load_group(row, group); }

Activations load_activations(int token, int group) {
  const int at = token * args.groups + group;
  return Activations(uvec4[2](codes[0][at], codes[1][at]), totals[at]);
}

// For each part of a group.
ivec2 dot_parts(Weights group, Activations x) {
  // Unsigned codes can stay where they lie in their bytes, with one shift for a turn of words.
  const bool in_place = AFFINE && REST_BITS == 0;
  ivec2 dots = ivec2(0);
  [[unroll]] for (int first = 0; first < 8; first += TOP_BITS) {
    int turn = 0;
    [[unroll]] for (int word = first; word < first + TOP_BITS; ++word) {
      const uint bytes = in_place ? group.top[word - first] & TOP_MASK >> first : bytes_of(group, word);
      turn = dot_bytes(bytes, x.halves[word / 4][word % 4], turn);
    }
    dots[first * PARTS / 8] += in_place ? turn << first : turn;
  }
  return dots;
}

float accumulate(Weights group, Activations x, float sum) {
  const ivec2 dots = dot_parts(group, x);
  int product = 0;
  int offset = 0;
  [[unroll]] for (int part = 0; part < PARTS; ++part) {
    product += step_of(group, part) * dots[part];
    const int codes = PARTS == 1 ? x.totals.y : bitfieldExtract(x.totals.y, 16 * part, 16);
    if (AFFINE) offset += offset_step_of(group, part) * codes;
  }
  precise float total = d_of(group.header) * float(product);
  // One part's sum comes in the bytes' unit. Two would not fit.
  if (AFFINE) total = fma(m_of(group.header) * (PARTS == 1 ? -1 : -1 / BYTE_VALUE), float(offset), total);
  precise float result = fma(total, intBitsToFloat(x.totals.x), sum);
  return result;
}

#elif defined(NF4_RUN)
#include "nf4.glsl"

// NF4 meets x as it lies. A group is a word of 8 codes with one scale, or else a byte.
Index own_first_token;
void prepare(Index first_token, int tokens) {
  own_first_token = first_token;
  load_book();
}

#if NF4_RUN == 8
struct Weights {
  uint codes;
  float scale;
};
#define Activations mat2x4

Weights load_weights(Index row, int group) {
  const uint at = uint(row) * uint(args.groups) + uint(group);
  const uint scale = Bits32(ABSMAX.address + 4 * uint64_t(at >> (args.block_shift - 3))).value;
  return Weights(Bits32(WEIGHTS.address + 4 * uint64_t(at)).value, uintBitsToFloat(scale));
}

Activations load_activations(int token, int group) {
  const Operand x = advanced(X, ((own_first_token + token) * args.groups + group) * 8);
  return mat2x4(load4(x, 0), load4(x, 4));
}

float accumulate(Weights w, Activations x, float sum) {
  precise float total = 0;
  [[unroll]] for (int i = 0; i < 8; ++i) {
    total = fma(book[w.codes >> 4 * (i ^ (1 - LOW_FIRST)) & 15], x[i / 4][i % 4], total);
  }
  precise float result = fma(total, w.scale, sum);
  return result;
}
#else
#define Weights Index
#define Activations vec2

// The book is not there yet when the first weights are asked for.
Weights load_weights(Index row, int group) { return row * args.groups + group; }

Activations load_activations(int token, int group) {
  const Index first = ((own_first_token + token) * args.groups + group) * 2;
  return vec2(load(X, first), load(X, first + 1));
}

float accumulate(Weights at, Activations x, float sum) {
  const vec2 w = weights_of_byte(at);
  precise float result = fma(w.y, x.y, fma(w.x, x.x, sum));
  return result;
}
#endif

#else
#include "common.glsl"

// Float weights come 8 to a group, and meet x as it lies.
struct Eight {
  uvec4 words[2];  // Halves fill only the first.
};
#define Weights Eight
#define Activations Eight

Eight load_eight(Operand x, Index first) {
  const Address at = address_of(x, first);
  return Eight(uvec4[2](Bits128(at).value, x.type == F32 ? Bits128(at + 16).value : uvec4(0)));
}

float element(Eight run, int type, int i) {
  if (type == F32) return uintBitsToFloat(run.words[i / 4][i % 4]);
  return widen_halves(run.words[0][i / 2], type)[i % 2];
}

Index own_first_token;
void prepare(Index first_token, int tokens) { own_first_token = first_token; }

Weights load_weights(Index row, int group) {
  return load_eight(WEIGHTS, row * args.row_stride + 8 * group);
}

Activations load_activations(int token, int group) {
  return load_eight(X, ((own_first_token + token) * args.groups + group) * 8);
}

float accumulate(Weights w, Activations x, float sum) {
  precise float result = sum;
  [[unroll]] for (int i = 0; i < 8; ++i) {
    result = fma(element(w, WEIGHTS.type, i), element(x, X.type, i), result);
  }
  return result;
}
#endif

Weights weights[STEPS][ROWS];

int group_at(int base, int step) { return base + SUBGROUP * step + int(gl_SubgroupInvocationID); }

// Loads past an edge repeat the last row or group, and are not used.
void fetch(int row, int base) {
  [[unroll]] for (int step = 0; step < STEPS; ++step) {
    [[unroll]] for (int r = 0; r < ROWS; ++r) {
      weights[step][r] = load_weights(min(row + r, args.weight_rows - 1),
                                      min(group_at(base, step), args.groups - 1));
    }
  }
}

void main() {
  const Index first_token = Index(WORKGROUP / uint(args.teams)) * TOKENS;
  const int tokens = TOKENS == 1 ? 1 : int(min(args.tokens - first_token, Index(TOKENS)));
  // Neighbouring rows go to different workgroups, so that the last, partial round is spread evenly.
  const int row_step = args.teams * (THREADS / SUBGROUP) * ROWS;
  int row = (int(gl_SubgroupID) * args.teams + int(WORKGROUP % uint(args.teams))) * ROWS;
  fetch(row, 0);
  prepare(first_token, tokens);

  for (; row < args.weight_rows; row += row_step) {
    float sums[TOKENS * ROWS];
    [[unroll]] for (int i = 0; i < TOKENS * ROWS; ++i) sums[i] = 0;
    for (int base = 0; base < args.groups; base += SUBGROUP * STEPS) {
      [[unroll]] for (int step = 0; step < STEPS; ++step) {
        [[unroll]] for (int t = 0; t < TOKENS; ++t) {
          if (group_at(base, step) < args.groups && t < tokens) {
            const Activations x = load_activations(t, group_at(base, step));
            [[unroll]] for (int r = 0; r < ROWS; ++r) {
              sums[t * ROWS + r] = accumulate(weights[step][r], x, sums[t * ROWS + r]);
            }
          }
        }
      }
      const bool row_goes_on = base + SUBGROUP * STEPS < args.groups;
      if (row_goes_on || row + row_step < args.weight_rows) {
        fetch(row_goes_on ? row : row + row_step, row_goes_on ? base + SUBGROUP * STEPS : 0);
      }
    }
    [[unroll]] for (int i = 0; i < TOKENS * ROWS; ++i) {
      float sum = subgroupAdd(sums[i]);
      const int column = row + i % ROWS;
      if (gl_SubgroupInvocationID == 0 && i / ROWS < tokens && column < args.weight_rows) {
#ifdef BIAS_ROW
        sum += load(BIAS_ROW, column * args.bias_stride);
#endif
        store(Y, (first_token + i / ROWS) * args.weight_rows + column, sum);
      }
    }
  }
}
