// What the attention shaders share. A workgroup takes ROWS of the rows that share one key head.
// Rows run through the head's group of query heads first, so that one pass over the keys serves
// them all. LENGTHS, SLOPES and MASK are optional.
#include "math.glsl"

int batch;
int kv_head;
int first_row;
int rows;
int live_keys;

// A length that is out of range leaves no key visible.
void find_tile(uint tile) {
  const uint owner = tile / uint(args.tiles);
  batch = int(owner / uint(args.kv_heads));
  kv_head = int(owner % uint(args.kv_heads));
  // Late rows see the most keys, so they start first.
  first_row = (args.tiles - 1 - int(tile % uint(args.tiles))) * ROWS;
  rows = min(args.queries * args.group - first_row, ROWS);
  live_keys = args.kv_len;
#ifdef LENGTHS
  const Index given = load_integer(LENGTHS, batch * args.lengths_stride);
  live_keys = given >= 0 && given <= args.kv_len ? int(given) : 0;
  if (given != live_keys) report_fault();
#endif
}

// A row past the tile's end repeats the last one.
int query_of(int row) { return int(uint(first_row + min(row, rows - 1)) / uint(args.group)); }
int head_of(int row) {
  return kv_head * args.group + int(uint(first_row + min(row, rows - 1)) % uint(args.group));
}
int position_of(int row) {
  return query_of(row) + (OFFSET_GIVEN == 1 ? args.q_offset : live_keys - args.queries);
}

// The keys from x up to, but without, y.
ivec2 window_of(int row) {
  const int p = position_of(row);
  return ivec2(max(p - args.left, 0), min(p + args.right + 1, live_keys));
}
ivec2 tile_window() { return ivec2(window_of(0).x, window_of(rows - 1).y); }
bool holds(ivec2 window, int key) { return key >= window.x && key < window.y; }

#define ROW_OF(operand, strides, row) \
  advanced(operand, batch * strides[0] + head_of(row) * strides[1] + query_of(row) * strides[2])
#define CACHED(operand, strides, key) \
  advanced(operand, batch * strides[0] + kv_head * strides[1] + (key) * strides[2])

// From the product of a query and a key in its window. -inf if the mask hides the key.
Real score_of(Real product, int row, int key) {
  precise Real score = product * args.scale;
#if SOFTCAP
  score = args.softcap * op_tanh(score / args.softcap);
#endif
#ifdef SLOPES
  score -= load(SLOPES, head_of(row)) * abs(position_of(row) - key);
#endif
#ifdef MASK
  const Operand mask = ROW_OF(MASK, args.mask_strides, row);
  const Index at = key * args.mask_strides[3];
  const Real bias = size_of(mask.type) > 1 ? load(mask, at) : load_bits(mask, at) != 0 ? Real(0) : -INFINITY;
  score = bias == -INFINITY ? bias : score + bias;
#endif
  return score;
}

// Passes over NaN, which reaches the result through its weight.
Real higher(Real largest, Real score) { return score > largest ? score : largest; }
// What to subtract from scores whose maximum is `largest`, which is -inf until a key is seen.
Real reference_point(Real largest) { return largest == -INFINITY ? Real(0) : largest; }

// Stands for the weight of a hidden key, whose value must not be used: it may be NaN.
const Real HIDDEN = -1;
Real weight_of(Real score, Real largest) {
  return score == -INFINITY ? HIDDEN : exp_of_score(score - reference_point(largest));
}
