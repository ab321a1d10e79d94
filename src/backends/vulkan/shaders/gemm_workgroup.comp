// The product of halves on matrices that span the workgroup, which the driver stages for itself.
// With WHOLE_TILES, no load needs its bounds checked.
#include "product.glsl"

layout(buffer_reference, buffer_reference_align = 16) readonly buffer Halves { MATRIX_TYPE values[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Results { RESULT_TYPE values[]; };

#define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeWorkgroup, rows, columns, use>
#if WHOLE_TILES
#define BOUNDS gl_CooperativeMatrixClampModeUndefinedNV
#else
#define BOUNDS gl_CooperativeMatrixClampModeConstantNV
#endif
#define Layout tensorLayoutNV<2, BOUNDS>

// The masks change nothing, but tell the driver that it can move eight elements at once.
#define layout_of(lines, length, stride, mask)                                                \
  setTensorLayoutStrideNV(                                                                    \
      setTensorLayoutDimensionNV(createTensorLayoutNV(2, BOUNDS), uint(lines), uint(length) & mask), \
      uint(stride) & mask, 1)

float finish_element(const in uint row, const in uint column, const in float sum) {
  return finished(int(row), sum + bias_at(int(column)));
}

void main() {
  find_tile();
  Halves a = Halves(address_of(X, a_offset));
  Halves b = Halves(address_of(WEIGHTS, b_offset));
  const tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);
#if LEFT_ALONG
  const Layout a_layout = layout_of(tile_rows, args.k, args.a_strides[0], ~7u);
#else
  const Layout a_layout = layout_of(args.k, tile_rows, args.a_strides[1], ~7u);
#endif
#if RIGHT_ALONG
  const Layout b_layout = layout_of(tile_columns, args.k, args.b_strides[1], ~7u);
#else
  const Layout b_layout = layout_of(args.k, tile_columns, args.b_strides[0], ~7u);
#endif

  Matrix(float, TILE_ROWS, TILE_COLUMNS, gl_MatrixUseAccumulator) sums =
      Matrix(float, TILE_ROWS, TILE_COLUMNS, gl_MatrixUseAccumulator)(0.0);
  const int depth = live_rows > 0 ? int(args.k) : 0;
  for (int first = 0; first < depth; first += UNROLLED * STEP) {
    [[unroll]] for (int i = 0; i < UNROLLED; ++i) {
      const int k = first + i * STEP;
      Matrix(MATRIX_TYPE, TILE_ROWS, STEP, gl_MatrixUseA) left;
      Matrix(MATRIX_TYPE, STEP, TILE_COLUMNS, gl_MatrixUseB) right;
#if LEFT_ALONG
      coopMatLoadTensorNV(left, a.values, 0, sliceTensorLayoutNV(a_layout, 0, TILE_ROWS, k, STEP));
#else
      coopMatLoadTensorNV(left, a.values, 0, sliceTensorLayoutNV(a_layout, k, STEP, 0, TILE_ROWS), transposed);
#endif
#if RIGHT_ALONG
      coopMatLoadTensorNV(right, b.values, 0, sliceTensorLayoutNV(b_layout, 0, TILE_COLUMNS, k, STEP), transposed);
#else
      coopMatLoadTensorNV(right, b.values, 0, sliceTensorLayoutNV(b_layout, k, STEP, 0, TILE_COLUMNS));
#endif
      sums = coopMatMulAdd(left, right, sums);
    }
  }

  coopMatPerElementNV(sums, sums, finish_element);
  const Layout y_layout = layout_of(tile_rows, tile_columns, args.y_strides[0], ~7u);
  Results y = Results(address_of(Y, y_offset));
  coopMatStoreTensorNV(Matrix(RESULT_TYPE, TILE_ROWS, TILE_COLUMNS, gl_MatrixUseAccumulator)(sums), y.values, 0,
                       sliceTensorLayoutNV(y_layout, 0, TILE_ROWS, 0, TILE_COLUMNS));
}
