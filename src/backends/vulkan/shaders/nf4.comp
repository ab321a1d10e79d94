// Into and out of NF4, for any block size. The operands that the host gives say which step it is.
#include "nf4.glsl"

#ifdef WEIGHTS
// A thread decodes a byte, of the rows that IDS names or else of all.
void main() {
  load_book();
  const Index byte = global_thread();
  if (byte >= args.count) return;
  Index source = byte;
#ifdef IDS
  const Index entry = quotient(byte, args.row_bytes);
  const Index row = load_integer(IDS, entry);
  if (row < 0 || row >= args.weight_rows) {
    report_fault();
    return;
  }
  source += (row - entry) * args.row_bytes;
#endif
  const vec2 weights = weights_of_byte(source);
  store(Y, 2 * byte, weights.x);
  store(Y, 2 * byte + 1, weights.y);
}

#elif defined(CODES)
// A thread encodes a byte, once the scales are known.
void main() {
  if (global_thread() >= args.count) return;
  uint codes = 0;
  for (int i = 0; i < 2; ++i) {
    const Index k = 2 * global_thread() + i;
    const float scale = scale_at(k);
    const float unit = scale > 0 && !isinf(scale) ? float(load(X, k)) / scale : 0;
    uint code = 0;
    [[unroll]] for (int entry = 0; entry < 15; ++entry) {
      code += unit > (NF4_ENTRIES[entry] + NF4_ENTRIES[entry + 1]) / 2 ? 1 : 0;
    }
    codes |= code << shift_of(i);
  }
  Bits8(CODES.address + global_thread()).value = uint8_t(codes);
}

#else
// A thread finds a block's scale. As integers, magnitudes keep their order and NaN is on top.
void main() {
  if (global_thread() >= args.count) return;
  uint bits = 0;
  for (Index i = 0; i < args.block_size; ++i) {
    bits = max(bits, floatBitsToUint(float(load(X, global_thread() * args.block_size + i))) & 0x7fffffffu);
  }
  Bits32(address_of(ABSMAX, global_thread())).value = bits;
}
#endif
