// What every shader builds on: memory by address, dtypes, walks and reductions.
//
// The host defines THREADS, SUBGROUP, the `args` block, a macro in capitals for each operand, and
// whatever else a shader's first comment names. Strides count elements.
#ifndef COMMON_GLSL
#define COMMON_GLSL

layout(local_size_x = THREADS) in;

#define Index int64_t
#define Address uint64_t
#if DOUBLE
#define Real double
#define Real4 dvec4
#else
#define Real float
#define Real4 vec4
#endif

// Numbered as `DType` is.
const int F64 = 0, F32 = 1, F16 = 2, BF16 = 3, U8 = 4, I8 = 5, I16 = 6, I32 = 7, U32 = 8, I64 = 9,
          F8E4M3 = 10, BOOL = 11;

// Where `type` is a constant, the driver folds away the branches on it below.
struct Operand {
  Address address;
  int type;
};

layout(buffer_reference, buffer_reference_align = 1) buffer Bits8 { uint8_t value; };
layout(buffer_reference, buffer_reference_align = 2) buffer Bits16 { uint16_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Bits32 { uint value; };
layout(buffer_reference, buffer_reference_align = 8) buffer Bits64 { uvec2 value; };
layout(buffer_reference, buffer_reference_align = 16) buffer Bits128 { uvec4 value; };

// One word in shared memory, as element 0. NVIDIA's driver aligns shared arrays only to their elements,
// yet loads matrices from them 16 bytes at a time. So beside a matrix, all sizes are multiples of that.
#define Flag uvec4

#define INFINITY Real(uintBitsToFloat(0x7f800000u))
// Full subgroups, numbered in order, so that neighbouring threads can exchange values.
#define THREAD int(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID)
// Large dispatches come in slices.
#define WORKGROUP (uint(pushed.first_workgroup) + gl_WorkGroupID.x)

#define EACH(i, count) [[unroll]] for (int i = 0; i < (count); ++i)

// NVIDIA's driver may leave loops rolled, and so keep what they index in memory: large ones in a shader
// with bf16 matrices, and in some shaders all. These are written out. CALL_EACH calls `function`
// with each number below `count`, which is at most 64. For CALL_FEW it is at most 16, and for REPEAT 4.
// The driver inlines even the calls that are never made, so nesting them slows its compiler greatly.
#ifdef SOFTWARE
#define CALL_EACH(function, count) for (int each = 0; each < (count); ++each) function(each)
#define CALL_FEW CALL_EACH
#define REPEAT(i, count, statement) for (int i = 0; i < (count); ++i) { statement; }
#else
#define CALL_1(f, n, i) if (i < (n)) f(i);
#define CALL_4(f, n, i) CALL_1(f, n, i) CALL_1(f, n, i + 1) CALL_1(f, n, i + 2) CALL_1(f, n, i + 3)
#define CALL_16(f, n, i) CALL_4(f, n, i) CALL_4(f, n, i + 4) CALL_4(f, n, i + 8) CALL_4(f, n, i + 12)
#define CALL_EACH(f, n) { CALL_16(f, n, 0) CALL_16(f, n, 16) CALL_16(f, n, 32) CALL_16(f, n, 48) }
#define CALL_FEW(f, n) { CALL_16(f, n, 0) }
#define REPEAT_1(i, n, at, s) if (at < (n)) { int i = at; s; }
#define REPEAT(i, n, s) { REPEAT_1(i, n, 0, s) REPEAT_1(i, n, 1, s) REPEAT_1(i, n, 2, s) REPEAT_1(i, n, 3, s) }
#endif

Index global_thread() { return Index(WORKGROUP) * THREADS + THREAD; }
int ceil_div(int a, int b) { return (a + b - 1) / b; }

// No GPU divides 64-bit integers in hardware. Both must be non-negative.
Index quotient(Index a, Index b) { return (a | b) >> 32 == 0 ? Index(uint(a) / uint(b)) : a / b; }

int size_of(int type) {
  if (type == F64 || type == I64) return 8;
  if (type == F32 || type == I32 || type == U32) return 4;
  return type == F16 || type == BF16 || type == I16 ? 2 : 1;
}
bool is_integer(int type) { return type >= U8 && type <= I64; }
bool is_signed(int type) { return type != U8 && type != U32; }

Address address_of(Operand x, Index i) { return x.address + Address(i * size_of(x.type)); }

uint load_u8(Address at) { return uint(Bits8(at).value); }
uint load_u16(Address at) { return uint(Bits16(at).value); }

uint64_t load_bits(Operand x, Index i) {
  const Address at = address_of(x, i);
  const int size = size_of(x.type);
  if (size == 8) return packUint2x32(Bits64(at).value);
  return size == 4 ? Bits32(at).value : size == 2 ? load_u16(at) : load_u8(at);
}

void store_bits(Operand x, Index i, uint64_t bits) {
  const Address at = address_of(x, i);
  const int size = size_of(x.type);
  if (size == 8) Bits64(at).value = unpackUint2x32(bits);
  if (size == 4) Bits32(at).value = uint(bits);
  if (size == 2) Bits16(at).value = uint16_t(uint(bits));
  if (size == 1) Bits8(at).value = uint8_t(uint(bits));
}

Index as_integer(uint64_t bits, int type) {
  const int spare = 64 - 8 * size_of(type);
  return is_signed(type) ? Index(bits << spare) >> spare : Index(bits);
}
Index load_integer(Operand x, Index i) { return as_integer(load_bits(x, i), x.type); }

vec2 widen_halves(uint pair, int type) {
  return type == F16 ? unpackHalf2x16(pair) : uintBitsToFloat(uvec2(pair << 16, pair & 0xffff0000u));
}

// Vulkan leaves the rounding of its own conversions open. It can promise ties to even for f16
// alone, and the rest is integer arithmetic. The result is the upper half.
uint rounded_to_bf16(float value) {
  const uint bits = floatBitsToUint(value);
  return mix(bits + 0x7fffu + (bits >> 16 & 1u), 0x7fffffffu, isnan(value));
}

uint narrow_to_half(float value, int type) {
  if (type == BF16) return rounded_to_bf16(value) >> 16;
#if ROUNDS_F16
  return packFloat2x16(f16vec2(value, 0));
#else
  const uint bits = floatBitsToUint(value);
  const uint magnitude = bits & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return 0x7fffu;
  uint code = min((magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1u)) >> 13, 0x7c00u);
  if (magnitude < 113u << 23) code = uint(roundEven(abs(value) * 16777216.0));
  return code | (bits >> 16 & 0x8000u);
#endif
}

