// A thread moves one group from its block to the planes.
#include "groups.glsl"

void store_field(Address at, int bytes, uvec4 words) {
  if (bytes == 16) Bits128(at).value = words;
  if (bytes == 8) Bits64(at).value = words.xy;
  if (bytes == 4) Bits32(at).value = words.x;
  if (bytes == 2) Bits16(at).value = uint16_t(words.x);
  if (bytes == 1) Bits8(at).value = uint8_t(words.x);
}

void main() {
  const Index index = global_thread();
  const Index row = quotient(index, args.groups);
  if (row >= args.weight_rows) return;
  const Group group = load_group(row, int(index - row * args.groups));
  const Planes planes = planes_of(Y.address, GroupCount(index));
  store_field(planes.top, 4 * TOP_BITS, group.top);
  store_field(planes.rest, 4 * REST_BITS, group.rest);
  if ((index & (PER_BLOCK - 1)) == 0) store_field(planes.header, LAYOUT.header_bytes, uvec4(group.header));
  store_field(planes.steps, LAYOUT.packed_step_bytes, uvec4(group.steps));
}
