// Quantised weights as shaders see them: groups of 32 in one register form, whatever the FORMAT.
// A PACKED matrix stores that form, each field in a plane of its own so that a subgroup's loads are
// wide and contiguous. A plain matrix builds it from the blocks on the way.
#include "formats.glsl"

const int REST_BITS = CODE_BITS - 4;  // And so the words of `rest`.
const int REST_WORDS = max(REST_BITS, 1);
const uint REST_MASK = (1u << REST_BITS) - 1u;
// What a byte is worth, in codes.
const float BYTE_VALUE = 1.0 / (1 << (8 - CODE_BITS));

struct Planes {
  Address top, rest, block_scales, scales;
};

// Where the fields of a packed matrix's group `index` lie.
Planes planes_of(Address matrix, Index index) {
  const uint64_t count = uint64_t(args.weight_rows) * uint(args.groups);
  const uint64_t i = uint64_t(index);
  const Address rest = matrix + 16 * count;
  const Address block_scales = rest + 4 * REST_BITS * count;
  const Address scales = block_scales + (PER_BLOCK > 1 ? count >> 1 : 0ul);
  return Planes(matrix + 16 * i, rest + 4 * REST_BITS * i, block_scales + 4 * (i >> 3), scales + 2 * i);
}

Group load_group(Index row, int index) {
  Group group = Group(uvec4(0), uvec4(0), 0u, 0u);
#if PACKED
  const Planes planes = planes_of(WEIGHTS.address, row * args.groups + index);
  group.top = Bits128(planes.top).value;
  if (REST_BITS == 2) group.rest.xy = Bits64(planes.rest).value;
  if (REST_BITS == 4) group.rest = Bits128(planes.rest).value;
  if (PER_BLOCK > 1) group.block_scales = Bits32(planes.block_scales).value;
  group.scales = load_u16(planes.scales);
#else
  const Address block = address_of(WEIGHTS, row * args.row_bytes + index / PER_BLOCK * BLOCK_BYTES);
  read_scales(block, index % PER_BLOCK, group);
  [[unroll]] for (int word = 0; word < 8; ++word) {
    uint codes = 0;
    [[dont_unroll]] for (int i = 0; i < 4; ++i) {
      codes |= code_of(block, index % PER_BLOCK * 32 + 4 * word + i) << 8 * i;
    }
    group.top[word % 4] |= (codes >> REST_BITS & 0x0f0f0f0fu) << (4 - word / 4 * 4);
    group.rest[word % REST_WORDS] |= (codes & 0x01010101u * REST_MASK) << word / REST_WORDS * REST_BITS;
  }
#endif
  return group;
}

// The bytes of weights 4 * word to 4 * word + 3.
uint bytes_of(Group group, int word) {
  const uint rest = group.rest[word % REST_WORDS] >> word / REST_WORDS * REST_BITS;
  return (group.top[word % 4] << word / 4 * 4 & 0xf0f0f0f0u) |
         (rest & 0x01010101u * REST_MASK) << (4 - REST_BITS);
}

// Those weights, exactly.
vec4 decode(Group group, int word) {
  // A byte under the exponent of 2^23 is a float at once, where a conversion is slower.
  const uint bytes = bytes_of(group, word) ^ (HAS_OFFSET ? 0u : 0x80808080u);
  const vec4 biased = uintBitsToFloat((uvec4(bytes) >> uvec4(0, 8, 16, 24) & 0xffu) | 0x4b000000u);
  precise vec4 codes = biased - (HAS_OFFSET ? 8388608.0 : 8388736.0);
  const float scale = scale_of(group, word / 4) * BYTE_VALUE;
  return HAS_OFFSET ? fma(codes, vec4(scale), vec4(-offset_of(group))) : codes * scale;
}
