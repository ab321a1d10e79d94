// index_add, scatter_add, embedding_backward and nonzero.
#include <hwy/cache_control.h>

#include <array>
#include <numeric>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/movement.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/moves.hpp"
#include "backends/embedding_backward.hpp"
#include "ops/indexing.hpp"

namespace stoker::cpu {
namespace {

using Operand = ops::ScatterLines::Operand;

/// Elements that are read into the type of the sums at a time.
constexpr std::int64_t kChunk = 1024;

/// Integers wrap.
template <class T>
T plus(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}

/// Each slot takes its addends in order, in T, so the three ways to walk give the same bits.
template <class T>
class Scatter : public Job {
 public:
  explicit Scatter(const Call& call) : Job(call), call_(call), plan_(call) {
    const std::int64_t neighbours = plan_.abreast ? plan_.lines.extents()[-1] : 1;
    by_slices_ = neighbours >= 16 && call.input(1).rank() == 1;
    if (by_slices_) {
      ends_ = reserve<std::int64_t>(plan_.slots);
      order_ = reserve<std::int64_t>(plan_.addends);
    } else {
      // As many lines at once as keep their sums in the L2 cache.
      const std::int64_t fitting = (1 << 17) / std::max<std::int64_t>(plan_.slots, 1);
      const std::int64_t share = ceil_div(plan_.lines.count(), threads());
      abreast_ = neighbours < 8 ? 1
                                : std::min({neighbours, kChunk,
                                            std::max<std::int64_t>(std::min(fitting, share), 32)});
      sums_ = reserve_per_worker<T>(plan_.slots * abreast_);
    }
  }

  void run() const {
    if (plan_.leaves_gaps) move(call_, ops::IndexMap::copying(call_.output(), call_.input(0)));
    if (plan_.addends == 0 || plan_.lines.count() == 0) return;
    if (by_slices_) {
      sort_addends();
      add_slices();
      return;
    }
    const std::int64_t grain = std::max(abreast_, grain_for(plan_.slots + plan_.addends));
    parallel_for(threads(), plan_.lines.count(), round_up(grain, abreast_),
                 [&](std::int64_t begin, std::int64_t end, int worker) {
                   for_each_run(plan_.lines, begin, end, abreast_, [&](auto line, auto count) {
                     if (abreast_ == 1) {
                       add_along(line, sums_[worker]);
                     } else {
                       add_across(line, count, sums_[worker]);
                     }
                   });
                   finish();
                 });
  }

 private:
  /// An operand, from the first element of a line: along that line, or across its neighbours.
  [[nodiscard]] Line across(Operand operand, std::int64_t line) const {
    const Tensor& tensor = operand == Operand::out ? call_.output() : call_.input(operand - 1);
    return run_of(tensor, plan_.lines, operand, line);
  }
  [[nodiscard]] Line along(Operand operand, std::int64_t line) const {
    Line first = across(operand, line);
    first.stride = plan_.step(operand);
    return first;
  }

  /// Calls `use(i, slot)` for the first `count` of `indices`.
  template <class Use>
  void for_each_slot(const Line& indices, std::int64_t count, const Use& use) const {
    with_indices(indices, [&](const auto* values) {
      const std::int64_t stride = indices.stride;
      const auto slots = static_cast<std::uint64_t>(plan_.slots);
      const std::optional<std::int64_t> skipped = plan_.skipped;
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t slot = values[i * stride];
        if (slot == skipped) continue;
        if (static_cast<std::uint64_t>(slot) >= slots) reject_index(call_, slot, plan_.slots - 1);
        use(i, slot);
      }
    });
  }

  /// At most kChunk of them. `upcoming` is worth prefetching.
  void store(Line values, const Line& out, std::int64_t count,
             const void* upcoming = nullptr) const {
    if (!past_cache_ || out.stride != 1 || values.stride != 1) {
      convert(values, out, count);
      return;
    }
    std::array<T, kChunk> buffer;
    if (values.dtype != out.dtype) {
      const Line rounded{reinterpret_cast<std::byte*>(&buffer), out.dtype};
      convert(std::exchange(values, rounded), rounded, count);
    }
    move_kernels(size_of(out.dtype)).stream_run(out.data, values.data, 1, count, upcoming);
  }

  void finish() const {
    if (past_cache_) hwy::FlushStream();
  }

