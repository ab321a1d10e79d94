// Quantised weights as shaders see them: groups of 32 in one register form, whatever the FORMAT.
// A PACKED matrix stores that form, each field in a plane of its own so that a subgroup's loads are
// wide and contiguous. A plain matrix builds it from the blocks on the way. GroupCount is a type
// that can number all the groups.
#ifdef ABSMAX
#include "nf4.glsl"
#else
#include "formats.glsl"

// A linear code fills the top of a byte, whose spare low bits are 0. Bytes then come out by masks
// alone. Codes for a book are nibbles in order.
struct Group {
  uvec4 top;    // The bytes' top 4 bits, or 2 if they have fewer.
  uvec4 rest;   // Their further bits, if any.
  uint header;  // The block's d and m.
  uint steps;   // Those of the group's one or two parts, then their offset steps.
};

// A group has as many words of each kind as a code has bits.
const int TOP_BITS = CODE_BITS < 4 ? 2 : 4;
const int REST_BITS = CODE_BITS - TOP_BITS;
const int REST_WORDS = max(REST_BITS, 1);
const uint TOP_MASK = EACH_BYTE * (256 - (256 >> TOP_BITS));
const uint REST_MASK = EACH_BYTE * ((1u << REST_BITS) - 1u);
const int PER_BLOCK = LAYOUT.weights / 32;
const int PARTS = 32 / LAYOUT.group;
const int STEP_WIDTH = STEP_COUNT / PER_BLOCK == 4 ? 4 : 8;
// What a byte is worth, in values.
const float BYTE_VALUE = HAS_BOOK ? 1 : 1.0 / (1 << (8 - CODE_BITS));

#ifndef BOOK_COPIES
#define BOOK_COPIES 1
#endif
// The entries for each pair of codes. Lanes that read different copies meet in no bank.
shared uint book[HAS_BOOK ? 256 * BOOK_COPIES : 4];

// Every thread must call it before any decodes a group.
void load_book() {
  if (!HAS_BOOK) return;
  for (int i = THREAD; i < 256; i += THREADS) {
    const uint pair = (uint(book_entry(i % 16)) & 0xffu) | (uint(book_entry(i / 16)) & 0xffu) << 8;
    [[unroll]] for (int copy = 0; copy < BOOK_COPIES; ++copy) {
      book[i * BOOK_COPIES + (copy + i) % BOOK_COPIES] = pair;
    }
  }
  barrier();
}

#ifndef ROW_GROUPS
#define ROW_GROUPS args.groups
#endif

struct Planes {
  Address top, rest, header, steps;
};

// Where the fields of a packed matrix's group `index` lie.
Planes planes_of(Address matrix, GroupCount index) {
  const uint64_t count = uint64_t(args.weight_rows) * uint(ROW_GROUPS);
  const uint64_t i = uint64_t(index);
  const int to_blocks = PER_BLOCK > 1 ? 3 : 0;
  const Address rest = matrix + 4 * TOP_BITS * count;
  const Address headers = matrix + 4 * CODE_BITS * count;
  const Address steps = headers + LAYOUT.header_bytes * (count >> to_blocks);
  return Planes(matrix + 4 * TOP_BITS * i, rest + 4 * REST_BITS * i,
                headers + LAYOUT.header_bytes * uint64_t(index >> to_blocks), steps + LAYOUT.packed_step_bytes * i);
}

layout(buffer_reference, buffer_reference_align = 2) buffer Signed16 { int16_t value; };
layout(buffer_reference, buffer_reference_align = 1) buffer Signed8 { int8_t value; };

// In one access, of up to 16 bytes. The bits above a short field are not defined: to clear them,
// NVIDIA's driver would wait for the load.
uvec4 load_field(Address at, int bytes) {
  if (bytes == 16) return Bits128(at).value;
  if (bytes == 8) return uvec4(Bits64(at).value, 0, 0);
  return uvec4(bytes == 4 ? Bits32(at).value : bytes == 2 ? uint(int(Signed16(at).value)) : bytes == 1 ? uint(int(Signed8(at).value)) : 0u, 0, 0, 0);
}

