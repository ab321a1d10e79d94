// What the attention kernels share: which keys a query sees, where they lie, and their scores.
#pragma once

#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

/// A half-open range of keys.
struct Keys {
  bool holds(Index key) const { return key >= begin && key < end; }

  Index begin;
  Index end;
};

/// Where a key lies in the cache: its sequence and its index, or its page and its slot.
struct Slot {
  Index outer;
  Index row;
  bool live;
};

inline float exp_of(float x) { return __expf(x); }
inline double exp_of(double x) { return exp(x); }

/// What to subtract from scores whose maximum is `largest`, which is -inf until a key is seen.
template <class W>
W reference_point(W largest) {
  return largest == -infinity() ? 0 : largest;
}

struct TilePlace {
  u32 owner;
  u32 turn;
};

inline TilePlace place_in(const TileOrder& order, u32 index) {
  const u32 first_owner = index / (order.tiles * order.section) * order.section;
  const u32 owners = min(order.section, order.owners - first_owner);
  const u32 place = index - first_owner * order.tiles;
  return {first_owner + place % owners, place / owners};
}

/// A block's work: a tile of the rows that share one key head. Rows run through the head's group
/// of query heads first, so that one pass over the keys serves them all.
struct QueryTile {
  QueryTile(const AttentionArguments& arguments, int most_rows, u32 index = blockIdx.x)
      : args(arguments) {
    // Late rows see the most keys, so they start first.
    first_row = (args.order.tiles - 1 - take_place(index)) * most_rows;
    rows = min(args.queries * args.group - first_row, u32(most_rows));
  }

  /// Finds the heads, and returns the tile's turn among theirs.
  u32 take_place(u32 index) {
    const auto [owner, turn] = place_in(args.order, index);
    const u32 pack = owner % args.packs;
    batch = owner / args.packs;
    first_head = pack * args.group;
    kv_head = args.packs_on_key_head == 1 ? pack : pack / args.packs_on_key_head;
    return turn;
  }

  /// After `await_inputs`. A length that is out of range leaves no key visible.
  void read_lengths() {
    length = args.lengths.data ? read_index(args.lengths, batch) : args.kv_len;
    const Index count =
        args.query_counts.data ? read_index(args.query_counts, batch) : args.queries;
    queries = count;
    if (length < 0 || length > args.capacity || count < 0 || count > args.queries) {
      *args.fault = args.page_size != 0 ? Fault::paged_attention : Fault::attention;
      length = queries = 0;
    }
  }

  /// A row past the tile's end repeats the last one.
  u32 query(int row) const { return (first_row + min(row, rows - 1)) / args.group; }
  u32 head(int row) const { return first_head + (first_row + min(row, rows - 1)) % args.group; }
  Index position(int row) const {
    return query(row) + (args.offset_given ? args.q_offset : length - queries);
  }
  Index clamped(Index key) const { return min(max(key, Index{0}), length); }
  /// The keys that any of these rows sees.
  Keys window(int first, int last) const {
    if (query(first) >= queries) return {0, 0};
    return {clamped(position(first) - args.left), clamped(position(last) + args.right + 1)};
  }
  Keys window(int row) const { return window(row, row); }
  Keys keys() const { return window(0, rows - 1); }

  template <class T>
  T* row_of(const AttentionArguments::Operand& operand, int row) const {
    return typed<T>(operand.data, batch * operand.batch_stride + head(row) * operand.head_stride +
                                      query(row) * operand.row_stride);
  }

  /// The table is read only for a key that is `wanted`. One whose entry is no page is not live.
  template <bool kPaged>
  Slot slot_of(Index key, bool wanted) const {
    if constexpr (kPaged) {
      const u32 entry = u32(key) / args.page_size;
      const Index page = wanted ? read_index(args.table, batch * args.table_stride + entry) : 0;
      const bool exists = u64(page) < u64(args.pages);
      if (wanted && !exists) *args.fault = Fault::paged_attention;
      return {page, u32(key) - entry * args.page_size, wanted && exists};
    } else {
      return {batch, key, wanted};
    }
  }
  template <class T>
  T* cached(const AttentionArguments::Operand& cache, const Slot& slot) const {
    return typed<T>(cache.data, kv_head * cache.head_stride + slot.outer * cache.batch_stride +
                                    slot.row * cache.row_stride);
  }

  template <class W>
  void write_lse(int row, W largest, W total) const {
    if (args.lse.data) *row_of<float>(args.lse, row) = reference_point(largest) + log(total);
  }

  /// One thread calls it, once this split's results are visible. The count wraps to 0 with the
  /// last split, ready for the next launch.
  bool is_last_of(int splits) const {
    return atomicInc(args.finished + blockIdx.x, splits - 1) == splits - 1;
  }

  const AttentionArguments& args;
  u32 batch;
  u32 kv_head;
  u32 first_head;
  u32 first_row;
  int rows;
  u32 queries = 0;  ///< That this sequence brings.
  Index length = 0;
};

/// What a row adds to its scores.
template <class W>
struct Biases {
  Biases() = default;
  Biases(const QueryTile& tile, int row)
      : position(tile.position(row)),
        mask_row(tile.batch * tile.args.mask_strides[0] +
                 tile.head(row) * tile.args.mask_strides[1] +
                 tile.query(row) * tile.args.mask_strides[2]),
        slope(tile.args.slopes.data ? read_float<W>(tile.args.slopes, tile.head(row)) : 0) {}

  /// A hidden key scores -inf even if its product is NaN.
  static W masked(W score, W bias) { return bias == -infinity() ? bias : score + bias; }

  /// From the scaled product, for a key in the window.
  W apply(const AttentionArguments& args, W score, Index key) const {
    if (args.softcap > 0) score = W(args.softcap) * tanh(score / W(args.softcap));
    return add(args, score, key);
  }

  /// The part of that which follows the softcap.
  W add(const AttentionArguments& args, W score, Index key) const {
    score = fma(-slope, W(abs(position - key)), score);
    const Scalars& mask = args.mask;
    if (!mask.data) return score;
    const Index at = mask_row + key * mask.stride;
    return masked(score, mask.type == Type::boolean || mask.type == Type::u8
                             ? W(*typed<u8>(mask.data, at) != 0 ? 0 : -infinity())
                             : read_float_at<W>(mask, at));
  }

  Index position;
  Index mask_row;
  W slope;
};

}  // namespace stoker::cuda
