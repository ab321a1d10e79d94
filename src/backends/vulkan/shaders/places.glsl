// Vulkan does not say which elements of a matrix a thread holds. A shader finds out by loading one
// whose elements are their own places.
shared vec4 places[BAND * SIDE / 4];
shared uvec4 half_places[BAND * SIDE / 8];

// A barrier must follow.
void write_places() {
  for (int i = THREAD; i < BAND * SIDE / 8; i += THREADS) {
    const vec4 low = vec4(0, 1, 2, 3) + 8 * i, high = low + 4;
    places[2 * i] = low;
    places[2 * i + 1] = high;
    half_places[i] = uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
  }
}

Sums sum_places() {
  Sums result;
  coopMatLoad(result, places, 0, SIDE / 4, gl_CooperativeMatrixLayoutRowMajor);
  return result;
}

// Whether this thread holds the same elements of `Sums` and of `Left`.
bool layouts_agree() {
  const Sums where = sum_places();
  Left left_where;
  coopMatLoad(left_where, half_places, 0, SIDE / 8, gl_CooperativeMatrixLayoutRowMajor);
  bool agree = left_where.length() == where.length();
  EACH(i, where.length()) agree = agree && float(left_where[i]) == where[i];
  return agree;
}
