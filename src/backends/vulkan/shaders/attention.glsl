// What the attention shaders share. A workgroup takes ROWS of the rows that share one key head.
// Rows run through the head's group of query heads first, so that one pass over the keys serves
// them all. LENGTHS, QUERY_COUNTS, TABLE, SLOPES, MASK and LSE are optional. The settings
// GROUP, KEY_SIZE and VALUE_SIZE need not be constants.
#include "math.glsl"

int batch;
int kv_head;
int first_row;
int rows;
int live_keys;
int live_queries;

#ifdef LENGTHS
// One that is out of range leaves no key visible.
int checked_length(Index given, int most) {
  if (given >= 0 && given <= most) return int(given);
  report_fault();
  return 0;
}
#endif

void find_tile(uint tile) {
  const uint owner = tile / uint(args.tiles);
  batch = int(owner / uint(args.kv_heads));
  kv_head = int(owner % uint(args.kv_heads));
  // Late rows see the most keys, so they start first.
  first_row = (args.tiles - 1 - int(tile % uint(args.tiles))) * ROWS;
  rows = min(args.queries * GROUP - first_row, ROWS);
  live_keys = args.kv_len;
  live_queries = args.queries;
#ifdef LENGTHS
  live_keys = checked_length(load_integer(LENGTHS, batch * args.lengths_stride), args.kv_len);
#endif
#ifdef QUERY_COUNTS
  live_queries = checked_length(load_integer(QUERY_COUNTS, batch), args.queries);
#endif
}

// A row past the tile's end repeats the last one.
int query_of(int row) { return int(uint(first_row + min(row, rows - 1)) / uint(GROUP)); }
int head_of(int row) {
  return kv_head * GROUP + int(uint(first_row + min(row, rows - 1)) % uint(GROUP));
}
int position_of(int row) {
  return query_of(row) + (OFFSET_GIVEN == 1 ? args.q_offset : live_keys - live_queries);
}

// The keys that any of these rows sees: from x up to, but without, y.
ivec2 window_between(int first, int last) {
  if (query_of(first) >= live_queries) return ivec2(0);
  return clamp(ivec2(position_of(first) - args.left, position_of(last) + args.right + 1), 0, live_keys);
}
ivec2 window_of(int row) { return window_between(row, row); }
ivec2 tile_window() { return window_between(0, rows - 1); }
bool holds(ivec2 window, int key) { return key >= window.x && key < window.y; }

// lavapipe runs the body of a loop of no rounds with all lanes off, and may then load through a null
// pointer. It does skip an `if`.
#define FOR_EACH_ROUND(base, keys, step) if (keys.x < keys.y) for (int base = keys.x; base < keys.y; base += step)

#define ROW_OF(operand, strides, row) \
  advanced(operand, Index(batch) * strides[0] + Index(head_of(row)) * strides[1] + Index(query_of(row)) * strides[2])

// Where a key lies in the cache: its sequence and its index, or its page and its slot. It is not
// live unless it is `wanted`, nor if its entry in the table is no page.
ivec2 slot_of(int key, bool wanted) {
#ifdef TABLE
  if (!wanted) return ivec2(-1, 0);
  const int entry = int(uint(key) / uint(args.page_size));
  const Index page = load_integer(TABLE, batch * args.table_stride + entry);
  if (page >= 0 && page < args.pages) return ivec2(int(page), key - entry * args.page_size);
  report_fault();
  return ivec2(-1, 0);
#else
  return ivec2(batch, wanted ? key : -1);
#endif
}
bool is_live(ivec2 slot) { return (slot.x | slot.y) >= 0; }
#define CACHED(operand, strides, slot) \
  advanced(operand, Index((slot).x) * strides[0] + Index(kv_head) * strides[1] + Index((slot).y) * strides[2])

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
  const Index at = Index(key) * args.mask_strides[3];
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

void write_lse(int row, Real origin, Real total) {
#ifdef LSE
  Real logarithm = log(float(total));
  // A step of Newton's method makes up for the driver's loose `log`.
  if (total > 0) logarithm += total * op_exp(-logarithm) - 1;
  store(ROW_OF(LSE, args.lse_strides, row), 0, total == 0 ? -INFINITY : total > 0 ? origin + logarithm : total);
#endif
}
