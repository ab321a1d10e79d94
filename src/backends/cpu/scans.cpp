// selective_scan and ssd_scan one step at a time, and ssd_scan as products over chunks of steps.
#include <cmath>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/line.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/simd/state_space.hpp"
#include "ops/state_space.hpp"

namespace stoker::cpu {
namespace {

using Index = std::int64_t;
using ops::ScanOperand;

/// Along one of the operand's four axes, from the element at the indices.
Line line_of(const ScanOperand& operand, int axis, Index i, Index j, Index k, Index l = 0) {
  return Line{static_cast<std::byte*>(operand.tensor.data()), operand.tensor.dtype(),
              operand.strides[axis]}
      .shifted(operand.offset(i, j, k, l));
}

/// Lines that lie a whole step apart are more than the hardware's prefetcher follows.
void prefetch(const Line& line, Index count) {
  const auto bytes = line.stride == 1 ? count * static_cast<Index>(size_of(line.dtype)) : 0;
  for (Index at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(line.data + at, 0, 2);
}

template <class T>
class Recurrence : public Job {
 public:
  explicit Recurrence(const Call& call) : Job(call), scan_(call) {}

  void run() const {
    const Index blocks = ceil_div(scan_.channels, width_);
    const Index grain = grain_for(4 * scan_.steps * width_ * scan_.states);
    parallel_for_each(threads(), scan_.batch * scan_.heads * blocks, grain,
                      [&](Index item, int worker) {
                        const Index first = item % blocks * width_;
                        scan_block({item / blocks / scan_.heads, item / blocks % scan_.heads, first,
                                    std::min(width_, scan_.channels - first)},
                                   worker);
                      });
  }

 private:
  /// Channels of one head.
  struct Block {
    Index batch;
    Index head;
    Index first;
    Index count;
  };

  /// A block's h and a stay in L1, and each thread gets a block.
  [[nodiscard]] Index block_width() const {
    const Index cached = 4096 / std::max<Index>(scan_.states, 1) * (scan_.selective ? 1 : 2);
    const Index share = ceil_div(scan_.batch * scan_.heads * scan_.channels, threads());
    return even_blocks(scan_.channels, std::max<Index>(std::min(cached, share), 16), 16);
  }

  /// Calls `visit(line, at, count)` on the block's part of a, h0 or h, where `at` is the line's
  /// place in a dense [channels, states].
  template <class Visit>
  void for_each_line(const ScanOperand& operand, const Block& block, const Visit& visit) const {
    const bool joined = operand.strides[2] == scan_.states * operand.strides[3];
    const Index run = joined ? block.count : 1;
    for (Index i = 0; i < block.count; i += run) {
      visit(line_of(operand, 3, block.batch, block.head, block.first + i), i * scan_.states,
            run * scan_.states);
    }
  }

  T* gather(const ScanOperand& operand, const Block& block, T* to) const {
    for_each_line(operand, block, [&](const Line& line, Index at, Index count) {
      write(read(line, count, to + at), Line::over(to + at), count);
    });
    return to;
  }

  void scan_block(const Block& block, int worker) const {
    const auto [batch, head, first, count] = block;
    const Line final_h = line_of(scan_.h, 3, batch, head, first);
    T* h = scan_.h.strides[2] == scan_.states ? staging_for(final_h, h_[worker]) : h_[worker];
    if (scan_.h0.tensor.defined()) {
      gather(scan_.h0, block, h);
    } else {
      std::fill_n(h, count * scan_.states, T{0});
    }
    const Line a = line_of(scan_.a, 3, batch, head, first);
    ScanStep<T> step{};
    step.channels = count;
    step.states = scan_.states;
    step.a = scan_.selective ? gather(scan_.a, block, a_[worker]) : read(a, 1, a_[worker]);
    step.h = h;
    for (Index t = 0; t < scan_.steps; ++t) take_step(step, block, t, worker);
    for_each_line(scan_.h, block,
                  [&](const Line& line, Index at, Index length) { write(h + at, line, length); });
  }

  void take_step(ScanStep<T>& step, const Block& block, Index t, int worker) const {
    constexpr Index kStepsAhead = 4;
    const auto [batch, head, first, count] = block;
    const Index group = head / (scan_.heads / scan_.groups);
    const Index deltas = scan_.selective ? count : 1;
    if (t + kStepsAhead < scan_.steps) {
      prefetch(line_of(scan_.x, 3, batch, t + kStepsAhead, head, first), count);
      prefetch(line_of(scan_.dt, 3, batch, t + kStepsAhead, head, first), deltas);
    }
    step.x = read(line_of(scan_.x, 3, batch, t, head, first), count, x_[worker]);
    step.delta = read(line_of(scan_.dt, 3, batch, t, head, first), deltas, delta_[worker]);
    step.b = read(line_of(scan_.b, 3, batch, t, group), scan_.states, b_[worker]);
    step.c = read(line_of(scan_.c, 3, batch, t, group), scan_.states, c_[worker]);
    if (scan_.softplus) {
      kernels_.softplus(step.delta, delta_[worker], count);
      step.delta = delta_[worker];
    }
    const Line out = line_of(scan_.y, 3, batch, t, head, first);
    step.y = staging_for(out, x_[worker]);
    (scan_.selective ? kernels_.step_selective : kernels_.step_head)(step);
    write(step.y, out, count);
  }

  const StateSpaceKernels<T>& kernels_ = state_space_kernels<T>();
  ops::ScanCall scan_;
  Index width_ = block_width();
  PerWorker<T> h_ = reserve_per_worker<T>(width_ * scan_.states);
  PerWorker<T> a_ = reserve_per_worker<T>(scan_.selective ? width_ * scan_.states : 1);
  PerWorker<T> x_ = reserve_per_worker<T>(width_);
  PerWorker<T> delta_ = reserve_per_worker<T>(width_);
  PerWorker<T> b_ = reserve_per_worker<T>(scan_.states);
  PerWorker<T> c_ = reserve_per_worker<T>(scan_.states);
};

/// With D(s, t) for the product of the decays after step s up to step t, a chunk gives
///   y[t] = D(start, t) c[t] h + the sum over s <= t of D(s, t) dt[s] (c[t] b[s]) x[s],
///   h    = D(start, end) h    + the sum over s      of D(s, end) dt[s] b[s] x[s].
/// D is multiplied up: as a difference of summed logarithms it would cancel after a long step.
template <class T>
class Chunks : public Job {
 public:
  explicit Chunks(const Call& call) : Job(call), scan_(call) {}

  void run() const {
    const Index teams = ceil_div(group_heads_, team_heads_);
    parallel_for_each(
        threads(), scan_.batch * scan_.groups * teams, 1, [&](Index item, int worker) {
          const Index group = item / teams % scan_.groups;
          const Index first = group * group_heads_ + item % teams * team_heads_;
          scan_heads(item / teams / scan_.groups, first,
                     std::min(first + team_heads_, (group + 1) * group_heads_), worker);
        });
  }

 private:
  /// Whole tiles both as rows and as columns. The sums within a chunk add a tenth to the work.
  static constexpr Index kSteps = 48;

  struct Chunk {
    Index batch;
    Index first;
    Index steps;
    int worker;
  };

  /// Heads of one group go through the chunks together, and share the products of c and b.
  void scan_heads(Index batch, Index begin, Index end, int worker) const {
    const auto state_of = [&](Index head) {
      return h_[worker] + (head - begin) * scan_.states * width_;
    };
    const auto for_each_channel = [&](const ScanOperand& operand, const auto& visit) {
      for (Index i = begin * scan_.channels; i < end * scan_.channels; ++i) {
        const Index head = i / scan_.channels;
        const Index channel = i % scan_.channels;
        visit(line_of(operand, 3, batch, head, channel),
              Line::over(state_of(head) + channel, width_));
      }
    };
    std::fill(state_of(begin), state_of(end), T{0});
    std::fill_n(x_[worker], kSteps * width_, T{0});
    std::fill_n(b_columns_[worker], scan_.states * kSteps, T{0});
    if (scan_.h0.tensor.defined()) {
      for_each_channel(
          scan_.h0, [&](const Line& given, const Line& own) { convert(given, own, scan_.states); });
    }
    for (Index first = 0; first < scan_.steps; first += kSteps) {
      const Chunk chunk{batch, first, std::min(kSteps, scan_.steps - first), worker};
      score(chunk, begin / group_heads_);
      for (Index head = begin; head < end; ++head) scan_chunk(chunk, head, state_of(head));
    }
    for_each_channel(scan_.h,
                     [&](const Line& out, const Line& own) { convert(own, out, scan_.states); });
  }

  void score(const Chunk& chunk, Index group) const {
    const auto [batch, first, steps, worker] = chunk;
    const Index states = scan_.states;
    for (Index t = 0; t < steps; ++t) {
      convert(line_of(scan_.b, 3, batch, first + t, group),
              Line::over(b_columns_[worker] + t, kSteps), states);
      convert(line_of(scan_.c, 3, batch, first + t, group), Line::over(c_[worker] + t * states),
              states);
    }
    multiply<T>({.rows = steps,
                 .columns = kSteps,
                 .depth = states,
                 .a = c_[worker],
                 .a_row_stride = states,
                 .b = b_columns_[worker],
                 .b_depth_stride = kSteps,
                 .c = scores_[worker],
                 .c_row_stride = kSteps});
  }

  /// What the decays make of a chunk.
  struct Weights {
    std::array<T, kSteps> of_state;  ///< D(start, t)
    std::array<T, kSteps> of_step;   ///< D(s, end) dt[s]
  };

  /// Also fills `mix_` with the weight of x[s] in y[t], which is 0 for later steps.
  Weights weigh(const Chunk& chunk, Index head) const {
    // Subnormals would slow the products down many times over, and could not move a sum.
    constexpr T kNegligible = std::numeric_limits<T>::min() * 0x1p24F;
    const auto flushed = [](T weight) { return std::abs(weight) < kNegligible ? 0 : weight; };
    const auto [batch, first, steps, worker] = chunk;
    std::array<T, kSteps> buffer;
    const T* delta = read(line_of(scan_.dt, 1, batch, first, head), steps, buffer.data());
    const T a = element<T>(line_of(scan_.a, 3, batch, head, 0));
    Weights weights{};
    T total = 1;
    for (Index t = 0; t < steps; ++t) {
      const T decay = std::exp(delta[t] * a);
      const T own = delta[t];
      weights.of_state[t] = total = flushed(total * decay);
      const T* scores = scores_[worker] + t * kSteps;
      T* mix = mix_[worker] + t * kSteps;
      for (int s = 0, last = static_cast<int>(t); s < kSteps; ++s) {
        const T weight = s == last ? own : flushed(weights.of_step[s] * decay);
        const T mixed = weight * scores[s];
        weights.of_step[s] = s <= last ? weight : 0;
        mix[s] = s <= last ? mixed : 0;
      }
    }
    return weights;
  }

  /// `h` is [states, channels].
  void scan_chunk(const Chunk& chunk, Index head, T* h) const {
    const auto [batch, first, steps, worker] = chunk;
    const Index states = scan_.states;
    T* x = x_[worker];
    T* y = y_[worker];
    const auto product = [&](Index rows, Index depth, const T* a, Index a_stride, const T* b, T* c,
                             bool accumulate) {
      multiply<T>({.rows = rows,
                   .columns = width_,
                   .depth = depth,
                   .a = a,
                   .a_row_stride = a_stride,
                   .b = b,
                   .b_depth_stride = width_,
                   .c = c,
                   .c_row_stride = width_,
                   .accumulate = accumulate});
    };
    const Weights weights = weigh(chunk, head);
    for (Index t = 0; t < steps; t += kProductTileRows) {
      const Index rows = std::min<Index>(kProductTileRows, steps - t);
      for (Index row = first + t; row < first + t + rows; ++row) {
        prefetch(line_of(scan_.x, 3, batch, row, head), scan_.channels);
        prefetch(line_of(scan_.y, 3, batch, row, head), scan_.channels);
      }
      product(rows, states, c_[worker] + t * states, states, h, y + t * width_, false);
    }
    kernels_.scale_rows(y, steps, width_, weights.of_state.data(), 1);

    for (Index t = 0; t < steps; ++t) {
      convert(line_of(scan_.x, 3, batch, first + t, head), Line::over(x + t * width_),
              scan_.channels);
    }
    // Within a tile, later steps meet a weight of 0, which hides only finite values.
    const Index tile =
        std::isfinite(row_kernels<T>().sum(x, steps * width_, 0)) ? kProductTileRows : 1;
    for (Index t = 0; t < steps; t += tile) {
      const Index rows = std::min(tile, steps - t);
      product(rows, t + rows, mix_[worker] + t * kSteps, kSteps, x, y + t * width_, true);
    }
    for (Index t = 0; t < steps; ++t) {
      write(y + t * width_, line_of(scan_.y, 3, batch, first + t, head), scan_.channels);
    }

    kernels_.scale_rows(x, steps, width_, weights.of_step.data(), 1);
    kernels_.scale_rows(h, states, width_, &weights.of_state[steps - 1], 0);
    product(states, steps, b_columns_[worker], kSteps, x, h, true);
  }

  const StateSpaceKernels<T>& kernels_ = state_space_kernels<T>();
  ops::ScanCall scan_;
  Index width_ = round_up(scan_.channels, kPanelColumns);
  Index group_heads_ = scan_.heads / scan_.groups;
  Index team_heads_ = even_blocks(
      group_heads_, std::min<Index>(ceil_div(scan_.batch* scan_.heads, threads()), 12), 1);
  PerWorker<T> h_ = reserve_per_worker<T>(team_heads_ * scan_.states * width_);
  PerWorker<T> b_columns_ = reserve_per_worker<T>(scan_.states * kSteps);
  PerWorker<T> c_ = reserve_per_worker<T>(kSteps * scan_.states);
  PerWorker<T> scores_ = reserve_per_worker<T>(kSteps * kSteps);
  PerWorker<T> mix_ = reserve_per_worker<T>(kSteps * kSteps);
  PerWorker<T> x_ = reserve_per_worker<T>(kSteps * width_);
  PerWorker<T> y_ = reserve_per_worker<T>(kSteps * width_);
};

}  // namespace

void add_scans(Table& table) {
  for (const char* op : {"selective_scan", "ssd_scan"}) {
    Kernel row = exacting_row(op, "recurrent");
    row.efficiency.compute = 0.3;
    add_float_rows<Recurrence>(table, row);
  }
  Kernel chunked = exacting_row("ssd_scan", "chunked");
  chunked.guarantee->batch_invariant = false;
  chunked.efficiency.compute = 0.7;
  chunked.supports = [](const Call& call) -> experimental::Decline {
    return call.input(0).shape()[1] < 16 ? "too few steps to pay for turning the state" : nullptr;
  };
  add_float_rows<Chunks>(table, chunked);
}

}  // namespace stoker::cpu
