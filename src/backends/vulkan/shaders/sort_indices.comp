// Sorts keys, each a slot above the number of its addend. A pass merges each WAYS sorted runs of
// KEYS into MERGED; the first makes its keys from INDICES. Then STARTS finds each slot's first key.
#include "common.glsl"

uint64_t key_at(Index j) {
#ifdef KEYS
  return load_bits(KEYS, j);
#else
  Index slot = load_integer(INDICES, j * args.index_step);
  const bool skipped = args.skips != 0 && slot == args.skipped;
  if (skipped || slot < 0 || slot >= args.slots) {
    if (!skipped) report_fault();
    slot = args.slots;
  }
  return uint64_t(slot << 32 | j);
#endif
}

#ifdef STARTS
void main() {
  const Index slot = global_thread();
  if (slot > args.slots) return;
  uint below = 0;
  for (uint step = 1u << findMSB(args.addends); step > 0; step /= 2) {
    if (below + step <= args.addends && key_at(below + step - 1) >> 32 < slot) below += step;
  }
  store_bits(STARTS, slot, below);
}
#else
// A key's place is the number of keys below it in the runs.
void main() {
  const Index j = global_thread();
  if (j >= args.addends) return;
  const Index first = j & -(Index(args.run_length) * WAYS);
  const uint64_t key = key_at(j);
  int below[WAYS];
  [[unroll]] for (int way = 0; way < WAYS; ++way) below[way] = 0;
  // The searches go in step, so that their loads are in flight together.
  for (int step = args.run_length; step > 0; step /= 2) {
    uint64_t probes[WAYS];
    [[unroll]] for (int way = 0; way < WAYS; ++way) {
      const Index at = first + Index(way) * args.run_length + below[way] + step - 1;
      probes[way] = key_at(below[way] + step <= args.run_length && at < args.addends ? at : j);
    }
    [[unroll]] for (int way = 0; way < WAYS; ++way) below[way] += probes[way] < key ? step : 0;
  }
  Index place = first;
  [[unroll]] for (int way = 0; way < WAYS; ++way) place += below[way];
  store_bits(MERGED, place, key);
}
#endif
