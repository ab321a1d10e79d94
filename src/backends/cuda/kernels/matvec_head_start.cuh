// Keeps memory busy while a product of one token waits for x and prepares it.
//
// A multiprocessor's loads return in order. So x comes only after the weights that were asked for
// before it, and memory would then idle for some 2 us. A warp therefore asks for its second stretch
// of weights right behind x, into shared memory. Asking any earlier only delays x.
#pragma once

#include "backends/cuda/kernels/bulk_copy.cuh"

namespace stoker::cuda {

/// A stretch is 32 * kSteps groups of each of kRows rows.
template <class Product, int kRows, int kSteps>
class HeadStart {
 public:
  /// Of the groups from `base` on, in the rows `row_of(r)`. Each lane notes one run to copy, so
  /// that no arithmetic is left to delay x.
  template <class RowOf>
  HeadStart(const MatvecArguments& args, const Product& product, bool exists, RowOf row_of,
            int base)
      : is_held_(exists) {
    extern __shared__ Vector<u32, 4> shared[];
    __shared__ PhaseBarrier barriers[kMatvecThreads / 32];
    copy_ = typed<u8>(shared, args.head_start_offset + warp() * kRows * kRowBytes);
    landed_ = barriers + warp();
    if (!exists) return;
    int run = 0;
    u32 bytes = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const auto note = [&](int offset, const void* source, u32 size) {
        if (run++ == lane()) own_ = {source, r * kRowBytes + offset, size};
        bytes += size;
      };
      product.template for_each_run<kStretch>(row_of(r), base, note);
    }
    if (lane() == 0) {
      landed_->begin(1);
      landed_->arrive_expecting(bytes);
    }
    __syncwarp();
  }

  /// Only the first call counts.
  void ask() {
    __syncwarp();  // Or the compiler moves some of x's loads behind this.
    if (own_.size > 0) stream_bytes(copy_ + own_.offset, own_.source, own_.size, *landed_);
    own_.size = 0;
  }

  /// After `ask`. False if there is no such stretch, or it has been taken.
  bool take(typename Product::Weights (&weights)[kSteps][kRows]) {
    if (!is_held_) return false;
    is_held_ = false;
    landed_->await(0);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        weights[step][r] =
            Product::template copied<kStretch>(copy_ + r * kRowBytes, 32 * step + lane());
      }
    }
    return true;
  }

 private:
  static constexpr int kStretch = 32 * kSteps;
  static constexpr int kRowBytes = Product::copy_bytes(kStretch);

  struct Run {
    const void* source;
    int offset;
    u32 size;
  };

  u8* copy_;
  PhaseBarrier* landed_;
  Run own_ = {};
  bool is_held_;
};

/// For several tokens, a plain weight, or a GPU with no copy engine.
struct NoHeadStart {
  template <class... Unused>
  explicit NoHeadStart(const Unused&... /*unused*/) {}

  void ask() {}
  template <class Weights>
  bool take(Weights& /*weights*/) {
    return false;
  }
};

}  // namespace stoker::cuda
