// A team of threads that sweeps a line. gpu/teams.hpp explains the terms.
//
// A thread holds a batch as SLOTS vectors of four. Their lanes are four lines under COLUMNS, and
// otherwise follow one another in one line. PAIRED says that X has halves, which come eight to an
// access; FLAT, that no walk has more than one axis. The settings MEMBER_BITS, NEIGHBOURS_ACROSS,
// ONLY_RUNS and PHASE need not be constants. The shader defines `State` beforehand, as a
// vector of four or a struct of them, and the two functions on it that are declared below.
#include "math.glsl"

// Lines that are split take two dispatches: one to measure each split, and one to write.
const int WHOLE = 0, MEASURE = 1, WRITE = 2;
#define ROWS (ACCESS == 0)
#define COLUMNS (ACCESS == 1)
#define SCATTERED (ACCESS == 2)
const int PAIR = PAIRED + 1, SLOTS = 4 * PAIR, LINES = COLUMNS ? 4 : 1;

State combine(State a, State b, bool maximum);
State shuffle_xor(State value, uint distance);

// Read once: lavapipe may follow a null pointer to an argument in a loop that no thread is in.
int phase = PHASE, member_bits = MEMBER_BITS, only_runs = ONLY_RUNS;
bool across = COLUMNS || (SCATTERED && NEIGHBOURS_ACROSS != 0);

int members, member;
int slots, slot;  // The teams in a workgroup, and this one's place.
int tile, split_index;
Index own_team;
bool live;  // Teams beyond the last line touch no memory, but keep step with the others.
Index line_at[OPERANDS];
Index begin, end;
int stride;

void go_to_line(Index line, bool is_there) {
  live = is_there;
  if (!live) line = 0;
  [[unroll]] for (int i = 0; i < OPERANDS; ++i) line_at[i] = 0;
  int word = 0;
#if !FLAT
  for (int axis = 1; axis < args.line_rank; ++axis, word += OPERANDS + 1) {
    const Index outer = quotient(line, args.lines[word]);
    [[unroll]] for (int i = 0; i < OPERANDS; ++i) line_at[i] += (line - outer * args.lines[word]) * args.lines[word + 1 + i];
    line = outer;
  }
#endif
  [[unroll]] for (int i = 0; i < OPERANDS; ++i) line_at[i] += line * args.lines[word + 1 + i];
}

void join_team() {
  members = 1 << member_bits;
  slots = THREADS >> member_bits;
  member = across ? THREAD * members / THREADS : THREAD & (members - 1);
  slot = across ? THREAD & (slots - 1) : THREAD >> member_bits;
  split_index = phase != WHOLE ? int(WORKGROUP / uint(args.tiles)) : 0;
  tile = int(WORKGROUP) - split_index * args.tiles;
  own_team = Index(tile) * slots + slot;
  go_to_line(own_team * LINES, slots == 1 || own_team * LINES < args.line_count);
  begin = split_index * args.span;
  end = phase == WHOLE ? args.line_length : min(begin + args.span, args.line_length);
  stride = members * (4 * SLOTS / LINES);
}

bool leads() { return live && member == 0; }

// The part of a line that a team takes at once.
struct Batch {
  Index first;
  int size;
};

Batch batch_at(Index first) {
  return Batch(first, !live ? 0 : int(only_runs > 0 ? end - first : min(end - first, Index(stride))));
}
Batch first_batch() { return batch_at(begin); }
Batch last_batch() { return batch_at(only_runs > 0 ? 0l : begin + ((end - begin - 1) & -Index(stride))); }
Batch next(Batch batch) { return batch_at(batch.first + stride); }
Batch previous(Batch batch) { return batch_at(batch.first - stride); }
bool exists(Batch batch) { return only_runs > 0 ? batch.first == 0 : batch.first >= begin && batch.first < end; }

// Where in a batch this thread's vector n begins.
int place(int n) { return COLUMNS ? member * SLOTS + n : ((n / PAIR * members + member) * PAIR + n % PAIR) * 4; }
ivec4 places(int n) { return place(n) + (COLUMNS ? ivec4(0) : ivec4(0, 1, 2, 3)); }
bool has(Batch batch, int n) {
  return (only_runs == 0 || n < only_runs * PAIR) && place(ROWS ? n - n % PAIR : n) < batch.size;
}
bvec4 lanes_of(Batch batch, int n) { return SCATTERED ? lessThan(places(n), ivec4(batch.size)) : bvec4(has(batch, n)); }

// Where a position of the line lies. A reduction's line may run over several axes.
Index offset_of(Index position, Index step) {
#if defined(FOLDS) && !FLAT
  Index offset = 0;
  int word = 0;
  for (int axis = 1; axis < args.along_rank; ++axis, word += 2) {
    const Index outer = quotient(position, args.along[word]);
    offset += (position - outer * args.along[word]) * args.along[word + 1];
    position = outer;
  }
  return offset + position * args.along[word + 1];
#else
  return ROWS ? position : position * step;
#endif
}

// A batch as it was loaded, with zeros beyond its end. Nothing waits for it until it is unpacked.
struct Loaded {
#if SCATTERED
  u64vec4 words[SLOTS];
#else
  uvec4 words[4];
#endif
};