uint narrow_to_halves(vec2 values, int type) {
  if (type == BF16) {
    return rounded_to_bf16(values.x) >> 16 | (rounded_to_bf16(values.y) & 0xffff0000u);
  }
#if ROUNDS_F16
  return packFloat2x16(f16vec2(values));
#else
  return narrow_to_half(values.x, F16) | narrow_to_half(values.y, F16) << 16;
#endif
}

// As they would be stored. A driver may drop a conversion to f16 and back, so the bits pass through
// a zero that it cannot know of.
vec2 rounded_as(vec2 values, int type) {
  if (type == F32) return values;
  return widen_halves(narrow_to_halves(values, type) | uint(pushed.first_workgroup >> 32), type);
}
vec4 rounded_as(vec4 values, int type) { return vec4(rounded_as(values.xy, type), rounded_as(values.zw, type)); }
float rounded_as(float value, int type) { return rounded_as(vec2(value, 0), type).x; }

Real load(Operand x, Index i) {
  const Address at = address_of(x, i);
#if HAS_F64
  if (x.type == F64) return Real(packDouble2x32(Bits64(at).value));
#endif
  return x.type == F32 ? uintBitsToFloat(Bits32(at).value) : widen_halves(load_u16(at), x.type).x;
}

void store(Operand x, Index i, Real value) {
  const Address at = address_of(x, i);
#if HAS_F64
  if (x.type == F64) Bits64(at).value = unpackDouble2x32(double(value));
#endif
  if (x.type == F32) Bits32(at).value = floatBitsToUint(float(value));
  if (x.type == F16 || x.type == BF16) {
    Bits16(at).value = uint16_t(narrow_to_half(float(value), x.type));
  }
}

