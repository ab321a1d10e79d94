// rms_norm, add_rms_norm (with RESIDUAL and SUM) and layer_norm (CENTRED). WEIGHT and BIAS are
// optional.
#include "rowwise.glsl"

Real4 read(Index first) {
  precise Real4 values = read_run(advanced(X, at[1]), first, args.width, 1);
#ifdef RESIDUAL
  values += read_run(advanced(RESIDUAL, at[3]), first, args.width, 1);
#if !DOUBLE
  // The norm is of the sum as it is stored.
  if (X.type != F32) {
    values = vec4(widen_halves(narrow_to_halves(values.xy, X.type), X.type),
                  widen_halves(narrow_to_halves(values.zw, X.type), X.type));
  }
#endif
#endif
  return values;
}

// Measuring from the first element keeps the mean's digits when it dwarfs the spread.
Real pivot = 0;
Real mean = 0;

Real4 centred(Real4 values, Index first) {
  precise Real4 offsets = values - pivot - mean;
  return CENTRED == 1 ? inside(offsets, first, 0) : values;
}

void finish(Index first, Real4 values, Real factor) {
  precise Real4 result = centred(values, first) * factor;
#ifdef WEIGHT
  result *= read_run(WEIGHT, first, args.width, 1);
#endif
#ifdef BIAS_ROW
  result += read_run(BIAS_ROW, first, args.width, 1);
#endif
#ifdef SUM
  write_run(advanced(SUM, at[2]), first, args.width, 1, values);
#endif
  write_run(advanced(Y, at[0]), first, args.width, 1, result);
}

void main() {
  locate(WORKGROUP);
  hold_row();
  precise Real4 sums = Real4(0);
#if CENTRED
  pivot = load(X, at[1]);
  EACH_RUN(sums += centred(values, first))
  mean = divide(total_of(sums), Real(args.width));
  sums = Real4(0);
#endif
  EACH_RUN(sums = fma(centred(values, first), centred(values, first), sums))
  const Real variance = total_of(sums) / Real(args.width) + args.eps;
  const Real factor = inversesqrt(variance);
  EACH_RUN(finish(first, values, factor))
}
