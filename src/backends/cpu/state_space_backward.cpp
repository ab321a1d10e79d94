// The gradients of causal_conv1d, a line at a time, and of the scans, a chunk of steps at a time.
#include "ops/state_space_backward.hpp"

#include <numeric>

#include "backends/cpu/chunk_products.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/parts.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/simd/state_space.hpp"
#include "backends/cpu/tile.hpp"

namespace stoker::cpu {
namespace {

using Index = std::int64_t;

/// Elements of a dense tensor, or zeros if it was left out.
template <class T>
void fetch(const Tensor& tensor, Index first, Index count, T* to) {
  if (tensor.defined()) {
    convert(flat(tensor).from(first), Line::over(to), count);
  } else {
    std::fill_n(to, count, T{0});
  }
}

template <class T>
class CausalConvGradients : ops::CausalConvBackwardCall, public Job {
 public:
  explicit CausalConvGradients(const Call& call) : CausalConvBackwardCall(call), Job(call) {}

  void run() const {
    parallel_for_each(threads(), batch * channels, grain_for(steps * taps),
                      [&](Index row, int worker) { differentiate(row, worker); });
    add_parts(threads(), dw_parts_, batch, flat(dw), dw.numel());
    add_parts(threads(), dbias_parts_, batch, flat(dbias), dbias.numel());
  }

 private:
  void differentiate(Index row, int worker) const {
    T* z = z_[worker];
    T* slopes = slopes_[worker] + past_;
    const T** met = met_[worker];
    fetch(history, row * past_, past_, z);
    fetch(x, row * steps, steps, z + past_);
    fetch(g, row * steps, steps, slopes);
    fetch(w, row % channels * taps, taps, w_[worker]);
    const auto convolve = [&](Index count, T start, T* to) {
      kernels_.convolve({count, taps, met, w_[worker], &start, false, false, to});
    };
    if (silu) {
      for (Index k = 0; k < taps; ++k) met[k] = z + k;
      convolve(steps, bias.defined() ? element<T>(flat(bias), row % channels) : 0, sums_[worker]);
      kernels_.through_silu(sums_[worker], slopes, steps);
    }
    for (Index k = 0; k < taps; ++k) dw_parts_[row * taps + k] = kernels_.dot(slopes, z + k, steps);
    dbias_parts_[row] = row_kernels<T>().sum(slopes, steps, 0);

    // The gradient of z is the convolution of the slopes with the taps reversed.
    std::fill_n(slopes - past_, past_, T{0});
    std::fill_n(slopes + steps, past_, T{0});
    for (Index k = 0; k < taps; ++k) met[k] = slopes - k;
    convolve(past_ + steps, 0, z);
    if (dhistory.defined()) write(z, flat(dhistory).from(row * past_), past_);
    write(z + past_, flat(dx).from(row * steps), steps);
  }

  const StateSpaceKernels<T>& kernels_ = state_space_kernels<T>();
  Index past_ = taps - 1;
  T* dw_parts_ = reserve<T>(batch * channels * taps);
  T* dbias_parts_ = reserve<T>(batch * channels);
  PerWorker<T> w_ = reserve_per_worker<T>(taps);
  PerWorker<const T*> met_ = reserve_per_worker<const T*>(taps);
  PerWorker<T> z_ = reserve_per_worker<T>(past_ + steps);  ///< The history, and then x.
  PerWorker<T> sums_ = reserve_per_worker<T>(steps);
  PerWorker<T> slopes_ = reserve_per_worker<T>(steps + 2 * past_);
};

/// A task is a head of ssd_scan, or some channels of selective_scan. It scans them once, keeping
/// the state before each chunk, and then goes back through the chunks, each of which is scanned
/// again.
template <class T>
class ScanGradients : ops::ScanBackwardCall, public Job {
 public:
  explicit ScanGradients(const Call& call) : ScanBackwardCall(call), Job(call) {}

  void run() const {
    for (Index first = 0; first < batch; first += together_) {
      const Index rows = std::min(together_, batch - first);
      parallel_for_each(threads(), rows * tasks_, grain_for(8 * steps * width_ * states),
                        [&](Index item, int worker) {
                          differentiate(task_of(first + item / tasks_, item % tasks_, worker));
                        });
      for (Index row = 0; row < rows; ++row) {
        for (const auto& [sums, out] : {std::pair{db_parts_, &db}, {dc_parts_, &dc}}) {
          add_parts(threads(), sums + row * parts_ * part_size_, parts_,
                    flat(*out).from((first + row) * part_size_), part_size_);
        }
      }
    }
    add_parts(threads(), da_parts_, batch, flat(da), da.numel());
  }

