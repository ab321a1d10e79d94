// What the attention kernels share: which keys a query sees, and how a product becomes a score.
#pragma once

#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

/// A half-open range of keys.
struct Keys {
  bool holds(Index key) const { return key >= begin && key < end; }

  Index begin;
  Index end;
};

inline float exp_of(float x) { return __expf(x); }
inline double exp_of(double x) { return exp(x); }

/// What to subtract from scores whose maximum is `largest`, which is -inf until a key is seen.
template <class W>
W reference_point(W largest) {
  return largest == -infinity() ? 0 : largest;
}

/// A block's work: a tile of the rows that share one key head. Rows run through the head's group
/// of query heads first, so that one pass over the keys serves them all.
template <int kRows>
struct QueryTile {
  explicit QueryTile(const AttentionArguments& arguments) : args(arguments) {
    const u32 owner = blockIdx.x / u32(args.tiles);
    batch = owner / u32(args.kv_heads);
    kv_head = owner % u32(args.kv_heads);
    // Late rows see the most keys, so they start first.
    first_row = (args.tiles - 1 - blockIdx.x % u32(args.tiles)) * kRows;
    rows = min(args.queries * args.group - first_row, Index{kRows});
  }

  /// After `await_inputs`. A length that is out of range leaves no key visible.
  void read_length() {
    length = args.lengths.data ? read_index(args.lengths, batch) : args.kv_len;
    if (length < 0 || length > args.capacity) {
      *args.fault = Fault::attention;
      length = 0;
    }
  }

  /// A row past the tile's end repeats the last one.
  Index query(int row) const { return (first_row + min(row, rows - 1)) / args.group; }
  Index head(int row) const {
    return kv_head * args.group + (first_row + min(row, rows - 1)) % args.group;
  }
  Index position(int row) const {
    return query(row) + (args.offset_given ? args.q_offset : length - args.queries);
  }
  Keys window(int row) const {
    const Index p = position(row);
    return {max(p - args.left, Index{0}), min(p + args.right + 1, length)};
  }
  Keys keys() const { return {window(0).begin, window(rows - 1).end}; }

  template <class T>
  T* row_of(const AttentionArguments::Operand& operand, int row) const {
    return typed<T>(operand.data, batch * operand.batch_stride + head(row) * operand.head_stride +
                                      query(row) * operand.row_stride);
  }
  template <class T>
  T* cache_of(const AttentionArguments::Operand& operand) const {
    return typed<T>(operand.data, batch * operand.batch_stride + kv_head * operand.head_stride);
  }

  const AttentionArguments& args;
  Index batch;
  Index kv_head;
  Index first_row;
  int rows;
  Index length = 0;
};

/// One row's scores. `kBiased` compiles in the softcap, the slopes and the mask.
template <class W, bool kBiased>
class Scorer {
 public:
  Scorer() = default;
  template <int kRows>
  Scorer(const QueryTile<kRows>& tile, int row) : args_(&tile.args), window_(tile.window(row)) {
    if constexpr (kBiased) {
      position_ = tile.position(row);
      slope_ = args_->slopes.data ? read_float<W>(args_->slopes, tile.head(row)) : 0;
      mask_row_ = tile.batch * args_->mask_strides[0] + tile.head(row) * args_->mask_strides[1] +
                  tile.query(row) * args_->mask_strides[2];
    }
  }

  const Keys& window() const { return window_; }

  /// From the scaled product, for a key in the window. -inf if the mask hides it.
  W biased(W score, Index key) const {
    if constexpr (kBiased) {
      if (args_->softcap > 0) score = W(args_->softcap) * tanh(score / W(args_->softcap));
      score = fma(-slope_, W(abs(position_ - key)), score);
      if (const Scalars& mask = args_->mask; mask.data) {
        const Index at = mask_row_ + key * mask.stride;
        const W bias = mask.type == Type::boolean || mask.type == Type::u8
                           ? W(*typed<u8>(mask.data, at) != 0 ? 0 : -infinity())
                           : read_float_at<W>(mask, at);
        score = bias == -infinity() ? bias : score + bias;
      }
    }
    return score;
  }

 private:
  const AttentionArguments* args_;
  Keys window_;
  Index position_;
  Index mask_row_;
  W slope_;
};

}  // namespace stoker::cuda
