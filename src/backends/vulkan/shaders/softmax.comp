#include "rowwise.glsl"

Real4 read(Index first) {
  return inside(read_run(advanced(X, at[1]), first, args.width, args.x_step), first, -INFINITY);
}

Real4 weights_of(Real4 values, Real largest) {
  const Real4 x = values - largest;
  return Real4(exp_of_score(x.x), exp_of_score(x.y), exp_of_score(x.z), exp_of_score(x.w));
}

void main() {
  locate(WORKGROUP);
  hold_row();
  Real4 highest = Real4(-INFINITY);
  EACH_RUN(highest = max(highest, values))
  const Real largest = workgroup_max(max(max(highest.x, highest.y), max(highest.z, highest.w)));
  precise Real4 sums = Real4(0);
  EACH_RUN(sums += weights_of(values, largest))
  const Real factor = 1 / total_of(sums);
  const Operand y = advanced(Y, at[0]);
  EACH_RUN(write_run(y, first, args.width, args.y_step, weights_of(values, largest) * factor))
}
