// What the host passes to the attention kernels. Both sides compile this file.
#pragma once

#include "backends/cuda/kernels/arguments.cuh"
#include "backends/cuda/kernels/tensor_map.cuh"

namespace stoker::cuda {

/// The heads of a section stay in L2 together, and all take one tile before any takes the next.
struct TileOrder {
  unsigned owners;   ///< The heads of all sequences.
  unsigned section;  ///< So many of them run together.
  unsigned tiles;    ///< Of one head.
};

struct AttentionArguments {
  /// [B, H, S, D], or [pages, H, P, D].
  struct Operand {
    void* data;
    Index batch_stride, head_stride, row_stride;
  };
  Operand q, k, v, out;
  Operand lse;  ///< Null unless it was asked for.
  Scalars lengths;
  Scalars query_counts;
  Scalars slopes;
  Scalars mask;  ///< Its stride is that of the keys.
  Index mask_strides[3];
  Scalars table;
  Index table_stride;  ///< Between sequences.
  Index pages;
  Index capacity;
  Index kv_len;
  Index q_offset;
  Index left, right;
  double scale, softcap;
  unsigned packs;  ///< Of query heads, in a sequence. The heads of a pack share their tiles.
  unsigned group;  ///< Query heads to a pack.
  unsigned packs_on_key_head;
  unsigned queries;
  TileOrder order;  ///< Its owners are the packs.
  unsigned page_size;
  int depth, value_depth;
  bool offset_given;
  /// Whether softmax states end at multiples of `kSegmentKeys`, and else where splits do.
  bool segmented;
  unsigned states;  ///< That a tile has room for in `partials`.
  void* partials;
  unsigned* finished;  ///< For each tile, how many splits have.
  Fault* fault;
};

inline constexpr int kSegmentKeys = 512;

struct MappedAttentionArguments {
  AttentionArguments attention;
  bool maps_cache;
  TensorMap q;     ///< As [B, S, H, D], in words of 16 bits.
  TensorMap k, v;  ///< They end at `kv_len`.
};

struct AttentionBackwardArguments {
  AttentionArguments forward;  ///< Its `out` and `lse` are inputs, and null if left out.
  AttentionArguments::Operand g, dq, dk, dv;
  void* statistics;  ///< As `gpu::statistics_shape` has them.
  Index plane;       ///< From one of their planes to the next.
  unsigned parts;    ///< The blocks that share a tile's columns.
  /// If not null, there is work only if one of these is not 0.
  const unsigned long long* spoilt;
  unsigned spoilt_count;
};

/// The tiles of attention_backward_mma.cu, for rows that are padded to `width`.
struct GradientTiles {
  static constexpr int kOwned = 128;
  /// The lines of a stage. All must fit in the 99 KB of a smaller GPU.
  [[nodiscard]] constexpr int met() const { return width == 64 ? 64 : 32; }
  /// Two tiles that are owned, and two stages. Those hold two tiles that are met, and 1 KB for
  /// their statistics. Another aligns it all.
  [[nodiscard]] constexpr int owned_bytes() const { return kOwned * width * 2; }
  [[nodiscard]] constexpr int met_bytes() const { return met() * width * 2; }
  [[nodiscard]] constexpr int stage_bytes() const { return 2 * met_bytes() + 1024; }
  [[nodiscard]] constexpr int shared_bytes() const {
    return 2 * owned_bytes() + 2 * stage_bytes() + 1024;
  }

  int width;
};

/// For the gradients of rope's tables.
struct RopeTableArguments {
  void* sums;  ///< dcos, then dsin.
  const void* g;
  const void* x;
  Scalars positions;
  Index sequence_stride;
  Index sequences, heads, steps;
  Index table_rows;
  Index pairs;
  bool interleaved;
  Walk<2> rows;  ///< Of g and x.
};

/// The tiles of the kernels on the tensor cores, for head sizes that are padded to 16.
struct AttentionTiles {
  /// A tile in shared memory is made of panels 64 halves wide.
  static constexpr int bytes(int rows, int width) { return rows * ((width + 63) / 64) * 128; }

