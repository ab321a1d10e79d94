// How both GPU backends cut matrix products and convolutions into tiles.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/conv.hpp"
#include "ops/matmul.hpp"
#include "stoker/experimental/kernel.hpp"

namespace stoker::gpu {

/// The outputs of a block of threads. Their bits do not depend on its size.
struct Tile {
  /// The largest of which `products` results [m, n] make `enough` to fill the device.
  static Tile choose(std::int64_t m, std::int64_t n, std::int64_t products, std::int64_t enough);
  /// The call's tiling, if it has one, and else the same.
  static Tile choose(const experimental::Call& call, std::int64_t m, std::int64_t n,
                     std::int64_t products, std::int64_t enough);
  /// All that can be chosen.
  static std::vector<experimental::Tiling> tilings() { return {{128, 128}, {64, 128}, {64, 64}}; }

  [[nodiscard]] std::int64_t count(std::int64_t m, std::int64_t n) const;

  int rows = 64;
  int columns = 64;
};

/// A matrix of halves that is read in aligned runs of eight along one of its axes.
enum class Runs : std::uint8_t { none, along_depth, across_depth };

/// How a matmul's operands lie.
struct ProductRuns {
  ProductRuns(const ops::MatmulCall& matmul, const ops::ProductBatch& batch);

  Runs a;
  Runs b;
};

/// Whether each matrix of a matmul's result can be written in aligned runs of `run`.
bool written_in_runs(const Tensor& out, const ops::ProductBatch& batch, int run = 4);

/// A convolution as a matrix product: [out channels, depth] by [depth, pixels of all images]. Both
/// x and w are first copied to the workspace with 16 bytes of channels side by side, as
/// [group, block of channels, image or out channel, row, column]. A step along the depth is then
/// one such run, for a block and a tap.
class ConvRuns {
 public:
  struct Copy {
    const Tensor& source;
    std::array<std::int64_t, 5> extents;
    /// Of the source. The second is that of one channel.
    std::array<std::int64_t, 5> strides;
    std::int64_t offset;  ///< In bytes, in the workspace.
    std::int64_t runs;
  };

  /// `working` is the dtype of the copies.
  ConvRuns(const ops::ConvCall& conv, DType working);

  [[nodiscard]] experimental::Decline declines() const;
  [[nodiscard]] std::size_t workspace() const { return 16 * (x.runs + w.runs); }

  std::int64_t blocks;
  Copy x;
  Copy w;

 private:
  const ops::ConvCall& conv_;
};

/// Kernels count positions, pixels and channels in 32 bits.
experimental::Decline positions_overflow(const ops::ConvCall& conv);

/// Whether four neighbouring pixels of a phase are always an aligned run of `out`.
bool written_in_runs(const Tensor& out, const ops::Correlation& phase);

}  // namespace stoker::gpu
