// Every operator that has a formula, and cast.
#include "ops/elementwise.hpp"

#include <hwy/cache_control.h>

#include <array>
#include <optional>

#include "backends/cpu/families.hpp"
#include "backends/cpu/formula.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/primitives.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cpu {
namespace {

using expr::Graph;
using expr::Node;
using expr::Primitive;

/// Elements that are gathered at a time, for an operand that is not an array.
constexpr std::int64_t kTile = 1024;

/// An operand, as arrays of its own dtype that cover the walk tile by tile.
class Tiles {
 public:
  /// Each operand merges its own axes, so that a broadcast one does not cut the others' runs.
  Tiles(const Tensor& tensor, const LoopNest& all, std::size_t operand, std::byte* buffer)
      : tensor_(tensor),
        nest_(all.extents(), {all.strides(operand)}),
        buffer_{buffer, tensor.dtype()} {}

  /// The tile where it lies, or else the buffer.
  [[nodiscard]] std::byte* place(std::int64_t index, std::int64_t count) const {
    const Line run = run_of(tensor_, nest_, 0, index);
    return run.stride == 1 && is_one_run(index, count) ? run.data : buffer_.data;
  }

  const std::byte* read(std::int64_t index, std::int64_t count) {
    std::byte* tile = place(index, count);
    if (tile != buffer_.data) return tile;
    const Line run = run_of(tensor_, nest_, 0, index);
    const std::byte* repeated = run.stride == 0 && is_one_run(index, count) ? run.data : nullptr;
    if (repeated == nullptr || repeated != repeated_) {
      each_run(index, count, [](const Line& own, const Line& staged, std::int64_t length) {
        convert(own, staged, length);
      });
    }
    repeated_ = repeated;
    return tile;
  }

  void write_back(std::int64_t index, std::int64_t count) const {
    each_run(index, count, [](const Line& own, const Line& staged, std::int64_t length) {
      convert(staged, own, length);
    });
  }

 private:
  [[nodiscard]] bool is_one_run(std::int64_t index, std::int64_t count) const {
    return index % nest_.extents()[-1] + count <= nest_.extents()[-1];
  }

  template <class Move>
  void each_run(std::int64_t first, std::int64_t count, Move move) const {
    for_each_run(nest_, first, first + count, count, [&](std::int64_t index, std::int64_t length) {
      move(run_of(tensor_, nest_, 0, index), buffer_.from(index - first), length);
    });
  }

  const Tensor& tensor_;
  LoopNest nest_;
  Line buffer_;
  /// The element that the buffer is full of, if it is.
  const std::byte* repeated_ = nullptr;
};

/// Runs a program over a call's tensors.
class Mapping {
 public:
  Mapping(const Call& call, const FormulaProgram& program)
      : program_(program),
        inputs_(call.inputs.first(program.input_types().size())),
        out_(call.output()),
        past_cache_(writes_past_cache(call)) {}

  void run(int threads) const {
    const auto is_array = [&](const Tensor* x) {
      return x->is_dense() && x->numel() == out_.numel();
    };
    const bool arrays = out_.is_dense() && std::ranges::all_of(inputs_, is_array);
    const std::int64_t grain = round_up(grain_for(std::ssize(program_.instructions()) / 4), kTile);
    parallel_for(threads, out_.numel(), grain, [&](std::int64_t begin, std::int64_t end, int) {
      arrays ? over_arrays(begin, end) : over_tiles(begin, end);
      if (past_cache_) hwy::FlushStream();
    });
  }

 private:
  using Pointers = std::array<const std::byte*, Formula::kMaxInputs>;

  void over_arrays(std::int64_t begin, std::int64_t end) const {
    const auto start = [begin](const Tensor& x) {
      return Line{static_cast<std::byte*>(x.data()), x.dtype()}.from(begin).data;
    };
    Pointers arrays;
    for (std::size_t i = 0; i < inputs_.size(); ++i) arrays[i] = start(*inputs_[i]);
    program_.run(arrays.data(), start(out_), end - begin, past_cache_);
  }