// The line's dtype must be X's.
Loaded fetch(Operand line, Index step, Batch batch) {
  Loaded loaded;
#if SCATTERED
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    u64vec4 bits = u64vec4(0);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (place(n) + i < batch.size) bits[i] = load_bits(line, offset_of(batch.first + place(n) + i, step));
    }
    loaded.words[n] = bits;
  }
#else
  [[unroll]] for (int n = 0; n < SLOTS; n += PAIR) {
    uvec4 bits = uvec4(0);
    if (has(batch, n)) {
      const Address at = address_of(line, offset_of(batch.first + place(n), step));
      if (COLUMNS && PAIR == 2) bits.xy = Bits64(at).value; else bits = Bits128(at).value;
    }
    if (COLUMNS && PAIR == 2 && has(batch, n + 1)) {
      bits.zw = Bits64(address_of(line, offset_of(batch.first + place(n + 1), step))).value;
    }
    loaded.words[n / PAIR] = bits;
  }
#endif
  return loaded;
}

#if !SCATTERED
uvec2 halves_of(Loaded loaded, int n) { return n % 2 == 0 ? loaded.words[n / 2].xy : loaded.words[n / 2].zw; }
#endif

#if INTEGERS
#define Value4 i64vec4
i64vec4 unpack(Loaded loaded, int n) {
  const int spare = 64 - 8 * size_of(X.type);
  return is_signed(X.type) ? i64vec4(loaded.words[n] << spare) >> spare : i64vec4(loaded.words[n]);
}
#else
#define Value4 Real4
Real4 unpack(Loaded loaded, int n) {
#if DOUBLE
  return uint64BitsToDouble(loaded.words[n]);
#elif !PAIRED
  return uintBitsToFloat(uvec4(loaded.words[n]));
#elif SCATTERED
  const uvec4 bits = uvec4(loaded.words[n]);
  return vec4(widen_halves(bits.x | bits.y << 16, X.type), widen_halves(bits.z | bits.w << 16, X.type));
#else
  const uvec2 pairs = halves_of(loaded, n);
  return vec4(widen_halves(pairs.x, X.type), widen_halves(pairs.y, X.type));
#endif
}
#endif

void store_value(Operand y, Index at, Value4 values, int lane) {
#if INTEGERS
  store_bits(y, at, uint64_t(values[lane]));
#else
  store(y, at, values[lane]);
#endif
}

// Writes this thread's vectors.
void write(Operand line, Index step, Batch batch, Value4 values[SLOTS]) {
  [[unroll]] for (int n = 0; n < SLOTS; n += ROWS ? PAIR : 1) {
    const Index at = offset_of(batch.first + place(n), step);
#if SCATTERED
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (place(n) + i < batch.size) store_value(line, offset_of(batch.first + place(n) + i, step), values[n], i);
    }
#elif ROWS && PAIRED
    if (!has(batch, n)) continue;
    Bits128(address_of(line, at)).value =
        uvec4(narrow_to_halves(values[n].xy, line.type), narrow_to_halves(values[n].zw, line.type),
              narrow_to_halves(values[n + 1].xy, line.type), narrow_to_halves(values[n + 1].zw, line.type));
#else
    if (has(batch, n)) store4(line, at, values[n]);
#endif
  }
}

// Room for two states for each team in each split.
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Partial { State of[]; };
Partial partial(int split) {
  return Partial(PARTIALS.address + Address(((tile * args.splits + split) * slots + slot) * 64));
}

shared State by_subgroup[ROWS ? THREADS / SUBGROUP : THREADS];

// Between the threads of neighbouring members.
int spacing() { return across ? slots : 1; }
int in_subgroup_bits() {
  return across ? max(member_bits - findMSB(THREADS / SUBGROUP), 0) : min(member_bits, findMSB(SUBGROUP));
}
int in_subgroup() { return 1 << in_subgroup_bits(); }
int subgroups() { return members >> in_subgroup_bits(); }

// How many members share the reading of the subgroups' values.
int sharers() { return min(in_subgroup(), subgroups()); }

// Over a group of `count` members in a subgroup.
State among(int count, State value, bool maximum) {
  [[unroll]] for (int distance = SUBGROUP / 2; distance > 0; distance /= 2) {
    if (distance < count) value = combine(value, shuffle_xor(value, distance * spacing()), maximum);
  }
  return value;
}

// Afterwards, the value of the team's subgroup i is `published(i)`.
void publish(State value) {
  barrier();
  if ((member & (in_subgroup() - 1)) == 0) by_subgroup[(member >> in_subgroup_bits()) * slots + slot] = value;
  barrier();
}
State published(int i) { return by_subgroup[i * slots + slot]; }

// Every thread of the workgroup must call it, and gets its own team's result.
State team_reduce(State value, bool maximum) {
  value = among(in_subgroup(), value, maximum);
  if (subgroups() == 1) return value;
  publish(value);
  const int rank = member & (sharers() - 1);
  value = published(rank);
  for (int i = sharers(); i < subgroups(); i += sharers()) value = combine(value, published(i + rank), maximum);
  return among(sharers(), value, maximum);
}

// Shuffling 64-bit integers is an optional feature.
i64vec4 shuffle_wide(i64vec4 value, uint distance) {
  return i64vec4(subgroupShuffleXor(uvec4(value), distance)) | i64vec4(subgroupShuffleXor(ivec4(value >> 32), distance)) << 32;
}
