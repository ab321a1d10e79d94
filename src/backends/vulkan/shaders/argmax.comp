#include "ranking.glsl"

void main() {
  locate(WORKGROUP);
  line = advanced(X, at[0]);
  const Index best = best_index();
  if (THREAD == 0) store_bits(INDICES, at[1], uint64_t(best));
}
