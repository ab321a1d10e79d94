// The driver of index maps, for the first three methods of `gpu::MovePlan`. A thread moves ITEMS
// parts of a row, each of RUN elements.
#include "index_map.glsl"

// Up to 16 bytes, whatever the size of their elements.
#define Chunk uvec4
const int SIZE = ELEMENT_BYTES;

Chunk load_element(Address at) {
  if (SIZE == 8) return Chunk(Bits64(at).value, 0, 0);
  return Chunk(SIZE == 4 ? Bits32(at).value : SIZE == 2 ? load_u16(at) : load_u8(at), 0, 0, 0);
}

void store_element(Address at, Chunk value) {
  store_bits(Operand(at, Y.type), 0, packUint2x32(value.xy));
}

#if METHOD == UNITS
void move(Row row, Index place) {
  Chunk values[ITEMS];
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    const Index column = place + i * args.row_threads;
    values[i] = FILL;
    if (column >= WIDTH) continue;
    const Index at = source_position(column - row.before, row.size);
    const Address from = SOURCE + Address((row.from + at * args.from_steps[0]) * (RUN * SIZE));
    if (at >= 0) values[i] = RUN > 1 ? Bits128(from).value : load_element(from);
  }
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    const Index column = place + i * args.row_threads;
    if (column >= WIDTH) continue;
    const Operand to = advanced(Operand(TARGET, Y.type), (row.to + column * args.to_steps[0]) * RUN);
#if CONVERTS && RUN > 1
    store4(to, 0, uintBitsToFloat(values[i]));
#elif CONVERTS
    store(to, 0, uintBitsToFloat(values[i].x));
#elif RUN > 1
    Bits128(to.address).value = values[i];
#else
    store_element(to.address, values[i]);
#endif
  }
}

#elif METHOD == GATHERS
void move(Row row, Index place) {
  // Past the end, a thread repeats its first column, which keeps branches from between the loads.
  Index columns[ITEMS];
  Index indices[ITEMS];
  uint64_t highest = 0;
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    columns[i] = place + i * args.row_threads < WIDTH ? place + i * args.row_threads : place;
    indices[i] = load_integer(INDICES, row.index + columns[i] * args.index_steps[0]);
    highest = max(highest, uint64_t(indices[i]));
  }
  if (!accept(Index(highest))) return;
  Chunk values[ITEMS];
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    const Index at = row.from + indices[i] * args.lookup_step + columns[i] * args.from_steps[0];
    values[i] = load_element(SOURCE + Address(at * SIZE));
  }
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    store_element(TARGET + Address((row.to + columns[i] * args.to_steps[0]) * SIZE), values[i]);
  }
}

#else
// From any alignment, with the widest loads that stay inside the 16 bytes.
Chunk load_chunk(Address from) {
  if (uint(from) % 16 == 0) return Bits128(from).value;
  Chunk chunk;
  const uint head = -uint(from) % 4;
  if (SIZE >= 4 || head == 0) {
    [[unroll]] for (int i = 0; i < 4; ++i) chunk[i] = Bits32(from + 4 * i).value;
    return chunk;
  }
  const uint bits = SIZE == 2 ? 16 : 8 * head;
  const uint first =
      SIZE == 2 ? load_u16(from) : load_u8(from) | load_u8(from + 1) << 8 | load_u8(from + 2) << 16;
  const uint last = SIZE == 2 ? load_u16(from + 14) << 16
                              : load_u8(from + 13) << 8 | load_u8(from + 14) << 16 | load_u8(from + 15) << 24;
  uvec3 words;
  [[unroll]] for (int i = 0; i < 3; ++i) words[i] = Bits32(from + head + 4 * i).value;
  // Where the bytes at the ends overlap a word, they agree with it.
  return Chunk(first, words >> (32 - bits)) | Chunk(words << bits, last);
}

Chunk reversed(Chunk chunk) {
  if (SIZE == 8) return chunk.zwxy;
  chunk = chunk.wzyx;
  if (SIZE <= 2) chunk = chunk << 16 | chunk >> 16;
  return SIZE == 1 ? (chunk & 0xff00ffu) << 8 | (chunk >> 8 & 0xff00ffu) : chunk;
}

bool is_whole(Index first) { return first >= 0 && first + RUN <= WIDTH; }

Chunk read_chunk(Row row, Index first) {
  const Address from = SOURCE + Address(row.from * SIZE);
  const int step = int(args.from_steps[0]);
  Index at = first - row.before;
  if (BORDER == CIRCULAR && at >= row.size) at = source_position(at, row.size);
  if (is_whole(first) && at >= 0 && at + RUN <= row.size && step != 0) {
    const Chunk chunk = load_chunk(from + Address((step > 0 ? at : 1 - RUN - at) * SIZE));
    return step > 0 ? chunk : reversed(chunk);
  }
  Chunk chunk = FILL;
  if (BORDER == CONSTANT && (at + RUN <= 0 || at >= row.size)) return chunk;
  uvec2 values[RUN];
  [[unroll]] for (int i = 0; i < RUN; ++i) {
    values[i] = chunk.xy;
    if (first + i < 0 || first + i >= WIDTH) continue;
    const Index position = source_position(at + i, row.size);
    if (position >= 0) values[i] = load_element(from + Address(position * step * SIZE)).xy;
  }
#if ELEMENT_BYTES == 8
  return Chunk(values[0], values[1]);
#else
  [[unroll]] for (int i = 0; i < RUN; ++i) {
    chunk[i * SIZE / 4] = bitfieldInsert(chunk[i * SIZE / 4], values[i].x, i * SIZE % 4 * 8, 8 * SIZE);
  }
  return chunk;
#endif
}

void write_chunk(Address to, Index first, Chunk chunk) {
  to += Address(first * SIZE);
  if (is_whole(first)) {
    Bits128(to).value = chunk;
    return;
  }
  [[unroll]] for (int i = 0; i < RUN; ++i) {
    const int word = i * SIZE / 4;
    const Chunk value = Chunk(chunk[word] >> i * SIZE % 4 * 8, chunk[(word + 1) % 4], 0, 0);
    if (first + i >= 0 && first + i < WIDTH) store_element(to + i * SIZE, value);
  }
}

void move(Row row, Index place) {
  // Chunks are aligned in memory, so the first may begin before the row.
  const Address to = TARGET + Address(row.to * SIZE);
  const Index first = place * RUN - Index(uint(to) % 16 / SIZE);
  Chunk chunks[ITEMS];
  [[unroll]] for (int i = 0; i < ITEMS; ++i) chunks[i] = read_chunk(row, first + i * RUN * args.row_threads);
  [[unroll]] for (int i = 0; i < ITEMS; ++i) write_chunk(to, first + i * RUN * args.row_threads, chunks[i]);
}
#endif

void main() {
  const Index thread = global_thread();
  if (thread >= args.threads) return;
  const Index step = quotient(thread, args.row_threads);
  Row row = locate_row(step, 1);
#if LOOKS_UP && METHOD != GATHERS
  if (!look_up(row)) return;
#endif
  move(row, thread - step * args.row_threads);
}
