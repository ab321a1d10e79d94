// The end of attention_cooperative.comp: how the sums in its matrices become rows of the result.

void meet_sharers() {
  if (SHARERS == 1) subgroupBarrier(); else barrier();
}

float final_origin(int row) {
  float origin = peak_in(row);
  EACH(other, SHARERS - 1) origin = max(origin, peak_in((other + 1) * BAND + row));
  return origin;
}

void agree_on_origins() {
  const Sums where = sum_places();
  Sums shrink;
  EACH(i, where.length()) shrink[i] = weight_at(origins[i] - reference_point(final_origin(row_at(where[i]))));
  shrink_sums(shrink);
}

void show(Sums matrix) {
  meet_sharers();
  coopMatStore(matrix, keys, FIRST_SLOT * SIDE / 4, SIDE / 4, gl_CooperativeMatrixLayoutRowMajor);
  meet_sharers();
}

// A run of what was shown, summed over the sharers.
vec4 shown(int run) {
  vec4 sum = uintBitsToFloat(keys[run]);
  EACH(other, SHARERS - 1) sum += uintBitsToFloat(keys[(other + 1) * BAND * SIDE / 4 + run]);
  return sum;
}

// For each of a thread's runs: its row's origin and total, and a bit for each block to repair.
vec2 softmaxes[RUNS_EACH];
uint spoilt[RUNS_EACH];
bool misled;

void write_block(int block) {
  show(sums[block]);
  EACH(n, RUNS_EACH) {
    if (row_of_run(n) >= rows || block % SHARERS != gl_SubgroupID % SHARERS) continue;
    const vec4 sum = shown(FIRST_ROW * SIDE / 4 + own_run(n));
    if (misled || any(are_special(sum))) spoilt[n] |= 1u << block;
    finish_run(row_of_run(n), column_of_run(n, block) / 4, sum, softmaxes[n].x, softmaxes[n].y);
  }
}

void write_rows(ivec2 own) {
  misled = SAME_LAYOUT == 1 && !subgroupAll(layouts_agree());
  if (SHARERS > 1) agree_on_origins();
  show(totals);
  EACH(n, RUNS_EACH) {
    vec4 parts = vec4(0);
    EACH(run, SIDE / 4) parts += shown(row_of_run(n) * SIDE / 4 + run);
    softmaxes[n] = vec2(final_origin(row_of_run(n)) * UNIT, (parts.x + parts.y) + (parts.z + parts.w));
    spoilt[n] = 0;
  }
  CALL_EACH(write_block, VALUE_BLOCKS);
  EACH(n, RUNS_EACH) {
    for (; spoilt[n] != 0 && !isnan(softmaxes[n].y); spoilt[n] &= spoilt[n] - 1) {
      const int column = column_of_run(n, findLSB(spoilt[n]));
      const vec4 sum = repaired(row_of_run(n), column, own, softmaxes[n].x);
      finish_run(row_of_run(n), column / 4, sum, softmaxes[n].x, softmaxes[n].y);
    }
  }
}
