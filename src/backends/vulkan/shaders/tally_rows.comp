// One workgroup counts the rows that are not ignored. If it `adds`, it goes on to give the loss.
#define REDUCES 1
#include "floats.glsl"

void main() {
  const Operand targets = Operand(TARGETS.address, args.target_type), losses = LOSSES;
  const Index rows = args.rows, ignored = args.ignore_index;
  const bool adds = args.adds != 0;
  Real counted = 0;
  precise Real sum = 0;
  for (Index row = THREAD; row < rows; row += THREADS) {
    counted += Real(load_integer(targets, row) != ignored);
    if (adds) sum += load(losses, row);
  }
  counted = workgroup_sum(counted);
  sum = workgroup_sum(sum);
  if (THREAD != 0) return;
  if (args.averages != 0 && (counted > 0 || args.zero_if_empty == 0)) sum = counted > 0 ? divide(sum, counted) : QUIET_NAN;
  store(RESULT, 0, adds ? sum : counted);
}
