#include "backends/cpu/mapping.hpp"

#include <hwy/cache_control.h>

#include <array>
#include <numeric>
#include <optional>

#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/machine.hpp"

namespace stoker::cpu {
namespace {

/// Elements that are gathered at a time, for operands that are not read where they lie.
constexpr std::int64_t kTile = 1024;
/// Shorter runs are gathered, so that the machine's last block of each is not mostly padding.
constexpr std::int64_t kShortestRun = 256;

using Sources = std::array<FormulaProgram::Source, Formula::kMaxInputs>;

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
    const std::int64_t inner = nest_.extents()[-1];
    const bool lies_whole = nest_.strides(0)[-1] == 1 && index % inner + count <= inner;
    return lies_whole ? run_of(tensor_, nest_, 0, index).data : buffer_.data;
  }

  [[nodiscard]] const std::byte* read(std::int64_t first, std::int64_t count) const {
    std::byte* tile = place(first, count);
    if (tile != buffer_.data) return tile;
    for_each_run(nest_, first, first + count, count, [&](std::int64_t index, std::int64_t length) {
      convert(run_of(tensor_, nest_, 0, index), buffer_.from(index - first), length);
    });
    return tile;
  }

  void write_back(std::int64_t first, std::int64_t count) const {
    for_each_run(nest_, first, first + count, count, [&](std::int64_t index, std::int64_t length) {
      convert(buffer_.from(index - first), run_of(tensor_, nest_, 0, index), length);
    });
  }

 private:
  const Tensor& tensor_;
  LoopNest nest_;
  Line buffer_;
};

class Mapping {
 public:
  Mapping(const Call& call, const FormulaProgram& program)
      : program_(program),
        inputs_(call.inputs.first(program.input_types().size())),
        out_(call.output()),
        threads_(threads_of(call)),
        past_cache_(writes_past_cache(call)) {}

  void run() const {
    const auto is_array = [&](const Tensor* x) {
      return x->is_dense() && x->numel() == out_.numel();
    };
    if (out_.is_dense() && std::ranges::all_of(inputs_, is_array)) {
      suits_a_table() ? by_table() : over_arrays();
      return;
    }
    const LoopNest nest = LoopNest::elements(out_, inputs_);
    bool in_runs = nest.extents()[-1] >= kShortestRun && nest.strides(0)[-1] == 1;
    for (std::size_t i = 1; i < nest.operands(); ++i) {
      in_runs = in_runs && (nest.strides(i)[-1] == 0 || nest.strides(i)[-1] == 1);
    }
    share([&](std::int64_t begin, std::int64_t end) {
      in_runs ? over_runs(nest, begin, end) : over_tiles(nest, begin, end);
    });
  }

 private:
  template <class Body>
  void share(const Body& body) const {
    const std::int64_t grain = round_up(grain_for(program_.effort() / 8), kTile);
    parallel_for(threads_, out_.numel(), grain, [&](std::int64_t begin, std::int64_t end, int) {
      body(begin, end);
      if (past_cache_) hwy::FlushStream();
    });
  }

  static std::byte* element_of(const Tensor& array, std::int64_t index) {
    return Line{static_cast<std::byte*>(array.data()), array.dtype()}.from(index).data;
  }

  void over_arrays() const {
    share([&](std::int64_t begin, std::int64_t end) {
      Sources sources;
      for (std::size_t i = 0; i < inputs_.size(); ++i)
        sources[i] = {element_of(*inputs_[i], begin), false};
      program_.run(sources.data(), element_of(out_, begin), end - begin, past_cache_);
    });
  }

  /// A function of one half has only 65,536 results, and looking one up costs about 24 steps.
  [[nodiscard]] bool suits_a_table() const {
    return out_.numel() >= 1 << 21 && inputs_.size() == 1 && is_half(inputs_[0]->dtype()) &&
           is_half(out_.dtype()) && program_.effort() >= 24;
  }

  [[gnu::noinline]] void by_table() const {
    std::array<std::uint16_t, 1 << 16> table;
    std::iota(table.begin(), table.end(), 0);
    const FormulaProgram::Source all{reinterpret_cast<std::byte*>(table.data()), false};
    program_.run(&all, reinterpret_cast<std::byte*>(table.data()), std::ssize(table));
    share([&](std::int64_t begin, std::int64_t end) {
      look_up(table.data(), static_cast<std::uint16_t*>(inputs_[0]->data()) + begin,
              static_cast<std::uint16_t*>(out_.data()) + begin, end - begin, past_cache_);
    });
  }

  void over_runs(const LoopNest& nest, std::int64_t begin, std::int64_t end) const {
    for_each_run(nest, begin, end, end, [&](std::int64_t index, std::int64_t count) {
      Sources sources;
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        const Line run = run_of(*inputs_[i], nest, i + 1, index);
        sources[i] = {run.data, run.stride == 0};
      }
      program_.run(sources.data(), run_of(out_, nest, 0, index).data, count, past_cache_);
    });
  }

  [[gnu::noinline]] void over_tiles(const LoopNest& nest, std::int64_t begin,
                                    std::int64_t end) const {
    constexpr std::size_t kTileBytes = kTile * sizeof(double);
    auto* buffers = static_cast<std::byte*>(
        __builtin_alloca_with_align(nest.operands() * kTileBytes, 8 * kCacheLine));
    const Tiles out(out_, nest, 0, buffers);
    std::array<std::optional<Tiles>, Formula::kMaxInputs> inputs;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      inputs[i].emplace(*inputs_[i], nest, i + 1, buffers + (i + 1) * kTileBytes);
    }
    for (std::int64_t index = begin; index < end; index += kTile) {
      const std::int64_t count = std::min(kTile, end - index);
      Sources sources;
      for (std::size_t i = 0; i < inputs_.size(); ++i)
        sources[i] = {inputs[i]->read(index, count), false};
      std::byte* results = out.place(index, count);
      program_.run(sources.data(), results, count, past_cache_ && results != buffers);
      if (results == buffers) out.write_back(index, count);
    }
  }

  const FormulaProgram& program_;
  std::span<const Tensor* const> inputs_;
  const Tensor& out_;
  int threads_;
  bool past_cache_;
};

}  // namespace

void map_tensors(const Call& call, const FormulaProgram& program) { Mapping(call, program).run(); }

}  // namespace stoker::cpu