  int depth;
  int value_depth;

  // attention_mma.cu. The sums of a wide head leave no registers for its queries.
  static constexpr int kWarpRows = 64;
  [[nodiscard]] constexpr bool is_wide() const { return depth > 128 || value_depth > 128; }
  [[nodiscard]] constexpr int warp_keys() const { return is_wide() ? 32 : 64; }
  [[nodiscard]] constexpr int warp_shared_bytes(int query_size) const {
    return bytes(warp_keys(), depth) + bytes(warp_keys(), value_depth) +
           (is_wide() ? kWarpRows * depth * query_size : 0);
  }

  // attention_decode.cu
  static constexpr int kDecodeRows = 8;
  static constexpr int kDecodeKeys = 64;
  static constexpr int kDecodeStages = 3;
  [[nodiscard]] constexpr int decode_stage_bytes() const {
    return bytes(kDecodeKeys, depth) + bytes(kDecodeKeys, value_depth);
  }
};

/// The tiles of attention_wgmma.cu. A query of f32 has two `terms`, and takes two rows of a
/// product.
struct GroupTiles {
  [[nodiscard]] constexpr int rows() const { return 128 / terms; }
  [[nodiscard]] constexpr int keys() const { return is_exact ? AttentionTiles::kDecodeKeys : 128; }
  /// Only then is shared memory short.
  [[nodiscard]] constexpr bool is_large() const {
    return !is_exact && (depth > 64 || value_depth > 64);
  }
  [[nodiscard]] constexpr int query_slots() const { return is_large() ? 1 : 2; }
  [[nodiscard]] constexpr int key_slots() const { return is_large() ? 2 : 4; }
  [[nodiscard]] constexpr int value_slots() const { return is_large() ? 3 : 4; }
  [[nodiscard]] constexpr int query_bytes() const {
    return AttentionTiles::bytes(rows(), terms * depth);
  }
  /// With a panel of results, and room to align all to 1 KB.
  [[nodiscard]] constexpr int shared_bytes() const {
    return query_slots() * query_bytes() + AttentionTiles::bytes(key_slots() * keys(), depth) +
           AttentionTiles::bytes(value_slots() * keys(), value_depth) +
           AttentionTiles::bytes(rows(), 64) + 1024;
  }

  int depth;
  int value_depth;
  int terms;
  bool is_exact;  ///< Its bits are attention_decode.cu's. Two terms leave room for no more keys.
};

/// For attention_backward_wgmma.cu. Its lines are the queries of one head, or keys.
struct GroupGradientArguments {
  TensorMap owned[3];  ///< q, g and y, or k and v.
  TensorMap met[2];    ///< k and v, or q and g.
  AttentionArguments::Operand gradients[2];
  AttentionArguments::Operand lse;
  int widths[2];  ///< Of the gradients.
  TileOrder order;
  unsigned heads;  ///< Of the owned lines.
  unsigned group;
  int lines, live_lines, met_lines;
  /// Line n meets those from n + `reach_before` up to, but without, n + `reach_after`.
  int reach_before, reach_after;
  int sharp_queries;  ///< As `OwnedLines::sharp_rows` has them.
  float scale;
  void* statistics;
  unsigned statistics_tiles;  ///< Of one head.
  unsigned* draws;
  bool* spoilt;  ///< For each of a block's eight computing warps.
};

struct GroupGradientTiles {
  static constexpr int kOwned = 128;
  static constexpr int kMet = 64;
  [[nodiscard]] constexpr int owned_operands() const { return owns_keys ? 2 : 3; }
  [[nodiscard]] constexpr int stages() const { return width == 64 ? 8 : owns_keys ? 4 : 3; }
  /// With a panel of results, and room to align all to 1 KB.
  [[nodiscard]] constexpr int shared_bytes() const {
    return AttentionTiles::bytes(owned_operands() * kOwned + 2 * stages() * kMet, width) +
           AttentionTiles::bytes(kOwned, 64) + 1024;
  }

  int width;
  bool owns_keys;
};

}  // namespace stoker::cuda
