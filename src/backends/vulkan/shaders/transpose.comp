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
  const int column = (THREAD / 32 % (16 / LANES) * LANES + THREAD % LANES) * RUN;
  const int row = (THREAD / 32 / (16 / LANES) * (32 / LANES) + THREAD % 32 / LANES) * RUN;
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
  [[unroll]] for (int i = 0; i < SIDE / lines; ++i) {
    const int column = min(first + i * lines, columns - 1);
    values[i] = unpackUint2x32(load_bits(from, column * args.from_steps[0] + min(along, rows - 1)));
  }
  [[unroll]] for (int word = 0; word < (ELEMENT_BYTES + 3) / 4; ++word) {
    if (word > 0) barrier();
    [[unroll]] for (int i = 0; i < SIDE / lines; ++i) staged[first + i * lines][along] = values[i][word];
    barrier();
    [[unroll]] for (int i = 0; i < SIDE / lines; ++i) values[i][word] = staged[along][first + i * lines];
  }
  [[unroll]] for (int i = 0; i < SIDE / lines; ++i) {
    const int row = first + i * lines;
    if (row < rows && along < columns) store_bits(to, row * args.to_steps[1] + along, packUint2x32(values[i]));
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
