// The rows that a computing warp of attention_wgmma.cu owns, and its work between their products.
#pragma once

#include "backends/cuda/kernels/attention_pipeline.cuh"

namespace stoker::cuda {

/// The operands and results of the two products, and what weighs them.
template <class Pipeline, class Mask>
struct WarpOperands {
  static constexpr int kRowsInWarp = Pipeline::kRows / Pipeline::kComputingWarps;
  static constexpr int kRowsInLane = kRowsInWarp / 8;

  static int first_row() { return kRowsInWarp * (warp() - 4); }
  static int row(int half) { return first_row() + 8 * half + lane() / 4; }

  /// A tile starts with a query's first head, and `group` is a power of two.
  static int query_of(const AttentionArguments& args, int row) {
    return row >> (31 - __clz(args.group));
  }
  /// Null past the last row.
  template <class T>
  static T* place_of(const AttentionArguments& args, const AttentionArguments::Operand& operand,
                     T* first, int row, int rows) {
    const Index offset = u32(query_of(args, row)) * operand.row_stride +
                         (row & (args.group - 1)) * operand.head_stride;
    return row < rows ? first + offset : nullptr;
  }

  /// attention_decode.cu does the same arithmetic, to the bit: change both or neither.
  void weigh_exactly(const AttentionArguments& args, float (&x)[Pipeline::kKeys / 2], int base) {
    softmax.score(args, x, base);
#pragma unroll
    for (int half = 0; half < kRowsInLane; ++half)
      softmax.raise_origin(half, softmax.highest(x, half));
    softmax.exponentiate(x);
#pragma unroll
    for (int half = 0; half < kRowsInLane; ++half) softmax.add_to_total(x, half, totals[half]);
  }

  Vector<u32, 4> queries[Pipeline::kDepth / 16];
  Vector<u32, 4> weights[Pipeline::kKeys / 16] = {};
  float scores[Pipeline::kKeys / 2];
  float products[Pipeline::kValueDepth / 2] = {};  ///< Of the weights and the values.
  RunningSoftmax<Pipeline::kKeys, Mask> softmax = {};
  float totals[2] = {};  ///< The lane's parts.
};

/// Sixteen rows of halves. The tensor cores keep their sums.
template <class Pipeline, class Mask>
struct HalfRows : WarpOperands<Pipeline, Mask> {
  using Half = Pipeline::Half;
  static constexpr bool kProductsAdd = true;

  void load_queries(const AttentionArguments& args, const char* tile) {
    constexpr int kRows = Pipeline::kRows;
    const int line = this->first_row() + lane() % 16;
#pragma unroll
    for (int step = 0; step < Pipeline::kDepth / 16; ++step) {
      this->queries[step] =
          load_matrices<false>(tile + offset_in_panels<kRows>(line, 2 * step % 8 + lane() / 16) +
                               offset_in_panels<kRows>(0, step / 4 * 8));
    }
    this->softmax.set_gain(0, args.scale);
    this->softmax.set_gain(1, args.scale);
  }

  void weigh(const AttentionArguments& args, int base) {
    if constexpr (Pipeline::kTiles.is_exact) {
      this->weigh_exactly(args, this->scores, base);
    } else {
      this->softmax.weigh_quickly(args, this->scores, base, this->totals);
    }
  }

  /// Once the last weights have been used.
  void collect() {
#pragma unroll
    for (int e = 0; e < Pipeline::kKeys / 4; ++e) {
      this->weights[e / 4][e % 4] = pack_halves<Half>(this->scores[2 * e], this->scores[2 * e + 1]);
    }
  }

  float& sum(int half, int e) { return this->products[e / 2 * 4 + 2 * half + e % 2]; }
  void rescale() { this->softmax.rescale(this->products); }