  [[gnu::noinline]] void over_tiles(std::int64_t begin, std::int64_t end) const {
    constexpr std::size_t kTileBytes = kTile * sizeof(double);
    auto* buffers = static_cast<std::byte*>(
        __builtin_alloca_with_align((inputs_.size() + 1) * kTileBytes, 8 * kCacheLine));
    const LoopNest nest = LoopNest::elements(out_, inputs_);
    const Tiles out(out_, nest, 0, buffers);
    std::array<std::optional<Tiles>, Formula::kMaxInputs> inputs;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      inputs[i].emplace(*inputs_[i], nest, i + 1, buffers + (i + 1) * kTileBytes);
    }
    for (std::int64_t index = begin; index < end; index += kTile) {
      const std::int64_t count = std::min(kTile, end - index);
      Pointers arrays;
      for (std::size_t i = 0; i < inputs_.size(); ++i) arrays[i] = inputs[i]->read(index, count);
      std::byte* results = out.place(index, count);
      program_.run(arrays.data(), results, count, past_cache_ && results != buffers);
      if (results == buffers) out.write_back(index, count);
    }
  }

  const FormulaProgram& program_;
  std::span<const Tensor* const> inputs_;
  const Tensor& out_;
  bool past_cache_;
};

/// Does a small call that is one primitive on f32 arrays, with nothing to set up.
bool try_single_step(const ops::MapCall& map) {
  const Graph& graph = map.graph;
  const std::size_t leaves = graph.nodes.size() - 1;
  const auto is_array = [&](const Tensor& tensor) {
    return tensor.dtype() == DType::f32 && tensor.is_dense() && tensor.numel() == map.out.numel();
  };
  if (leaves < 1 || leaves > 3 || map.out.numel() > grain_for(1) || !is_array(map.out))
    return false;

  std::array<const float*, 3> arrays{};
  for (std::size_t i = 0; i < leaves; ++i) {
    const Node& leaf = graph.nodes[i];
    if (leaf.primitive != Primitive::input || !is_array(*map.inputs[leaf.operands[0]]))
      return false;
    arrays[i] = static_cast<const float*>(map.inputs[leaf.operands[0]]->data());
  }
  const Node& step = graph.nodes.back();
  const auto [a, b, c] = step.operands;
  const std::array operands{arrays[a], arrays[b], arrays[c]};
  apply(step.primitive, operands.data(), static_cast<float*>(map.out.data()), map.out.numel());
  return true;
}

[[gnu::noinline]] void run_program(const Call& call, const ops::MapCall& map) {
  std::array<DType, Formula::kMaxInputs> types{};
  std::ranges::transform(map.inputs, types.begin(),
                         [&](const Tensor* x) { return map.type_of(*x); });
  const FormulaProgram program(map.graph, map.compute, types, map.type_of(map.out),
                               map.parameter_bits);
  Mapping(call, program).run(threads_of(call));
}

void run_formula(const Call& call) {
  const ops::MapCall map(call);
  if (!try_single_step(map)) run_program(call, map);
}

void run_cast(const Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& out = call.output();
  const auto in_f32 = [](const Tensor& t) { return t.dtype() == DType::f32 || is_half(t.dtype()); };
  if (x.dtype() != out.dtype() && in_f32(x) && in_f32(out)) {
    static const Formula kIdentity = fuse([](const Expr& value) { return value; });
    const FormulaProgram program(kIdentity.graph(), DType::f32, std::array{x.dtype()}, out.dtype());
    Mapping(call, program).run(threads_of(call));
    return;
  }
  const bool saturate = call.options<CastOptions>().saturate;
  const LoopNest nest = LoopNest::elements(out, call.inputs);
  parallel_for(threads_of(call), nest.count(), grain_for(1),
               [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
                 for_each_run(nest, begin, end, end, [&](std::int64_t index, std::int64_t count) {
                   convert(run_of(x, nest, 1, index), run_of(out, nest, 0, index), count, saturate);
                 });
               });
}

}  // namespace

void add_elementwise(Table& table) {
  const auto add = [&](const std::string& op, void (*run)(const Call&)) {
    Kernel row = with_function(exacting_row(op, "map"), run);
    row.runs_formulas = true;
    add_rows(table, row);
  };
  for (const experimental::Operator* op : table.operators()) {
    if (op->formula) add(op->name, run_formula);
  }
  add("cast", run_cast);
}

}  // namespace stoker::cpu
