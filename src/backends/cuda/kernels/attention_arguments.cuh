// What the host passes to the attention kernels. Both sides compile this file.
#pragma once

#include "backends/cuda/kernels/arguments.cuh"

namespace stoker::cuda {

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
  unsigned kv_heads;
  unsigned group;  ///< Query heads to a key head.
  unsigned queries;
  unsigned tiles;  ///< Of packed query rows, for one key head.
  unsigned page_size;
  int depth, value_depth;
  bool offset_given;
  /// For split keys: each split's result, and for each tile how many splits have finished.
  void* partials;
  unsigned* finished;
  Fault* fault;
};

struct AttentionBackwardArguments {
  AttentionArguments forward;  ///< Its `out` and `lse` are inputs, and null if left out.
  AttentionArguments::Operand g, dq, dk, dv;
  void* statistics;  ///< As `gpu::statistics_shape` has them.
  Index plane;       ///< From one of their planes to the next.
  unsigned owners;   ///< The key heads of all sequences.
  unsigned section;  ///< So many of them run together.
  unsigned tiles;    ///< Of one key head.
  unsigned parts;    ///< The blocks that share a tile's columns.
};

/// The tiles of attention_backward_mma.cu, for rows that are padded to `width`.
struct GradientTiles {
  static constexpr int kOwned = 128;
  /// The lines of a stage. Without warpgroups, all must fit in the 99 KB of a smaller GPU.
  [[nodiscard]] constexpr int met() const { return by_groups || width == 64 ? 64 : 32; }
  /// Two tiles that are owned, and two stages. Those hold two tiles that are met, and 1 KB for
  /// their statistics. Another aligns it all.
  [[nodiscard]] constexpr int owned_bytes() const { return kOwned * width * 2; }
  [[nodiscard]] constexpr int met_bytes() const { return met() * width * 2; }
  [[nodiscard]] constexpr int stage_bytes() const { return 2 * met_bytes() + 1024; }
  [[nodiscard]] constexpr int shared_bytes() const {
    return 2 * owned_bytes() + 2 * stage_bytes() + 1024;
  }

  int width;
  bool by_groups;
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

  // attention_wgmma.cu
  static constexpr int kGroupRows = 128;
  static constexpr int kGroupKeys = 128;
  static constexpr int kSlots = 6;
  [[nodiscard]] constexpr int slot_bytes() const {
    return bytes(kGroupKeys, depth > value_depth ? depth : value_depth);
  }
  /// With room to align the slots to 1 KB.
  [[nodiscard]] constexpr int group_shared_bytes() const { return kSlots * slot_bytes() + 1024; }
};

}  // namespace stoker::cuda
