// Products in the tile registers of Intel's AMX. Only for `Target::amx`.
#pragma once

#include "backends/cpu/simd/gemm.hpp"

namespace stoker::cpu::amx {

inline constexpr int kTileRows = 16;
inline constexpr int kTileRowBytes = 64;
inline constexpr int kTileRowWords = kTileRowBytes / 4;
/// Two tiles of rows times two of columns keep the multiplier busy, with a load for each product.
inline constexpr int kBlockRows = 2 * kTileRows;

/// This thread's use of the registers. Releasing them spares each context switch 8 KB.
class Tiles {
 public:
  Tiles() = default;
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  ~Tiles();

  /// Up to 16 rows are those of all the sums. Of more, the second left tile and the last two of
  /// sums take the rest. A change takes some 200 cycles, and clears the registers.
  void shape(int rows, int depth_bytes = kTileRowBytes);

 private:
  int rows_ = 0;
  int depth_bytes_ = 0;
};

/// `product.columns` is a multiple of 64, and zeros fill each row of `a` to a multiple of 16 words.
/// A result's bits depend on its row and its column alone.
template <class Operand>
void multiply(const Product<Operand>& product, Tiles& tiles);

}  // namespace stoker::cpu::amx
