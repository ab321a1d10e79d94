// A workgroup finds the k keys of a line, and sorts them in its part of KEPT.
#include "ranking.glsl"

layout(buffer_reference, buffer_reference_align = 16) coherent buffer Keys { Key key; };

shared uint found;

float mass_at(Index i) { return 0; }

Keys kept(Index i) { return Keys(KEPT.address + Address(16 * (Index(WORKGROUP) * args.k + i))); }

void await_keys() {
  memoryBarrierBuffer();
  barrier();
}

// A bitonic network whose comparisons all run one way, so that missing keys count as the least.
void sort_descending() {
  for (Index size = 2; size >> 1 < args.k; size *= 2) {
    for (Index distance = size >> 1; distance > 0; distance >>= 1) {
      for (Index i = THREAD; i < args.k; i += THREADS) {
        const Index j = i ^ (2 * distance == size ? size - 1 : distance);
        if (j < i || j >= args.k) continue;
        const Key early = kept(i).key;
        const Key late = kept(j).key;
        if (precedes(early, late)) continue;
        kept(i).key = late;
        kept(j).key = early;
      }
      await_keys();
    }
  }
}

void main() {
  locate(WORKGROUP);
  line = advanced(X, at[0]);
  if (THREAD == 0) found = 0;
  const Key bound = cutoff_for_count(args.k);
  barrier();
  for (Index i = THREAD; i < args.width; i += THREADS) {
    const Key key = key_at(i);
    if (precedes(bound, key)) continue;
    const uint slot = atomicAdd(found, 1);
    kept(slot).key = key;
  }
  await_keys();
  sort_descending();
  for (Index i = THREAD; i < args.k; i += THREADS) {
    const Index index = index_of(kept(i).key);
    store_bits(INDICES, at[1] + i * args.result_step, uint64_t(index));
    store_bits(VALUES, at[1] + i * args.result_step, load_bits(line, index * args.x_step));
  }
}