  void write(const AttentionArguments& args, const Pipeline::Job& job, const float (&shares)[2],
             char* staging) const {
    Half* lines[4];
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      lines[n] =
          this->place_of(args, args.out, job.out, this->first_row() + panel_line(n), job.rows);
    }
#pragma unroll
    for (int d = 0; d < Pipeline::kValueDepth; d += 64) {
      write_panel<Half>(staging + this->first_row() * 128, lines, d, args.value_depth, [&](int e) {
        return fmaf(this->products[d / 2 + e], shares[half_of(e)], 0);
      });
    }
  }
};

/// Eight rows of f32. A left operand holds their first terms above their second ones.
template <class Pipeline, class Mask>
struct SplitRows : WarpOperands<Pipeline, Mask> {
  using Half = Pipeline::Half;
  /// Tensor cores truncate as they add, so each product starts from zero.
  static constexpr bool kProductsAdd = false;

  void load_queries(const AttentionArguments& args, const char* tile) {
    constexpr int kRuns = Pipeline::kDepth / 8;
    Vector<float, 2> pairs[kRuns];
    float largest = 0;
#pragma unroll
    for (int n = 0; n < kRuns; ++n) {
      const int offset =
          offset_in_panels<Pipeline::kRows>(this->row(0), 2 * n % 8 + lane() % 4 / 2) +
          offset_in_panels<Pipeline::kRows>(0, n / 4 * 8);
      pairs[n] = load<2>(typed<float>(tile + offset, lane() % 2 * 2));
      largest = fmaxf(largest, fmaxf(fabsf(pairs[n][0]), fabsf(pairs[n][1])));
    }
    const float factor = leveller(warp_reduce<4>(largest, Max{}));
#pragma unroll
    for (int n = 0; n < kRuns; ++n)
      put(this->queries, n, pairs[n][0] * factor, pairs[n][1] * factor);
    this->softmax.set_gain(0, gain_of(args, factor));
  }

  /// The softmax's second row goes unused.
  void weigh(const AttentionArguments& args, int base) {
    float x[Pipeline::kKeys / 2] = {};
#pragma unroll
    for (int e = 0; e < Pipeline::kKeys / 2; ++e) {
      if (half_of(e) == 0) x[e] = this->scores[e] + this->scores[e + 2];
    }
    this->weigh_exactly(args, x, base);
#pragma unroll
    for (int e = 0; e < Pipeline::kKeys / 2; ++e) {
      if (half_of(e) == 0) this->scores[e] = x[e];
    }
  }

  /// Once the last weights have been used.
  void collect() {
#pragma unroll
    for (int n = 0; n < Pipeline::kKeys / 8; ++n) {
      put(this->weights, n, this->scores[4 * n], this->scores[4 * n + 1]);
    }
#pragma unroll
    for (int e = 0; e < Pipeline::kValueDepth / 4; ++e) {
      sums[e] += this->products[e / 2 * 4 + e % 2] + this->products[e / 2 * 4 + e % 2 + 2];
    }
  }

  float& sum(int, int e) { return sums[e]; }
  void rescale() {
    if (this->softmax.shrink(0) == 1) return;
#pragma unroll
    for (float& each : sums) each = __fmul_rn(each, this->softmax.shrink(0));
  }

  void write(const AttentionArguments& args, const Pipeline::Job& job, const float (&shares)[2],
             char*) const {
    float* line = this->place_of(args, args.out, job.out, this->row(0), job.rows);
    if (!line) return;
    __builtin_assume(__isGlobal(line));
    const float share = shares[0];
#pragma unroll
    for (int n = 0; n < Pipeline::kValueDepth / 8; ++n) {
      if (8 * n >= args.value_depth) break;
      store<2>(line + column_of(4 * n),
               {fmaf(sums[2 * n], share, 0), fmaf(sums[2 * n + 1], share, 0)});
    }
  }

  /// The lane's pair of run n.
  static void put(Vector<u32, 4>* fragments, int n, float low, float high) {
    const Vector<u32, 2> terms = terms_of<Half>(low, high);
    fragments[n / 2][n % 2 * 2] = terms[0];
    fragments[n / 2][n % 2 * 2 + 1] = terms[1];
  }

  float sums[Pipeline::kValueDepth / 4] = {};
};

}  // namespace stoker::cuda
