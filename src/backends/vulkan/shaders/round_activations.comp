// Readies X for gemm_int8.comp. A thread rounds eight values. Groups past the end of a row are zeros.
#include "staged_tokens.glsl"

void main() {
  const Index eight = global_thread();
  const int token = int(quotient(eight, 4 * STAGE * args.stages));
  const int group = int(eight / 4 - Index(token) * STAGE * args.stages);
  if (token >= args.tokens) return;
  const Operand x = advanced(X, (Index(token) * args.groups + group) * 32 + (THREAD & 3) * 8);
  const Index width = group < args.groups ? 8 : 0;
  Totals totals;
  const uvec2 codes = round_eight(read_run(x, 0, width, 1), read_run(x, 4, width, 1), totals);

  const Index stage = stage_index(token / TILE_ROWS, group / STAGE);
  const int row = token % TILE_ROWS;
  Bits64(address_of(CODES, stage * STAGE_CODES + (row * STAGE + group % STAGE) * 32 + (THREAD & 3) * 8)).value = codes;
  if ((THREAD & 3) != 0) return;
  const Operand factors = advanced(FACTORS, stage * STAGE_FACTORS + group % STAGE * TOKEN_FACTORS * TILE_ROWS + row);
  store(factors, 0, unit_of(totals));
  EACH(part, TOKEN_FACTORS - 1) store(factors, (1 + part) * TILE_ROWS, code_sum_of(totals, part));
}
