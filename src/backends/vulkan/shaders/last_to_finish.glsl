// Lets the last of the workgroups that share a tile merge what they all wrote to coherent memory.
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Counter { uint finished; };
shared Flag is_last;

// Every thread of each of those workgroups must call it.
bool is_last_to_finish(uint tile, int workgroups) {
  memoryBarrierBuffer();
  barrier();
  if (THREAD == 0) {
    Counter counter = Counter(COUNTERS.address + 4 * tile);
    // The other threads' writes pass through this one, which must itself release and acquire them.
    memoryBarrierBuffer();
    is_last[0] = uint(atomicAdd(counter.finished, 1) == workgroups - 1);
    if (is_last[0] != 0) {
      memoryBarrierBuffer();
      counter.finished = 0;  // Ready for the next dispatch.
    }
  }
  barrier();
  memoryBarrierBuffer();
  return is_last[0] != 0;
}
