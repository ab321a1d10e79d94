// The rows of an `ops::IndexMap` of AXES axes, innermost first. It either LOOKS_UP indices, or may
// have borders and a band.
#include "common.glsl"

// Numbered as `gpu::MovePlan::Method` and `PadMode` are.
#define UNITS 0
#define GATHERS 1
#define CHUNKS 2
#define SQUARES 3
#define TILES 4
const int CONSTANT = 0, REPLICATE = 1, REFLECT = 2, CIRCULAR = 3;

#define TARGET (Y.address + Address(args.to_offset))
#define SOURCE (X.address + Address(args.from_offset))
#define WIDTH args.extents[0]
#if LOOKS_UP
#define BORDER CONSTANT
#define FILL uvec4(0)
#else
#define BORDER args.border
#define FILL unpackUint2x32(uint64_t(args.fill)).xyxy
#endif

// Where position `at` reads a source of `size`. Negative for the constant.
Index source_position(Index at, Index size) {
  if (at >= 0 && at < size) return at;
  if (BORDER == CONSTANT) return -1;
  if (BORDER == REPLICATE) return at < 0 ? 0 : size - 1;
  if (BORDER == REFLECT) return at < 0 ? -at : 2 * (size - 1) - at;
  return at < 2 * size ? at - size : at - quotient(at, size) * size;
}

// Its column j reads the source at j - before.
struct Row {
  Index to;
  Index from;
  Index index;
  Index number;
  Index before;
  Index size;
};

// Of step `step` of the walk over the axes from `innermost` outward.
Row locate_row(Index step, int innermost) {
#if LOOKS_UP
  Row row = Row(0, 0, 0, 0, 0, WIDTH);
#else
  Row row = Row(0, 0, 0, 0, args.befores[0], args.lengths[0]);
#endif
  [[unroll]] for (int i = 1; i < AXES; ++i) {
    if (i < innermost) continue;
    const Index outer = i + 1 < AXES ? quotient(step, args.extents[i]) : 0;
    const Index position = step - outer * args.extents[i];
#if LOOKS_UP
    const Index at = position;
    row.index += position * args.index_steps[i];
#else
    const Index at = source_position(position - args.befores[i], args.lengths[i]);
    if (at < 0) row.size = 0;
#endif
    row.to += position * args.to_steps[i];
    row.from += at * args.from_steps[i];
    if (i == args.numbering_axis) row.number = position;
    step = outer;
  }
#if !LOOKS_UP
  if (args.band_first <= args.band_end) {
    row.before = max(row.number + args.band_first, 0);
    row.size = min(row.number + args.band_end, WIDTH) - row.before;
    row.from += row.before * args.from_steps[0];
  }
#endif
  return row;
}

#if LOOKS_UP
bool accept(Index index) {
  if (index >= 0 && index <= args.last_index) return true;
  Bits32(Address(args.fault)).value = args.fault_code;
  return false;
}

// Moves the row on by its index. False if that is out of range.
bool look_up(inout Row row) {
  Index index = load_integer(Operand(INDICES.address, args.index_type), row.index);
  if (!accept(index)) return false;
  if (args.period != 0) {
    const Index periods = quotient(index, args.period);
    row.to += periods * args.period_step;
    index = index - periods * args.period + row.number;
    if (index >= args.period) index -= args.period;
  }
  if (args.moves_target != 0) {
    row.to += index * args.lookup_step;
  } else {
    row.from += index * args.lookup_step;
  }
  return true;
}
#endif
