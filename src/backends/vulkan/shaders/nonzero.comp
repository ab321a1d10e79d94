// Each subgroup takes a span of X, as `gpu::NonzeroPlan` says. The first pass fills COUNTS. In the
// second, each element writes one entry of POSITIONS: its own, or a zero of the tail.
#include "common.glsl"

// Loads that are in flight together. Their running counts share two words, a byte each.
const int BATCH = 8;
const int SUBGROUPS = THREADS / SUBGROUP;
#define LANE gl_SubgroupInvocationID

// A byte for each of this lane's elements in the batch: 1 if it is not zero.
uvec2 test_batch(uint first, uint end) {
  uint64_t values[BATCH];
  [[unroll]] for (int i = 0; i < BATCH; ++i) {
    locate(Index(min(first + i * SUBGROUP + LANE, end - 1)));
    values[i] = load_bits(X, at[0]);
  }
  uvec2 flags = uvec2(0);
  [[unroll]] for (int i = 0; i < BATCH; ++i) {
    const bool set = first + i * SUBGROUP + LANE < end && (values[i] & uint64_t(args.mask)) != 0;
    flags[i / 4] |= uint(set) << i % 4 * 8;
  }
  return flags;
}

uint byte_of(uvec2 bytes, int i) { return bytes[i / 4] >> i % 4 * 8 & 0xffu; }
uint count_at(uint i) { return uint(load_bits(COUNTS, Index(i))); }

shared uint by_subgroup[SUBGROUPS];

void main() {
  const uint begin = (WORKGROUP * SUBGROUPS + gl_SubgroupID) * args.span;
  const uint end = min(begin + args.span, uint(args.count));
  const uint own_counts = args.workgroups + WORKGROUP * SUBGROUPS;
#ifdef POSITIONS
  uint total = 0;
  uint next = 0;
  for (uint i = LANE; i < gl_SubgroupID; i += SUBGROUP) next += count_at(own_counts + i);
  for (uint i = LANE; i < args.workgroups; i += SUBGROUP) {
    total += count_at(i);
    if (i < WORKGROUP) next += count_at(i);
  }
  total = subgroupAdd(total);
  next = subgroupAdd(next);
  if (global_thread() == 0) store_bits(TOTAL, 0, total);
  for (uint first = begin; first < end; first += BATCH * SUBGROUP) {
    const uvec2 flags = test_batch(first, end);
    const uvec2 before = subgroupExclusiveAdd(flags);
    const uvec2 all = subgroupShuffle(before + flags, SUBGROUP - 1);
    [[unroll]] for (int i = 0; i < BATCH; ++i) {
      const uint position = first + i * SUBGROUP + LANE;
      const uint earlier = next + byte_of(before, i);
      const bool set = byte_of(flags, i) != 0;
      const Index place = Index(set ? earlier : total + position - earlier);
      if (position < end) store_bits(POSITIONS, place * args.positions_step, set ? position : 0);
      next += byte_of(all, i);
    }
  }
#else
  uint found = 0;
  for (uint first = begin; first < end; first += BATCH * SUBGROUP) {
    const ivec2 counts = bitCount(test_batch(first, end));
    found += counts.x + counts.y;
  }
  found = subgroupAdd(found);
  if (LANE == 0) {
    by_subgroup[gl_SubgroupID] = found;
    store_bits(COUNTS, Index(own_counts + gl_SubgroupID), found);
  }
  barrier();
  if (THREAD != 0) return;
  for (int i = 1; i < SUBGROUPS; ++i) found += by_subgroup[i];
  store_bits(COUNTS, Index(WORKGROUP), found);
#endif
}