  void add_along(std::int64_t line, T* sums) const {
    const Line indices = along(Operand::idx, line);
    const Line src = along(Operand::src, line);
    const Line out = along(Operand::out, line);
    const Line next_base =
        along(Operand::base, line).shifted(plan_.lines.strides(Operand::base)[-1]);
    convert(along(Operand::base, line), Line::over(sums), plan_.slots);
    std::array<T, kChunk> buffer;
    for (std::int64_t first = 0; first < plan_.addends; first += kChunk) {
      const std::int64_t count = std::min(kChunk, plan_.addends - first);
      const T* addends = read(src.from(first), count, buffer.data());
      for_each_slot(indices.from(first), count,
                    [=](auto i, auto slot) { sums[slot] = plus(sums[slot], addends[i]); });
    }
    for (std::int64_t first = 0; first < plan_.slots; first += kChunk) {
      store(Line::over(sums + first), out.from(first), std::min(kChunk, plan_.slots - first),
            next_base.from(first).data);
    }
  }

  void add_across(std::int64_t line, std::int64_t count, T* sums) const {
    const Line base = across(Operand::base, line);
    const Line indices = across(Operand::idx, line);
    const Line src = across(Operand::src, line);
    const Line out = across(Operand::out, line);
    for (std::int64_t slot = 0; slot < plan_.slots; ++slot) {
      convert(base.shifted(slot * plan_.step(Operand::base)), Line::over(sums + slot * count),
              count);
    }
    std::array<T, kChunk> buffer;
    for (std::int64_t j = 0; j < plan_.addends; ++j) {
      const T* addends = read(src.shifted(j * plan_.step(Operand::src)), count, buffer.data());
      for_each_slot(indices.shifted(j * plan_.step(Operand::idx)), count, [=](auto i, auto slot) {
        T& sum = sums[slot * count + i];
        sum = plus(sum, addends[i]);
      });
    }
    for (std::int64_t slot = 0; slot < plan_.slots; ++slot) {
      store(Line::over(sums + slot * count), out.shifted(slot * plan_.step(Operand::out)), count);
    }
  }

  /// A counting sort: the addends of slot s are then order_[ends_[s - 1]] up to order_[ends_[s]].
  void sort_addends() const {
    const Line indices = along(Operand::idx, 0);
    std::fill_n(ends_, plan_.slots, 0);
    for_each_slot(indices, plan_.addends, [&](auto, auto slot) { ++ends_[slot]; });
    std::exclusive_scan(ends_, ends_ + plan_.slots, ends_, std::int64_t{0});
    for_each_slot(indices, plan_.addends, [&](auto j, auto slot) { order_[ends_[slot]++] = j; });
  }

  /// Where all lines share their indices, each slice of the output is summed in one pass.
  void add_slices() const {
    const std::int64_t width = plan_.lines.extents()[-1];
    const std::int64_t chunks = ceil_div(width, kChunk);
    const std::int64_t count = plan_.lines.count() / width * plan_.slots * chunks;
    const std::int64_t grain = grain_for(std::min(width, kChunk)) * (past_cache_ ? 8 : 1);
    parallel_for(threads(), count, grain,
                 [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
                   for (std::int64_t item = begin; item < end; ++item) {
                     const std::int64_t slice = item / chunks;
                     const std::int64_t first = item % chunks * kChunk;
                     add_to_slice(slice % plan_.slots, slice / plan_.slots * width + first,
                                  std::min(kChunk, width - first));
                   }
                   finish();
                 });
  }

  void add_to_slice(std::int64_t slot, std::int64_t line, std::int64_t count) const {
    std::array<T, kChunk> staged;
    std::array<T, kChunk> buffer;
    const Line base = across(Operand::base, line).shifted(slot * plan_.step(Operand::base));
    const Line src = across(Operand::src, line);
    const Line out = across(Operand::out, line).shifted(slot * plan_.step(Operand::out));
    const auto addends_at = [&](std::int64_t k) {
      return src.shifted(order_[std::min(k, ends_[plan_.slots - 1] - 1)] *
                         plan_.step(Operand::src));
    };
    const std::int64_t begin = slot > 0 ? ends_[slot - 1] : 0;
    if (begin == ends_[slot]) {
      store(base, out, count);
      return;
    }
    T* sums = past_cache_ ? staged.data() : staging_for(out, staged.data());
    const T* so_far = read(base, count, sums);
    for (std::int64_t k = begin; k < ends_[slot]; ++k) {
      const T* addends = read(addends_at(k), count, buffer.data());
      for (std::int64_t i = 0; i < count; ++i) sums[i] = plus(so_far[i], addends[i]);
      so_far = sums;
    }
    store(Line::over(so_far), out, count, addends_at(ends_[slot]).data);
  }

