// Every operator that has a formula: its graph runs one vector step at a time over tiles in L1.
#include <array>
#include <type_traits>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/primitives.hpp"
#include "expr/graph.hpp"

namespace stoker::cpu {
namespace {

using expr::Graph;
using expr::Node;
using expr::Primitive;

constexpr std::int64_t kLongestTile = 512;

/// Holds a tile for each node of a graph, and evaluates the graph on them.
template <class T>
class Evaluator {
 public:
  /// For runs of up to `longest` elements.
  Evaluator(const Graph& graph, std::int64_t longest)
      : nodes_(graph.nodes),
        tile_(std::min({kCapacity / std::ssize(nodes_) / kLine * kLine, kLongestTile,
                        round_up(longest, kLine)})) {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (nodes_[i].primitive != Primitive::constant) continue;
      std::fill_n(tile(i), tile_, static_cast<T>(nodes_[i].constant));
      values_[i] = tile(i);
    }
  }

  [[nodiscard]] std::int64_t tile_size() const { return tile_; }

  void evaluate(const Line* inputs, const Line& out, std::int64_t count) {
    const std::size_t last = nodes_.size() - 1;
    for (std::size_t i = 0; i <= last; ++i) {
      const Node& node = nodes_[i];
      if (node.primitive == Primitive::input) {
        values_[i] = read(inputs[node.operands[0]], count, tile(i));
      } else if (node.primitive != Primitive::constant) {
        const auto [a, b, c] = node.operands;
        const std::array operands{values_[a], values_[b], values_[c]};
        T* result = i == last ? staging_for(out, tile(i)) : tile(i);
        apply(node.primitive, operands.data(), result, count);
        values_[i] = result;
      }
    }
    write(values_[last], out, count);
  }

 private:
  static constexpr std::int64_t kLine = kCacheLine / sizeof(T);
  /// Half of a small L1, which gives the largest graph one cache line a node.
  static constexpr std::int64_t kCapacity = Graph::kMaxNodes * kLine;

  T* tile(std::size_t node) { return &tiles_[node * tile_]; }

  const std::vector<Node>& nodes_;
  std::int64_t tile_;
  std::array<const T*, Graph::kMaxNodes> values_;
  alignas(kCacheLine) std::array<T, kCapacity> tiles_;
};

/// Does a small call that is one primitive on dense arrays of T, with nothing to set up.
template <class T>
bool try_single_step(const Call& call, const Graph& graph) {
  const Tensor& out = call.output();
  const std::size_t leaves = graph.nodes.size() - 1;
  const auto is_array = [&](const Tensor& tensor) {
    return tensor.dtype() == dtype_of<T>() && tensor.is_dense() && tensor.numel() == out.numel();
  };
  if (leaves < 1 || leaves > 3 || out.numel() > grain_for(1) || !is_array(out)) return false;

  std::array<const T*, 3> arrays{};
  for (std::size_t i = 0; i < leaves; ++i) {
    const Node& leaf = graph.nodes[i];
    if (leaf.primitive != Primitive::input || !is_array(call.input(leaf.operands[0]))) return false;
    arrays[i] = static_cast<const T*>(call.input(leaf.operands[0]).data());
  }
  const Node& step = graph.nodes.back();
  const auto [a, b, c] = step.operands;
  const std::array operands{arrays[a], arrays[b], arrays[c]};
  apply(step.primitive, operands.data(), static_cast<T*>(out.data()), out.numel());
  return true;
}

template <class T>
[[gnu::noinline]] void run_tiles(const Call& call, const Graph& graph) {
  const Tensor& out = call.output();
  const LoopNest nest = LoopNest::elements(out, call.inputs);
  const auto run_range = [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
    Evaluator<T> evaluator(graph, nest.extents()[-1]);
    for_each_run(nest, begin, end, evaluator.tile_size(),
                 [&](std::int64_t index, std::int64_t count) {
                   std::array<Line, Formula::kMaxInputs> inputs;
                   for (std::size_t i = 0; i < graph.inputs; ++i) {
                     inputs[i] = run_of(call.input(i), nest, i + 1, index);
                   }
                   evaluator.evaluate(inputs.data(), run_of(out, nest, 0, index), count);
                 });
  };
  const std::int64_t passes = std::ssize(graph.nodes) - static_cast<std::int64_t>(graph.inputs);
  parallel_for(threads_of(call), nest.count(), round_up(grain_for(passes), kLongestTile),
               run_range);
}

template <class T>
void run_formula(const Call& call) {
  const Graph& graph = call.op->formula(call).formula.graph();
  if (!try_single_step<T>(call, graph)) run_tiles<T>(call, graph);
}

}  // namespace

void add_elementwise(Table& table) {
  for (const experimental::Operator* op : table.operators()) {
    if (!op->formula) continue;
    const Kernel row = exacting_row(op->name, "tiles");
    add_rows(table, with_function(row, run_formula<float>), computes_in<float>);
    add_rows(table, with_function(row, run_formula<double>), computes_in<double>);
    add_rows(table, with_function(row, run_formula<std::int64_t>), computes_in<std::int64_t>);
  }
}

}  // namespace stoker::cpu
