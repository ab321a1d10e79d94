// Rows of a plain table. A thread moves an element, or with ALIGNED 16 bytes.
#include "common.glsl"

void main() {
  const Index first = global_thread() * args.run;
  if (first >= args.count) return;
  const Index entry = quotient(first, args.width);
  const Index row = load_integer(IDS, entry);
  if (row < 0 || row >= args.table_rows) {
    report_fault();
    return;
  }
  const Index source = row * args.row_stride + (first - entry * args.width) * args.column_stride;
#if ALIGNED
  Bits128(address_of(Y, first)).value = Bits128(address_of(TABLE, source)).value;
#else
  store_bits(Y, first, load_bits(TABLE, source));
#endif
}
