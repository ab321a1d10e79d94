// The quantised formats, each a layout and a decoder. The host picks one as FORMAT.
#include "common.glsl"

// Numbered as `Format` is.
#define Q4_0 0
#define Q8_0 4
#define Q4_K 8
#define Q6_K 10

// A code fills the top of a byte, whose spare low bits are 0. Bytes then come out by masks alone.
struct Group {
  uvec4 top;          // The bytes' top nibbles: weights 0-15 high, and 16-31 low.
  uvec4 rest;         // Their further bits, if any.
  uint block_scales;  // Shared by the 8 groups of a block of 256.
  uint scales;
};

uint field(Address at, int offset, int count) { return bitfieldExtract(load_u8(at), offset, count); }

// Each format gives its sizes, and
//   code_of:      weight e of a block, as CODE_BITS bits that are signed unless HAS_OFFSET
//   read_scales:  the scales of a block's group g
//   scale_of:     that of a group's first or second half, where weight = scale * code - offset
#if FORMAT == Q4_0 || FORMAT == Q8_0
#define CODE_BITS (FORMAT == Q4_0 ? 4 : 8)
const int BLOCK_BYTES = 2 + 4 * CODE_BITS, PER_BLOCK = 1;
const bool HAS_OFFSET = false, TWO_SCALES = false;

uint code_of(Address block, int e) {
  return FORMAT == Q4_0 ? field(block + 2 + e % 16, e / 16 * 4, 4) ^ 8u : load_u8(block + 2 + e);
}
void read_scales(Address block, int g, inout Group group) { group.scales = load_u16(block); }
float scale_of(Group group, int part) { return unpackHalf2x16(group.scales).x; }
float offset_of(Group group) { return 0; }

#elif FORMAT == Q4_K
#define CODE_BITS 4
const int BLOCK_BYTES = 144, PER_BLOCK = 8;
const bool HAS_OFFSET = true, TWO_SCALES = false;

uint code_of(Address block, int e) {
  return field(block + 16 + e / 64 * 32 + e % 32, e / 32 % 2 * 4, 4);
}
void read_scales(Address block, int g, inout Group group) {
  const Address c = block + 4 + g;
  const uint s = g < 4 ? field(c, 0, 6) : field(c + 4, 0, 4) + 16 * field(c - 4, 6, 2);
  const uint u = g < 4 ? field(c + 4, 0, 6) : field(c + 4, 4, 4) + 16 * field(c, 6, 2);
  group.scales = s | u << 8;
  group.block_scales = load_u16(block) | load_u16(block + 2) << 16;
}
float scale_of(Group group, int part) {
  return unpackHalf2x16(group.block_scales).x * float(group.scales & 0xffu);
}
float offset_of(Group group) {
  return unpackHalf2x16(group.block_scales).y * float(group.scales >> 8);
}

#elif FORMAT == Q6_K
#define CODE_BITS 6
const int BLOCK_BYTES = 210, PER_BLOCK = 8;
const bool HAS_OFFSET = false, TWO_SCALES = true;

uint code_of(Address block, int e) {
  const uint low = field(block + e / 128 * 64 + e % 64, e / 64 % 2 * 4, 4);
  return (low | field(block + 128 + e / 128 * 32 + e % 32, e / 32 % 4 * 2, 2) << 4) ^ 32u;
}
void read_scales(Address block, int g, inout Group group) {
  group.scales = load_u16(block + 192 + 2 * g);
  group.block_scales = load_u16(block + 208);
}
float scale_of(Group group, int part) {
  return unpackHalf2x16(group.block_scales).x * float(bitfieldExtract(int(group.scales), 8 * part, 8));
}
float offset_of(Group group) { return 0; }
#endif
