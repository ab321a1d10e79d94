// A thread's line of an `ops::ScatterLines`, as a `gpu::Formation` gives it.
#include "common.glsl"

const int OUT = 0, BASE = 1, IDX = 2, SRC = 3;

Index own_group;
Index own_member;
Index own_lane;

// Sets those three and `at`, and says whether there is such a line.
bool find_line() {
  const Index row = quotient(global_thread(), args.abreast);
  own_group = quotient(row, args.lanes);
  own_lane = row - own_group * args.lanes;
  own_member = global_thread() - row * args.abreast;
  const Index line = own_group * args.abreast + own_member;
  locate(min(line, args.count - 1));
  return line < args.count;
}

Index offset_of(int operand, Index position) { return at[operand] + position * args.steps[operand]; }

bool accept(Index slot) {
  if (args.skips != 0 && slot == args.skipped) return false;
  if (slot >= 0 && slot < args.slots) return true;
  Bits32(Address(args.fault)).value = args.fault_code;
  return false;
}
