// Decodes rows: those that IDS names, or else all. Eight threads share a group, so that their
// stores are contiguous.
#include "groups.glsl"

void main() {
  load_book();
  const Index run = global_thread();
  const Index entry = quotient(run, args.groups * 8l);
  if (entry >= args.count) return;
#ifdef IDS
  const Index row = load_integer(IDS, entry);
  if (row < 0 || row >= args.weight_rows) {
    report_fault();
    return;
  }
#else
  const Index row = entry;
#endif
  const Group group = load_group(row, int((run >> 3) - entry * args.groups));
  write_run(advanced(Y, 4 * run), 0, 4, 1, decode(group, int(run & 7)));
}