  const Call& call_;
  ops::ScatterLines plan_;
  bool past_cache_ = writes_past_cache(call_);
  bool by_slices_;
  std::int64_t* ends_ = nullptr;
  std::int64_t* order_ = nullptr;
  std::int64_t abreast_ = 1;
  PerWorker<T> sums_;
};

/// Counts each part of x, and then lists each from the sum of the counts before it.
template <class T>
void list_nonzero(const Call& call) {
  constexpr std::int64_t kMostParts = 256;
  const Tensor& x = call.input(0);
  const LoopNest nest(x.shape(), {x.strides()});
  const Line out = Line::along(call.output(0), 0);
  const auto mask = static_cast<T>(ops::nonzero_bits(x.dtype()));
  const bool past_cache = writes_past_cache(call);
  const std::int64_t length = std::max(ceil_div(x.numel(), kMostParts), grain_for(1));
  const std::int64_t parts = ceil_div(x.numel(), length);

  const auto for_each_chunk = [&](std::int64_t part, const auto& body) {
    std::array<T, kChunk> buffer;
    const std::int64_t end = std::min(x.numel(), (part + 1) * length);
    for_each_run(nest, part * length, end, kChunk, [&](std::int64_t first, std::int64_t count) {
      const Line run = run_of(x, nest, 0, first);
      if (run.stride != 1) convert(run, {reinterpret_cast<std::byte*>(&buffer), x.dtype()}, count);
      body(run.stride == 1 ? run.as<T>() : buffer.data(), first, count);
    });
  };
  const auto emit = [&](std::int64_t at, const std::int64_t* from, int step, std::int64_t count) {
    if (out.stride != 1) {
      convert(Line::over(from, step), out.from(at), count);
    } else if (past_cache) {
      move_kernels(8).stream_run(out.from(at).data, from, step, count, nullptr);
    } else {
      move_kernels(8).write_run(out.from(at).data, from, step, count, nullptr);
    }
  };

  const TeamLease lease;
  std::array<std::int64_t, kMostParts + 1> starts{};
  parallel_for_each(threads_of(call), parts, 1, [&](std::int64_t part, int /*worker*/) {
    std::int64_t total = 0;
    for_each_chunk(part, [&](const T* values, std::int64_t /*first*/, std::int64_t count) {
      std::conditional_t<sizeof(T) == 1, std::uint16_t, T> found = 0;
      for (std::int64_t i = 0; i < count; ++i) found += (values[i] & mask) != 0;
      total += found;
    });
    starts[part + 1] = total;
  });
  std::partial_sum(starts.begin(), starts.begin() + parts + 1, starts.begin());
  *static_cast<std::int64_t*>(call.output(1).data()) = starts[parts];
  parallel_for_each(threads_of(call), parts, 1, [&](std::int64_t part, int /*worker*/) {
    std::array<std::int64_t, kChunk> positions;
    std::int64_t next = starts[part];
    for_each_chunk(part, [&](const T* values, std::int64_t first, std::int64_t count) {
      std::int64_t found = 0;
      for (std::int64_t i = 0; i < count; ++i) {
        positions[found] = first + i;
        found += (values[i] & mask) != 0;
      }
      emit(std::exchange(next, next + found), positions.data(), 1, found);
    });
    // Each part also writes a zero of the tail for each of its own.
    const std::int64_t zero = 0;
    const std::int64_t size = std::min(length, x.numel() - part * length);
    emit(starts[parts] + part * length - starts[part], &zero, 0, size - (next - starts[part]));
    if (past_cache) hwy::FlushStream();
  });
}

void nonzero(const Call& call) {
  with_bits_of(call.input(0).dtype(), [&]<class T>(T) { list_nonzero<T>(call); });
}

}  // namespace

void add_indexing(Table& table) {
  for (const char* op : {"index_add", "scatter_add"}) {
    const Kernel row = exacting_row(op, "in_order");
    add_float_rows<Scatter>(table, row);
    add_rows(table, with_job<Scatter<std::int64_t>>(row), computes_in<std::int64_t>);
  }
  const Kernel in_order = exacting_row("index_add", "in_order");
  add_rows(table, as_embedding_backward(with_job<Scatter<float>>(in_order), move),
           computes_in<float>);
  add_rows(table, as_embedding_backward(with_job<Scatter<double>>(in_order), move),
           computes_in<double>);
  add_rows(table, with_function(exacting_row("nonzero", "count_and_list"), nonzero));
}

}  // namespace stoker::cpu
