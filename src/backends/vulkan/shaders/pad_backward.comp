// A thread gathers the copies of ITEMS elements of one row, which lie `row_threads` apart. The AXES
// are `ops::PaddedAxes`, whose functions these follow.
#include "common.glsl"

const int CONSTANT = 0, REPLICATE = 1, REFLECT = 2, CIRCULAR = 3;
int mode = MODE;

struct Axis {
  Index extent, before, after, step;
};

Axis axis_at(int a) { return Axis(args.axes[4 * a], args.axes[4 * a + 1], args.axes[4 * a + 2], args.axes[4 * a + 3]); }
bool is_mirrored_before(Axis axis, Index i) { return i > 0 && i <= axis.before; }
Index periods(Axis axis, Index span) { return span < axis.extent ? 0 : quotient(span, axis.extent); }

Index copies_of(Axis axis, Index i) {
  const Index last = axis.extent - 1;
  if (mode == REPLICATE) return 1 + (i == 0 ? axis.before : 0) + (i == last ? axis.after : 0);
  if (mode == REFLECT) return 1 + int(is_mirrored_before(axis, i)) + int(i < last && i >= last - axis.after);
  return mode == CIRCULAR ? 1 + periods(axis, axis.before + i) + periods(axis, axis.after + last - i) : 1;
}

Index offset_of(Axis axis, Index i, Index copy) {
  if (copy == 0) return (axis.before + i) * axis.step;
  if (mode == REFLECT) {
    return (axis.before + (copy == 1 && is_mirrored_before(axis, i) ? -i : 2 * (axis.extent - 1) - i)) * axis.step;
  }
  const Index earlier = mode == CIRCULAR ? periods(axis, axis.before + i) : i == 0 ? axis.before : 0;
  const Index moves = copy <= earlier ? -copy : copy - earlier;
  return (axis.before + i + moves * (mode == CIRCULAR ? axis.extent : 1)) * axis.step;
}

void main() {
  Axis axes[AXES];
  [[unroll]] for (int a = 0; a < AXES; ++a) axes[a] = axis_at(a);
  const Axis inner = axes[0];
  const Operand g = G, dx = DX;
  const Index row_threads = args.row_threads, row = quotient(global_thread(), row_threads);
  const Index first = global_thread() - row * row_threads;
  const Index reach = mode == CONSTANT ? 0 : max(inner.before, inner.after) + 1;
  if (row >= args.rows) return;

  precise Real sums[ITEMS];
  [[unroll]] for (int n = 0; n < ITEMS; ++n) sums[n] = 0;
  for (Index copy = 0, copies = 1; copy < copies; ++copy) {
    Index offset = 0, rows_left = row, copies_left = copy;
    copies = 1;
    [[unroll]] for (int a = 1; a < AXES; ++a) {
      const Index outer = periods(axes[a], rows_left), i = rows_left - outer * axes[a].extent;
      const Index own = copies_of(axes[a], i), rest = copies_left < own ? 0 : quotient(copies_left, own);
      offset += offset_of(axes[a], i, copies_left - rest * own);
      copies *= own;
      rows_left = outer;
      copies_left = rest;
    }
    [[unroll]] for (int n = 0; n < ITEMS; ++n) {
      sums[n] += load(g, offset + inner.before + min(first + n * row_threads, inner.extent - 1));
    }
    [[unroll]] for (int n = 0; n < ITEMS; ++n) {
      const Index i = first + n * row_threads;
      // Only positions that lie about a border's width from either end have further copies.
      if (i >= inner.extent || (i >= reach && i < inner.extent - reach)) continue;
      for (Index k = copies_of(inner, i) - 1; k > 0; --k) sums[n] += load(g, offset + offset_of(inner, i, k));
    }
  }
  [[unroll]] for (int n = 0; n < ITEMS; ++n) {
    const Index i = first + n * row_threads;
    if (i < inner.extent) store(dx, row * inner.extent + i, sums[n]);
  }
}