 private:
  struct Task {
    Index row;
    Index head;
    Index group;
    Index channel;  ///< Its first, among those of all heads.
    Index count;
    Index part;  ///< Of db and dc.
    int worker;
  };

  [[nodiscard]] Task task_of(Index row, Index index, int worker) const {
    const Index channel = index * width_;
    return {row,
            selective ? 0 : index,
            index / parts_,
            channel,
            std::min(width_, heads * channels - channel),
            row % together_ * parts_ + index % parts_,
            worker};
  }

  /// A chunk of `tensor`, which has `across` elements a step, from the one at `column`.
  [[nodiscard]] Rows rows_of(const Tensor& tensor, const Task& task, Index first, Index across,
                             Index column) const {
    return {flat(tensor).from((task.row * steps + first) * across + column), across};
  }
  [[nodiscard]] Rows by_channel(const Tensor& tensor, const Task& task, Index first) const {
    return rows_of(tensor, task, first, heads * channels, task.channel);
  }
  [[nodiscard]] Rows by_delta(const Tensor& tensor, const Task& task, Index first) const {
    return selective ? by_channel(tensor, task, first)
                     : rows_of(tensor, task, first, heads, task.head);
  }
  [[nodiscard]] Rows by_state(const Tensor& tensor, const Task& task, Index first) const {
    return rows_of(tensor, task, first, groups * states, task.group * states);
  }
  static Rows dense(const T* values, Index width) { return {Line::over(values), width}; }

  /// Rows that lie a whole step apart are more than the hardware's prefetcher follows.
  void prefetch(const Tensor& tensor, const Task& task, Index first) const {
    if (first < 0 || first >= steps || tensor.rank() != x.rank()) return;
    const Rows rows = by_channel(tensor, task, first);
    const Index bytes = task.count * static_cast<Index>(size_of(tensor.dtype()));
    for (Index t = 0; t < std::min(kChunkSteps, steps - first); ++t) {
      for (Index at = 0; at < bytes; at += kCacheLine)
        __builtin_prefetch(rows.from(t).first.data + at, 0, 2);
    }
  }

  /// With what scanning it takes.
  [[nodiscard]] ScanChunk<T> chunk_at(const Task& task, Index first) const {
    const int worker = task.worker;
    const Index count = std::min(kChunkSteps, steps - first);
    const Index deltas = selective ? task.count : 1;
    convert(by_channel(x, task, first), dense(x_[worker], task.count), {count, task.count});
    convert(by_delta(dt, task, first), dense(dt_[worker], deltas), {count, deltas});
    convert(by_state(b, task, first), dense(b_[worker], states), {count, states});
    if (softplus) kernels_.softplus(dt_[worker], delta_[worker], count * deltas);
    return {.steps = count,
            .channels = task.count,
            .states = states,
            .x = x_[worker],
            .delta = softplus ? delta_[worker] : dt_[worker],
            .a = a_[worker],
            .b = b_[worker],
            .c = c_[worker],
            .g = g_[worker],
            .h = checkpoints_[worker] + first / kChunkSteps * task.count * states,
            .q = q_[worker],
            .dx = dx_[worker],
            .ddelta = ddelta_[worker],
            .da = da_[worker],
            .db = db_[worker],
            .dc = dc_[worker]};
  }

  /// Leaves the state after the chunk as the next checkpoint.
  void advance(const ScanChunk<T>& chunk, int worker) const {
    T* h = chunk.h + chunk.channels * states;
    std::copy(chunk.h, h, h);
    if (in_products_) {
      ChunkProducts<T>(chunk, scratch_[worker]).advance(h);
      return;
    }
    for (Index t = 0; t < chunk.steps; ++t) {
      const T* own_b = chunk.b + t * states;
      (selective ? kernels_.step_selective : kernels_.step_head)(
          {chunk.channels, states, chunk.x + t * chunk.channels,
           chunk.delta + t * (selective ? chunk.channels : 1), chunk.a, own_b, own_b, h, chunk.dx});
    }
  }

