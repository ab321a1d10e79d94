// How a block is read by its layout, as in ops/quant/blocks.hpp. The host gives the layout as FORMAT.
#include "common.glsl"

struct Field {
  int at, bits, run;
};

struct Integers {
  Field low, high;
  int zero;
};

// Numbered as `ScaleType` is.
const int SCALE_F16 = 0, SCALE_F32 = 1, SCALE_POWER_OF_TWO = 2;

struct Layout {
  int weights, bytes, d_at, d_type;
  bool affine;
  Integers codes;
  uvec4 book;
  int group;
  Integers steps;
  int sums_at, header_bytes, packed_step_bytes;
};

const Layout LAYOUT = FORMAT;
const bool AFFINE = LAYOUT.affine;
const bool HAS_BOOK = LAYOUT.book.x != 0;
const bool HAS_STEPS = LAYOUT.steps.low.bits > 0;
const int CODE_BITS = LAYOUT.codes.low.bits + LAYOUT.codes.high.bits;
const int GROUPS = LAYOUT.weights / LAYOUT.group;
const int STEP_COUNT = HAS_STEPS ? GROUPS * (AFFINE ? 2 : 1) : 0;
const uint EACH_BYTE = 0x01010101u;

int byte_of(Field field, int i) { return field.at + i / (field.run * 8 / field.bits) * field.run + i % field.run; }
int shift_of(Field field, int i) { return i / field.run * field.bits % 8; }
uint mask_of(int bits) { return (1u << bits) - 1u; }

int book_entry(int code) {
  const uvec2 words = code < 8 ? LAYOUT.book.xy : LAYOUT.book.zw;
  return bitfieldExtract(int((code & 4) == 0 ? words.x : words.y), (code & 3) * 8, 8);
}

float d_of(uint header) {
  if (LAYOUT.d_type == SCALE_F16) return unpackHalf2x16(header).x;
  if (LAYOUT.d_type == SCALE_F32) return uintBitsToFloat(header);
  header &= 0xffu;
  return uintBitsToFloat(header < 2 ? 0x00200000u << header : (header - 1) << 23);
}
float m_of(uint header) { return unpackHalf2x16(header).y; }

// Blocks of an even size are aligned to 2 bytes.
uint load_bytes(Address at, int count) {
  if (count == 1) return load_u8(at);
  if (LAYOUT.bytes % 2 == 0) return count == 2 ? load_u16(at) : load_u16(at) | load_u16(at + 2) << 16;
  return load_u8(at) | load_u8(at + 1) << 8 | load_u8(at + 2) << 16 | load_u8(at + 3) << 24;
}

uint read_quad(Field field, Address block, int index) {
  const Address source = block + uint(byte_of(field, 4 * index));
  const int shift = shift_of(field, 4 * index);
  if (field.run > 1) return load_bytes(source, 4) >> shift & EACH_BYTE * mask_of(field.bits);
  const uint adjacent = load_bytes(source, field.bits == 4 ? 2 : 1) >> shift;
  const uvec4 values = uvec4(adjacent) >> uvec4(0, 1, 2, 3) * field.bits & mask_of(field.bits);
  return values.x | values.y << 8 | values.z << 16 | values.w << 24;
}

// Values 4 * index to 4 * index + 3, a byte each, before their zero is taken off.
uint read_quad(Integers integers, Address block, int index) {
  if (integers.low.bits == 6) {
    const Address woven = block + integers.low.at;
    const uint early = load_bytes(woven + uint(index / 2 * 4), 4);
    if (index % 2 == 0) return early & EACH_BYTE * 63;
    return (load_bytes(woven + 8, 4) >> index / 2 * 4 & EACH_BYTE * 15) | (early >> 2 & EACH_BYTE * 48);
  }
  const uint low = read_quad(integers.low, block, index);
  if (integers.low.bits == 8) return low ^ EACH_BYTE * 128;
  return integers.high.bits == 0 ? low : low | read_quad(integers.high, block, index) << integers.low.bits;
}
