// The last two methods of `gpu::MovePlan`. A workgroup takes SIDE by SIDE elements of a matrix
// whose target is dense along columns, and its source along rows.
#include "index_map.glsl"

#if METHOD == SQUARES
// Word `word` of line `line` of the transposed square.
uint transposed(uvec4 square[RUN], int line, int word) {
#if ELEMENT_BYTES == 8
  return square[word / 2][2 * line + word % 2];
#else
  const int bits = 8 * ELEMENT_BYTES;
  const int count = 32 / bits;
  uint result = 0;
  [[unroll]] for (int i = 0; i < count; ++i) {
    const uint element = square[word * count + i][line / count] >> line % count * bits;
    result = bitfieldInsert(result, element, i * bits, bits);
  }
  return result;
#endif
}

void move(Operand to, Operand from, int rows, int columns) {
  // Each 32 threads read runs of 128 bytes, and write runs of 64.
  const int column = (THREAD / 32 % 4 * 4 + THREAD % 4) * RUN;
  const int row = (THREAD / 128 * 8 + THREAD % 32 / 4) * RUN;
  if (row >= rows || column >= columns) return;
  uvec4 square[RUN];
  [[unroll]] for (int c = 0; c < RUN; ++c) {
    square[c] = Bits128(address_of(from, (column + c) * args.from_steps[0] + row)).value;
  }
  [[unroll]] for (int r = 0; r < RUN; ++r) {
    uvec4 line;
    [[unroll]] for (int word = 0; word < 4; ++word) line[word] = transposed(square, r, word);
    Bits128(address_of(to, (row + r) * args.to_steps[1] + column)).value = line;
  }
}

#else
// Words, of which an element of 8 bytes moves one at a time. The padding spreads a column over the
// banks.
shared uint staged[SIDE][SIDE + 1];

void move(Operand to, Operand from, int rows, int columns) {
  const int lines = THREADS / SIDE;
  const int along = THREAD % SIDE;
  const int first = THREAD / SIDE;
  uvec2 values[SIDE / lines];
  from = advanced(from, first * args.from_steps[0] + along);
  to = advanced(to, first * args.to_steps[1] + along);
  const int loaded = along < rows ? columns - first : 0;
  const int stored = along < columns ? rows - first : 0;
  [[unroll]] for (int i = 0; i < SIDE / lines; ++i) {
    values[i] = uvec2(0);
    if (i * lines < loaded) values[i] = unpackUint2x32(load_bits(from, 0));
    from = advanced(from, lines * args.from_steps[0]);
  }
  [[unroll]] for (int word = 0; word < (ELEMENT_BYTES + 3) / 4; ++word) {
    if (word > 0) barrier();
    [[unroll]] for (int i = 0; i < SIDE / lines; ++i) staged[first + i * lines][along] = values[i][word];
    barrier();
    [[unroll]] for (int i = 0; i < SIDE / lines; ++i) values[i][word] = staged[along][first + i * lines];
  }
  [[unroll]] for (int i = 0; i < SIDE / lines; ++i) {
    if (i * lines < stored) store_bits(to, 0, packUint2x32(values[i]));
    to = advanced(to, lines * args.to_steps[1]);
  }
}
#endif

void main() {
  const uint across = uint((args.extents[0] + SIDE - 1) / SIDE);
  const uint down = uint((args.extents[1] + SIDE - 1) / SIDE);
  const Index column = Index(WORKGROUP % across) * SIDE;
  const Index row = Index(WORKGROUP / across % down) * SIDE;
  const Row matrix = locate_row(Index(WORKGROUP / across / down), 2);
  move(advanced(Operand(TARGET, Y.type), matrix.to + row * args.to_steps[1] + column),
       advanced(Operand(SOURCE, Y.type), matrix.from + column * args.from_steps[0] + row),
       int(min(args.extents[1] - row, SIDE)), int(min(args.extents[0] - column, SIDE)));
}