  void retreat(const Task& task, Index first) const {
    const ScanChunk<T> chunk = chunk_at(task, first);
    const TileSize by_channels{chunk.steps, task.count};
    const TileSize by_states{chunk.steps, states};
    convert(by_channel(g, task, first), dense(chunk.g, task.count), by_channels);
    convert(by_state(c, task, first), dense(chunk.c, states), by_states);
    for (const Tensor* next : {&g, &x, &dt, &dx, &ddt}) prefetch(*next, task, first - kChunkSteps);
    if (in_products_ && ChunkProducts<T>::can_retreat(chunk)) {
      ChunkProducts<T>(chunk, scratch_[task.worker]).retreat();
    } else {
      (selective ? kernels_.retreat_selective : kernels_.retreat_head)(chunk);
    }
    if (softplus)
      kernels_.through_softplus(dt_[task.worker], chunk.ddelta, chunk.steps * task.count);

    const Index deltas = selective ? task.count : 1;
    convert(dense(chunk.dx, task.count), by_channel(dx, task, first), by_channels);
    convert(dense(chunk.ddelta, deltas), by_delta(ddt, task, first), {chunk.steps, deltas});
    const Index at = task.part * part_size_ + (first * groups + task.group) * states;
    convert(dense(chunk.db, states), dense(db_parts_ + at, groups * states), by_states);
    convert(dense(chunk.dc, states), dense(dc_parts_ + at, groups * states), by_states);
  }

  void differentiate(const Task& task) const {
    const int worker = task.worker;
    const Index size = task.count * states;
    const Index in_h = (task.row * heads * channels + task.channel) * states;
    const Index in_a = selective ? task.channel * states : task.head;
    fetch(a, in_a, selective ? size : 1, a_[worker]);
    fetch(h0, in_h, size, checkpoints_[worker]);
    fetch(gh, in_h, size, q_[worker]);
    std::fill_n(da_[worker], size, T{0});
    for (Index first = 0; first + kChunkSteps < steps; first += kChunkSteps) {
      const ScanChunk<T> chunk = chunk_at(task, first);
      for (const Tensor* next : {&x, &dt}) prefetch(*next, task, first + kChunkSteps);
      advance(chunk, worker);
    }
    for (Index chunk = chunks_ - 1; chunk >= 0; --chunk) retreat(task, chunk * kChunkSteps);

    if (dh0.defined()) write(q_[worker], flat(dh0).from(in_h), size);
    T* own_da = da_parts_ + task.row * da.numel() + in_a;
    if (selective) {
      std::copy_n(da_[worker], size, own_da);
    } else {
      *own_da = static_cast<T>(std::accumulate(da_[worker], da_[worker] + size, 0.0));
    }
  }

  PerWorker<T> reserve_chunk(Index width) { return reserve_per_worker<T>(kChunkSteps * width); }

  const StateSpaceKernels<T>& kernels_ = state_space_kernels<T>();
  Index width_ = selective ? 128 : channels;
  Index tasks_ = selective ? ceil_div(channels, width_) : heads;  ///< In a row of the batch.
  bool in_products_ = !selective && ChunkProducts<T>::takes(states);
  Index chunks_ = ceil_div(steps, kChunkSteps);
  Index parts_ = tasks_ / groups;
  Index part_size_ = steps * groups * states;
  /// The rows whose parts are held at once: enough to keep the threads busy.
  Index together_ = std::min(batch, ceil_div(8 * Index{threads()}, std::max<Index>(tasks_, 1)));
  T* db_parts_ = reserve<T>(together_ * parts_ * part_size_);
  T* dc_parts_ = reserve<T>(together_ * parts_ * part_size_);
  T* da_parts_ = reserve<T>(batch * da.numel());
  PerWorker<T> checkpoints_ = reserve_per_worker<T>(std::max<Index>(chunks_, 1) * width_ * states);
  PerWorker<T> a_ = reserve_per_worker<T>(selective ? width_ * states : 1);
  PerWorker<T> scratch_ = reserve_per_worker<T>(ChunkProducts<T>::scratch_size(width_, states));
  PerWorker<T> q_ = reserve_per_worker<T>(width_ * states);
  PerWorker<T> da_ = reserve_per_worker<T>(width_ * states);
  PerWorker<T> x_ = reserve_chunk(width_), g_ = reserve_chunk(width_), dx_ = reserve_chunk(width_);
  PerWorker<T> dt_ = reserve_chunk(selective ? width_ : 1), delta_ = reserve_chunk(width_);
  PerWorker<T> ddelta_ = reserve_chunk(selective ? width_ : 1);
  PerWorker<T> b_ = reserve_chunk(states), c_ = reserve_chunk(states);
  PerWorker<T> db_ = reserve_chunk(states), dc_ = reserve_chunk(states);
};

Kernel dense_row(const char* op, const char* name) {
  Kernel row = exacting_row(op, name);
  row.layouts = Layouts::dense;
  return row;
}

}  // namespace

void add_state_space_backward(Table& table) {
  add_float_rows<CausalConvGradients>(table, dense_row("causal_conv1d_backward", "lines"));
  for (const char* op : {"selective_scan_backward", "ssd_scan_backward"}) {
    add_float_rows<ScanGradients>(table, dense_row(op, "checkpoints"));
  }
}

}  // namespace stoker::cpu
