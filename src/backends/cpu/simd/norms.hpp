#pragma once

#include "backends/cpu/tile.hpp"

namespace stoker::cpu {

template <class T>
struct NormTiles {
  Tile x;
  Tile y;
  Tile residual;  ///< If it has data, x + residual goes to `sum`, and is normalised as rounded.
  Tile sum;
  const T* weight;  ///< May be null.
  const T* bias;    ///< May be null.
  T eps;
  bool centred;
};

/// Loops for float or double, whose tiles may also hold halves. An output may be exactly an input.
template <class T>
struct NormKernels {
  using Softmax = void (*)(Tile x, Tile y, TileSize size, bool logarithm, bool past_cache);

  void (*norm_rows)(const NormTiles<T>& tiles, TileSize size, bool past_cache);
  Softmax softmax_rows;
  Softmax softmax_columns;  ///< At most kMostColumns.
};

template <class T>
const NormKernels<T>& norm_kernels(DType stored = dtype_of<T>());

}  // namespace stoker::cpu
