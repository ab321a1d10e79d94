// What the host passes to the movement and indexing kernels. Both sides compile this file.
#pragma once

#include "backends/cuda/kernels/arguments.cuh"

namespace stoker::cuda {

/// Numbered as `PadMode` is.
enum class Border : unsigned char { constant, replicate, reflect, circular };

/// An `ops::IndexMap`, innermost axis first.
struct MoveArguments {
  struct Axis {
    Index extent;
    Index to_step;
    Index from_step;
    Index index_step;
    Index before;
    Index length;
  };

  void* to;
  const void* from;
  Index threads;
  Index row_threads;
  Index span;  ///< For `move_runs`: the columns that a warp takes.
  int rank;
  int numbering_axis;
  Border border;
  bool padded;  ///< On an outer axis.
  bool banded;
  bool moves_target;
  Fault fault_code;
  unsigned long long fill;
  Index band_first;
  Index band_end;
  Scalars indices;
  Index last_index;
  Index lookup_step;
  Index period;
  Index period_step;
  Fault* fault;
  Axis axes[9];
};

/// Several copies of matrices with dense rows.
struct PiecesArguments {
  static constexpr int kMost = 16;

  struct Piece {
    void* to;
    const void* from;
    Index to_step;
    Index from_step;
    Index width;
    Index row_threads;
    Index first_block;
    Index threads;
  };

  int count;
  Piece pieces[kMost];
};

/// An `ops::ScatterLines`, and a `gpu::Formation`.
struct ScatterArguments {
  enum Phase : unsigned char { clear, mark, add, finish };

  void* out;
  const void* base;
  Scalars indices;
  const void* src;
  Index steps[4];
  Index slots;
  Index addends;
  Index abreast;
  Index lanes;
  Fault* fault;
  Fault fault_code;
  bool skips;  ///< The addends whose index is `skipped`.
  Index skipped;

  // For sums in fixed point.
  Phase phase;
  int bits;
  int words;
  unsigned* sums;

  // For sums in sorted order. A key is a slot above the number of its addend.
  const unsigned long long* keys;
  unsigned long long* merged;
  Index run_length;
  unsigned* starts;

  Walk<4> lines;
};

struct NonzeroArguments {
  Index* positions;
  Index positions_step;
  Index* count;
  const void* x;
  unsigned long long mask;
  Index span;
  Index* counts;
  bool counting;
  bool listing;
  Walk<1> elements;
};

}  // namespace stoker::cuda
