#include "backends/gpu/attention.hpp"

#include <algorithm>
#include <array>

#include "core/dtypes.hpp"
#include "core/layout.hpp"
#include "dispatch/rows.hpp"

namespace stoker::gpu {
namespace {

/// A shorter part of the keys takes less time than merging it does.
constexpr std::int64_t kLeastSplitKeys = 256;

/// Over all key heads and sequences.
constexpr std::int64_t kMostStreamedKeys = 32768;

/// The most keys that one query sees.
std::int64_t reach_of(const ops::AttentionCall& a) {
  return std::min(a.kv_len, a.left + a.right + 1);
}

bool comes_in_runs(const Tensor& x, std::int64_t run) {
  const auto bytes = std::min<std::int64_t>(run * static_cast<int>(size_of(x.dtype())), 16);
  return x.shape()[-1] % run == 0 && (!has_dense_rows(x) || rows_aligned(x, bytes));
}

}  // namespace

LoopNest rope_rows(const ops::RopeCall& rope, const Tensor& out) {
  const int last = out.rank() - 1;
  Dims lookup;
  while (lookup.size() < last) lookup.push_back(0);
  lookup[-1] = 1;
  if (rope.positions.rank() == 2) lookup[0] = rope.positions.strides()[0];
  return {without_axis(out.shape(), last),
          {without_axis(out.strides(), last), without_axis(rope.x.strides(), last), lookup}};
}

RopeTokens::RopeTokens(const experimental::Call& call)
    : rows(LoopNest::lines(call.input(0).rank() - 1, {&call.input(0), &call.input(1)})),
      sequences(ops::RopeCall(call).sequences()),
      steps(call.input(0).shape()[-2]),
      heads(rows.count() / std::max<std::int64_t>(sequences * steps, 1)) {
  const Tensor& positions = ops::RopeCall(call).positions;
  if (positions.rank() == 2) sequence_stride = positions.strides()[0];
}

std::size_t rope_table_bytes(const experimental::Call& call) {
  return call.outputs.size() == 1 ? 0 : 2 * byte_count(call.output(1));
}

Tensor summed_rope_table(const experimental::Call& call, std::size_t output) {
  const Tensor& table = call.output(output);
  return Tensor::wrap(table.device(), table.dtype(), table.shape(),
                      call.workspace + (output - 1) * byte_count(table));
}

std::int64_t tile_count(const ops::AttentionCall& a, std::int64_t rows) {
  return a.batch * a.kv_heads * ceil_div(packed_rows(a), rows);
}

bool attention_aligned(const experimental::Call& call, std::int64_t run) {
  const std::array operands{&call.input(0), &call.input(1), &call.input(2), &call.output()};
  return std::ranges::all_of(operands, [run](const Tensor* x) { return comes_in_runs(*x, run); });
}

bool gradients_aligned(const experimental::Call& call, std::int64_t run) {
  const ops::AttentionCall a(call);
  const std::array operands{
      &a.g, &a.q, &a.k, &a.v, &a.y, &call.output(0), &call.output(1), &call.output(2)};
  return std::ranges::all_of(
      operands, [run](const Tensor* x) { return !x->defined() || comes_in_runs(*x, run); });
}

Dims statistics_shape(const ops::AttentionCall& a) {
  return {a.batch * a.kv_heads, 4, round_up(packed_rows(a), 128)};
}

std::size_t statistics_bytes(const experimental::Call& call) {
  const ops::AttentionCall a(call);
  return element_count(statistics_shape(a)) * size_of(accumulator_of(a.q.dtype()));
}

GradientTiling::GradientTiling(const ops::AttentionCall& a, bool owns_keys)
    : side(a.q.dtype() == DType::f64 ? 8 : 16) {
  const std::int64_t width = std::max({a.depth, owns_keys ? a.value_depth : 0, std::int64_t{1}});
  blocks = width > 4 * side ? 2 : 1;
  parts = ceil_div(width, 4 * side * blocks);
  tiles = ceil_div(owns_keys ? a.capacity : packed_rows(a), 4 * side);
  workgroups = a.batch * a.kv_heads * tiles * parts;
}

experimental::Decline too_small_for_matrices(const ops::AttentionCall& a) {
  const bool small = packed_rows(a) <= 8 && tile_count(a, 8) * reach_of(a) <= kMostStreamedKeys;
  return small ? "few queries over a short cache end sooner on the plain cores" : nullptr;
}

std::int64_t split_count(const ops::AttentionCall& a, std::int64_t tiles, std::int64_t resident) {
  return std::clamp<std::int64_t>(
      std::min(resident / std::max<std::int64_t>(tiles, 1), reach_of(a) / kLeastSplitKeys), 1, 64);
}

MatrixTiling::MatrixTiling(const ops::AttentionCall& a, std::int64_t rows, std::int64_t width,
                           std::int64_t resident)
    : tiles(tile_count(a, rows)),
      splits(split_count(a, tiles, resident)),
      states{splits == 1 ? 0 : tiles * splits, std::min(rows, packed_rows(a)), width + 4} {}

void add_attention_forms(experimental::Table& table, experimental::Kernel row,
                         const std::function<bool(const experimental::Signature&)>& takes) {
  for (const char* name : ops::kAttentionNames) {
    row.op = name;
    add_rows(table, row, takes);
  }
}

}  // namespace stoker::gpu
