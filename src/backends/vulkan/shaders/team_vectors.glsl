// Vectors that run along a team's line, such as a weight, and whose dtype need not be X's.

State[SLOTS] read_vector(Operand vector, Index step, Batch batch) {
  State values[SLOTS];
  if (!SCATTERED && vector.type == X.type) {
    const Loaded loaded = fetch(vector, 1, batch);
    [[unroll]] for (int n = 0; n < SLOTS; ++n) values[n] = unpack(loaded, n);
    return values;
  }
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    values[n] = State(0);
#if SCATTERED
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (place(n) + i < batch.size) values[n][i] = load(vector, (batch.first + place(n) + i) * step);
    }
#else
    if (has(batch, n)) values[n] = load4(vector, batch.first + place(n));
#endif
  }
  return values;
}

void write_vector(Operand vector, Batch batch, State values[SLOTS]) {
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
#if SCATTERED
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (place(n) + i < batch.size) store(vector, batch.first + place(n) + i, values[n][i]);
    }
#else
    if (has(batch, n)) store4(vector, batch.first + place(n), values[n]);
#endif
  }
}