// Four elements in one access. They must be aligned to their size, and not f64.
vec4 load4(Operand x, Index i) {
  if (x.type == F32) return uintBitsToFloat(Bits128(address_of(x, i)).value);
  const uvec2 pairs = Bits64(address_of(x, i)).value;
  return vec4(widen_halves(pairs.x, x.type), widen_halves(pairs.y, x.type));
}

void store4(Operand x, Index i, vec4 values) {
  if (x.type == F32) {
    Bits128(address_of(x, i)).value = floatBitsToUint(values);
  } else {
    Bits64(address_of(x, i)).value =
        uvec2(narrow_to_halves(values.xy, x.type), narrow_to_halves(values.zw, x.type));
  }
}

Operand advanced(Operand x, Index elements) { return Operand(address_of(x, elements), x.type); }

// Elements `first` to `first + 3` of a line, with zeros from `width` on. ALIGNED promises a step
// of 1 and whole, aligned runs. It changes only the instructions used, never a result.
#ifdef ALIGNED
Real4 read_run(Operand line, Index first, Index width, Index step) {
  Real4 values = Real4(0);
#if ALIGNED
  if (first < width) values = load4(line, first);
#else
  [[dont_unroll]] for (int i = 0; i < 4; ++i) {
    if (first + i < width) values[i] = load(line, (first + i) * step);
  }
#endif
  return values;
}

void write_run(Operand line, Index first, Index width, Index step, Real4 values) {
#if ALIGNED
  if (first < width) store4(line, first, values);
#else
  [[dont_unroll]] for (int i = 0; i < 4; ++i) {
    if (first + i < width) store(line, (first + i) * step, values[i]);
  }
#endif
}
#endif

// A walk over RANK axes, innermost first, by WALKERS operands. A shader whose host has checked
// that everything fits may first define Offset as int.
#ifdef RANK
#ifdef Offset
int steps_outside(int step, int extent) { return int(uint(step) / uint(extent)); }
#else
#define Offset Index
#define steps_outside quotient
#endif
Offset at[WALKERS];

// Sets `at` to where each operand is at a step of the walk.
void locate(Offset step) {
  [[unroll]] for (int i = 0; i < WALKERS; ++i) at[i] = 0;
  [[unroll]] for (int axis = 0; axis < RANK; ++axis) {
    const Offset extent = Offset(args.extents[axis]);
    const Offset outer = axis + 1 < RANK ? steps_outside(step, extent) : 0;
    const Offset position = step - outer * extent;
    [[unroll]] for (int i = 0; i < WALKERS; ++i) {
      at[i] += position * Offset(args.strides[axis * WALKERS + i]);
    }
    step = outer;
  }
}
#endif

#ifdef FAULT
// A bad value in a tensor. The host finds it at the next synchronisation.
void report_fault() { Bits32(Address(args.fault)).value = FAULT; }
#endif

#if REDUCES
shared Real by_subgroup[THREADS / SUBGROUP];

// Every thread must call these, and gets the result.
Real workgroup_reduce(Real value, bool maximum) {
  value = maximum ? subgroupMax(value) : subgroupAdd(value);
  barrier();
  if (subgroupElect()) by_subgroup[gl_SubgroupID] = value;
  barrier();
  precise Real total = by_subgroup[0];
  for (int i = 1; i < THREADS / SUBGROUP; ++i) {
    total = maximum ? max(total, by_subgroup[i]) : total + by_subgroup[i];
  }
  return total;
}
Real workgroup_sum(Real value) { return workgroup_reduce(value, false); }
Real workgroup_max(Real value) { return workgroup_reduce(value, true); }
#endif

#endif
