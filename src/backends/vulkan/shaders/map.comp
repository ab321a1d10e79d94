// The elementwise driver. FORMULA is a function body on the INPUTS values x[i] of X0, X1, ... and
// the parameters p[i]. It computes in the dtype COMPUTE, or without one on the elements' bits.
//
// Without RUN, a thread takes one element, and one pipeline serves every dtype and layout. With it,
// a thread takes STEPS runs of RUN elements, each with one access to each operand. Bit i of REPEATS
// says that input i has one element for the whole run. `args.tail` elements follow the last run.
#ifdef RUN
#define Offset int
#endif

#ifndef COMPUTE
#include "cast.glsl"
#define T uint64_t
T from_element(uint64_t bits, int type) { return bits; }
uint64_t to_element(T value, int type) { return value; }
#elif INTEGERS
#include "arithmetic.glsl"
#define T COMPUTE
T from_element(uint64_t bits, int type) {
  if (type == BOOL) return T(uint(bits) != 0);
  if (size_of(type) == 8 || !is_signed(type)) return T(bits);
  return T(bitfieldExtract(int(bits), 0, 8 * size_of(type)));
}
uint64_t to_element(T value, int type) { return uint64_t(value); }
#else
#include "math.glsl"
#define T COMPUTE
#define FLOATS
T from_element(uint64_t bits, int type) {
  if (size_of(type) == 1) return type == BOOL ? T(uint(bits) != 0) : T(uint(bits));
  return DOUBLE == 1 || type == F32 ? from_bits(Bits(bits)) : widen_halves(uint(bits), type).x;
}
uint64_t to_element(T value, int type) {
  if (type == BOOL) return uint64_t(value != 0);
  return DOUBLE == 1 || type == F32 ? bits_of(value) : narrow_to_half(float(value), type);
}
#endif

T evaluate(T x[INPUTS]) {
#ifdef PARAMETERS
#ifdef FLOATS
  const T p[2] = {from_bits(Bits(args.parameters[0])), from_bits(Bits(args.parameters[1]))};
#else
  const T p[2] = {T(args.parameters[0]), T(args.parameters[1])};
#endif
#endif
  FORMULA
}

void map_element() {
  T x[INPUTS];
  [[unroll]] for (int i = 0; i < INPUTS; ++i) {
    const Operand source = INPUT(i);
    x[i] = from_element(load_bits(source, at[i + 1]), source.type);
  }
  store_bits(Y, at[0], to_element(evaluate(x), Y.type));
}

#ifndef RUN
void main() {
  if (global_thread() >= args.count) return;
  locate(global_thread());
  map_element();
}
#else
bool repeats(int i) { return (REPEATS >> i & 1) != 0; }

uvec4 load_run(Address at, int bytes) {
  if (bytes == 16) return Bits128(at).value;
  if (bytes == 8) return uvec4(Bits64(at).value, 0, 0);
  return uvec4(bytes == 4 ? Bits32(at).value : bytes == 2 ? load_u16(at) : load_u8(at), 0, 0, 0);
}

void store_run(Address at, int bytes, uvec4 run) {
  if (bytes == 16) Bits128(at).value = run;
  if (bytes == 8) Bits64(at).value = run.xy;
  if (bytes == 4) Bits32(at).value = run.x;
  if (bytes == 2) Bits16(at).value = uint16_t(run.x);
  if (bytes == 1) Bits8(at).value = uint8_t(run.x);
}

T element_of(uvec4 run, int e, int type) {
  const int size = size_of(type);
  if (size == 8) return from_element(packUint2x32(e == 0 ? run.xy : run.zw), type);
#ifdef FLOATS
  if (size == 2) return widen_halves(run[e / 2], type)[e % 2];
#endif
  return from_element(run[e * size / 4] >> e * size % 4 * 8 & ~0u >> 32 - 8 * size, type);
}

uvec4 run_of(T values[RUN], int type) {
  const int size = size_of(type);
  uvec4 run = uvec4(0);
  [[unroll]] for (int e = 0; e < RUN; ++e) {
#if defined(FLOATS) && RUN > 1
    if (size == 2) {
      if (e % 2 == 1) run[e / 2] = narrow_to_halves(vec2(values[e & ~1], values[e]), type);
      continue;
    }
#endif
    const uvec2 words = unpackUint2x32(to_element(values[e], type));
    run[e * size / 4] |= (words.x & ~0u >> max(32 - 8 * size, 0)) << e * size % 4 * 8;
    if (size == 8) run[2 * e + 1] = words.y;
  }
  return run;
}

// Straight code, which stores nothing if it meets a rare value.
bool try_run(Offset target, uvec4 runs[INPUTS]) {
#ifdef FLOATS
  careful = doubtful = false;
#endif
  T values[RUN];
  [[unroll]] for (int e = 0; e < RUN; ++e) {
    T x[INPUTS];
    [[unroll]] for (int i = 0; i < INPUTS; ++i) {
      x[i] = element_of(runs[i], repeats(i) ? 0 : e, INPUT(i).type);
    }
    values[e] = evaluate(x);
  }
#ifdef FLOATS
  careful = true;
  if (doubtful) return false;
#endif
  store_run(address_of(Y, target), RUN * size_of(Y.type), run_of(values, Y.type));
  return true;
}

void main() {
  const int count = int(args.count);
  const int first = int(WORKGROUP * (THREADS * STEPS) + gl_LocalInvocationIndex);
  uvec4 runs[STEPS][INPUTS];
  Offset targets[STEPS];
  [[unroll]] for (int s = 0; s < STEPS; ++s) {
    locate(min(first + s * THREADS, count - 1));
    targets[s] = at[0];
    [[unroll]] for (int i = 0; i < INPUTS; ++i) {
      const Operand source = INPUT(i);
      const int bytes = (repeats(i) ? 1 : RUN) * size_of(source.type);
      runs[s][i] = load_run(address_of(source, at[i + 1]), bytes);
    }
  }
  uint undone = 0;
  [[unroll]] for (int s = 0; s < STEPS; ++s) {
    const int step = first + s * THREADS;
    if (step < count ? !try_run(targets[s], runs[s]) : step == count) undone |= 1u << s;
  }
  for (; undone != 0; undone &= undone - 1) {
    const int step = first + findLSB(undone) * THREADS;
    locate(step);
    [[dont_unroll]] for (int left = step < count ? RUN : args.tail; left > 0; --left) {
      map_element();
      [[unroll]] for (int i = 0; i <= INPUTS; ++i) at[i] += i > 0 && repeats(i - 1) ? 0 : 1;
    }
  }
}
#endif
