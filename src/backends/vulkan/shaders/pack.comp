// A thread moves one group from its block to the planes.
#include "groups.glsl"

void main() {
  const Index index = global_thread();
  const Index row = quotient(index, args.groups);
  if (row >= args.weight_rows) return;
  const Group group = load_group(row, int(index - row * args.groups));
  const Planes planes = planes_of(Y.address, index);
  Bits128(planes.top).value = group.top;
  if (REST_BITS == 2) Bits64(planes.rest).value = group.rest.xy;
  if (REST_BITS == 4) Bits128(planes.rest).value = group.rest;
  if (PER_BLOCK > 1 && (index & 7) == 0) Bits32(planes.block_scales).value = group.block_scales;
  Bits16(planes.scales).value = uint16_t(group.scales);
}