// Group `index + ahead` of a row. Loads that differ only in a constant `ahead` share their arithmetic.
Group load_group(Index row, int index, int ahead) {
  const int in_blocks = ahead / PER_BLOCK;
  index += ahead % PER_BLOCK;
#if PACKED
  const Planes planes = planes_of(WEIGHTS.address, GroupCount(uint(row)) * uint(ROW_GROUPS) + uint(index));
  const int further = in_blocks * PER_BLOCK;
  return Group(load_field(planes.top + 4 * TOP_BITS * further, 4 * TOP_BITS),
               load_field(planes.rest + 4 * REST_BITS * further, 4 * REST_BITS),
               load_field(planes.header + LAYOUT.header_bytes * in_blocks, LAYOUT.header_bytes).x,
               load_field(planes.steps + LAYOUT.packed_step_bytes * further, LAYOUT.packed_step_bytes).x);
#else
  const Address block = address_of(WEIGHTS, row * args.row_bytes + Index(index / PER_BLOCK + in_blocks) * LAYOUT.bytes);
  const int g = index % PER_BLOCK;
  Group group = Group(uvec4(0), uvec4(0), load_bytes(block + LAYOUT.d_at, LAYOUT.header_bytes), 0u);
  [[unroll]] for (int i = 0; i < STEP_COUNT / PER_BLOCK; ++i) {
    const int at = i / PARTS * GROUPS + g * PARTS + i % PARTS;
    const uint step = (read_quad(LAYOUT.steps, block, at / 4) >> at % 4 * 8) - LAYOUT.steps.zero;
    group.steps |= (step & 0xffu) << STEP_WIDTH * i;
  }
  [[unroll]] for (int word = 0; word < 8; ++word) {
    const uint codes = read_quad(LAYOUT.codes, block, 8 * g + word) ^ EACH_BYTE * LAYOUT.codes.zero;
    if (HAS_BOOK) {
      const uint pairs = codes | codes >> 4;
      group.top[word / 2] |= ((pairs & 0xffu) | (pairs >> 8 & 0xff00u)) << word % 2 * 16;
      continue;
    }
    group.top[word % TOP_BITS] |= (codes << (8 - CODE_BITS) & TOP_MASK) >> word / TOP_BITS * TOP_BITS;
    group.rest[word % REST_WORDS] |= (codes & REST_MASK) << word / REST_WORDS * REST_BITS;
  }
  return group;
#endif
}

Group load_group(Index row, int index) { return load_group(row, index, 0); }

// The bytes of weights 4 * word to 4 * word + 3, which are signed unless AFFINE.
uint bytes_of(Group group, int word) {
  if (HAS_BOOK) {
    const uint codes = group.top[word / 2] >> word % 2 * 16;
    const uint own = gl_SubgroupInvocationID % BOOK_COPIES;
    return book[(codes & 0xffu) * BOOK_COPIES + own] + 0x10000u * book[(codes >> 8 & 0xffu) * BOOK_COPIES + own];
  }
  const uint rest = group.rest[word % REST_WORDS] >> word / REST_WORDS * REST_BITS;
  return (group.top[word % TOP_BITS] << word / TOP_BITS * TOP_BITS & TOP_MASK) | (rest & REST_MASK) << (8 - CODE_BITS);
}

int step_of(Group group, int part) {
  if (!HAS_STEPS) return 1;
  return AFFINE ? int(group.steps >> STEP_WIDTH * part & mask_of(STEP_WIDTH))
                : bitfieldExtract(int(group.steps), 8 * part, 8);
}
int offset_step_of(Group group, int part) { return HAS_STEPS ? step_of(group, PARTS + part) : -1; }

// On the bits, since a device may flush a subnormal scale. `values` are whole numbers.
vec4 times_subnormal(vec4 values, uint scale) {
  const uvec4 units = uvec4(abs(values)) * (scale & 0x7fffffu);  // Of 2^-149.
  const uvec4 rounded = floatBitsToUint(vec4(units)) - (149u << 23);
  const uvec4 signs = (floatBitsToUint(values) ^ scale) & 0x80000000u;
  return uintBitsToFloat(mix(rounded, units, lessThan(units, uvec4(1u << 24))) | signs);
}

// Those weights, exactly.
vec4 decode(Group group, int word) {
  // A byte under the exponent of 2^23 is a float at once, where a conversion is slower.
  const uint bytes = bytes_of(group, word) ^ (AFFINE ? 0u : 0x80808080u);
  const vec4 biased = uintBitsToFloat((uvec4(bytes) >> uvec4(0, 8, 16, 24) & 0xffu) | 0x4b000000u);
  precise vec4 codes = biased - (AFFINE ? 8388608.0 : 8388736.0);
  const uint d = floatBitsToUint(d_of(group.header));
  if (LAYOUT.d_type != SCALE_F16 && (d & 0x7f800000u) == 0) return times_subnormal(codes, d);
  const int part = word * PARTS / 8;
  const float scale = d_of(group.header) * float(step_of(group, part)) * BYTE_VALUE;
  if (!AFFINE) return codes * scale;
  return fma(codes, vec4(scale), vec4(-(m_of(group.header) * float(offset_step_of(group, part)))));
}
#endif
