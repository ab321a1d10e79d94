// What the host passes to each kernel. Both sides compile this file. Strides count elements.
#pragma once

#include "backends/gpu/fault.hpp"

namespace stoker::cuda {

using gpu::Fault;
using Index = long long;

/// Numbered as `DType` is.
enum class Type : unsigned char {
  f64,
  f32,
  f16,
  bf16,
  u8,
  i8,
  i16,
  i32,
  u32,
  i64,
  f8e4m3,
  boolean
};

/// A small operand whose dtype is not worth a specialisation: indices, a mask, a bias.
struct Scalars {
  const void* data = nullptr;  ///< Null if it was left out.
  Index stride = 0;
  Type type = Type::f32;
};

/// A `LoopNest`, innermost axis first.
template <int kOperands>
struct Walk {
  struct Axis {
    Index extent;
    Index strides[kOperands];
  };
  Index count;
  int rank;
  Axis axes[8];
};

struct RopeArguments {
  void* y;
  const void* x;
  const void* cos;
  const void* sin;
  Scalars positions;
  Index cos_stride;
  Index sin_stride;
  Index table_rows;
  Index rotated;
  Index row_items;  ///< Runs of pairs, then runs of elements to pass through.
  bool backward;
  Fault* fault;
  Walk<3> rows;  ///< Of y, x, and the positions or the tables.
};

/// Quantised rows, seen as groups of 32 weights.
struct Nf4Scales {
  const float* absmax = nullptr;
  Index block_size = 0;
  int block_shift = 0;  ///< Its logarithm, or -1 if it is no power of two.
  bool low_first = false;
};

struct QuantMatrix {
  const void* data;
  Index rows;
  Index groups;     ///< In a row.
  Index row_bytes;  ///< If plain.
  Nf4Scales nf4 = {};
};

struct DecodeArguments {
  void* out = nullptr;
  QuantMatrix weights = {};
  Scalars ids = {};  ///< The rows to decode. If left out: `count` of them, from `first_row` on.
  Index first_row = 0;
  Index count = 0;
  Fault* fault = nullptr;
};

struct EncodeArguments {
  void* out;
  const void* x;
  Index blocks;
};

struct Nf4EncodeArguments {
  void* out;
  const void* x;
  Index count;
  Nf4Scales scales;
};

struct PackArguments {
  void* out;
  QuantMatrix weights;
};

struct Matrix {
  const void* data;
  Index row_stride;
  Index column_stride;
};

/// The shared memory in which `Nf4Product` looks codes up.
inline constexpr int kNf4TableBytes = 32 << 10;

constexpr int kMatvecThreads = 512;

struct MatvecArguments {
  void* out = nullptr;  ///< Dense, and so is x.
  const void* x = nullptr;
  QuantMatrix weights = {};  ///< For floats, a group is 8 weights.
  Scalars bias = {};
  Index tokens = 0;
  int head_start_offset = 0;  ///< In shared memory, past x.
};

/// For topk.
struct RankArguments {
  const void* x;
  Index* indices;
  void* values = nullptr;
  void* workspace = nullptr;
  Index width;
  Index k;
  Index x_step;
  Index result_step;
  Walk<2> lines;  ///< Of x and of the dense results.
};

struct SampleArguments {
  Index* tokens;
  const void* logits;
  Scalars uniform, temperatures, top_ks, top_ps;
  double temperature, top_p;
  Index top_k;
  Index rows;
  Index width;
  Fault* fault;
};

}  // namespace stoker::cuda
