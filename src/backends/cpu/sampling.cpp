// topk and sample.
#include "ops/sampling.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "core/fail.hpp"

namespace stoker::cpu {
namespace {

/// NaN ranks above every number.
template <class T>
bool outranks(T a, T b) {
  return a > b || (std::isnan(a) && !std::isnan(b));
}

template <class T>
struct Entry {
  T value;
  std::int64_t index;

  /// The best comes first.
  bool operator<(const Entry& other) const {
    return outranks(value, other.value) || (!outranks(other.value, value) && index < other.index);
  }
};

/// Finds the best chunk with vector code, and searches only that.
template <class T>
Entry<T> best_of(const Line& line, std::int64_t length) {
  constexpr std::int64_t kChunk = 512;
  std::array<T, kChunk> buffer;
  const auto size_at = [&](std::int64_t first) { return std::min(kChunk, length - first); };
  const auto chunk_at = [&](std::int64_t first) {
    return read(line.from(first), size_at(first), buffer.data());
  };
  Entry<T> best{};
  for (std::int64_t first = 0; first < length; first += kChunk) {
    const T value = row_kernels<T>().maximum(chunk_at(first), size_at(first));
    if (first == 0 || outranks(value, best.value)) best = {value, first};
  }
  for (const T* x = chunk_at(best.index); outranks(best.value, *x); ++x) ++best.index;
  return best;
}

/// The best `k` of `x`, in order, at the front of `entries`, which has room for all.
template <class T>
std::span<Entry<T>> select_best(const T* x, std::int64_t count, std::int64_t k, Entry<T>* entries) {
  std::int64_t kept = 0;
  const auto prune = [&] {
    std::nth_element(entries, entries + k - 1, entries + kept);
    kept = k;
  };
  // After a pruning, most values lose to the k-th best so far at the cost of one comparison.
  bool pruned = false;
  for (std::int64_t i = 0; i < count; ++i) {
    if (pruned && !outranks(x[i], entries[k - 1].value)) continue;
    entries[kept++] = {x[i], i};
    if (kept == 2 * k + 32) {
      prune();
      pruned = true;
    }
  }
  prune();
  std::sort(entries, entries + k);
  return {entries, static_cast<std::size_t>(k)};
}

void write_index(std::int64_t index, const Line& to) { *to.as<std::int64_t>() = index; }

template <class T>
class Topk : public Job {
 public:
  explicit Topk(const Call& call)
      : Job(call),
        axis_(resolve_axis(call.options<TopkOptions>().dim, call.input(0).shape())),
        x_(call.input(0), axis_),
        values_(call.output(0), axis_),
        indices_(call.output(1), axis_) {}

  void run() const {
    parallel_for_each(threads(), x_.count(), grain_for(x_.length()),
                      [&](std::int64_t row, int worker) { select(row, worker); });
  }

 private:
  void select(std::int64_t row, int worker) const {
    const Line x = x_[row];
    const Line values = values_[row];
    const Line indices = indices_[row];
    const auto best = select_best(read(x, x_.length(), buffer_[worker]), x_.length(),
                                  values_.length(), entries_[worker]);
    for (std::int64_t i = 0; i < std::ssize(best); ++i) {
      convert(x.from(best[i].index), values.from(i), 1);
      write_index(best[i].index, indices.from(i));
    }
  }

  int axis_;
  Lines x_;
  Lines values_;
  Lines indices_;
  PerWorker<T> buffer_ = reserve_per_worker<T>(x_.length());
  PerWorker<Entry<T>> entries_ = reserve_per_worker<Entry<T>>(x_.length());
};

template <class T>
class Sampler : public Job {
 public:
  explicit Sampler(const Call& call)
      : Job(call),
        sample_(call),
        logits_(sample_.logits, -1),
        out_(Line::along(call.output(), 0)) {}

  void run() const {
    parallel_for_each(
        threads(), logits_.count(), grain_for(vocabulary_),
        [&](std::int64_t row, int worker) { write_index(draw(row, worker), out_.from(row)); });
  }

 private:
  using Entries = std::span<Entry<T>>;

  template <class Value>
  static Value setting(const ops::SampleCall::Setting<Value>& given, std::int64_t row) {
    return given.per_row.defined() ? element<Value>(Line::along(given.per_row, 0), row)
                                   : given.value;
  }

  [[nodiscard]] std::int64_t draw(std::int64_t row, int worker) const {
    const double temperature = setting(sample_.temperature, row);
    const std::int64_t top_k = setting(sample_.top_k, row);
    const double top_p = setting(sample_.top_p, row);
    if (const bool valid = temperature >= 0 && top_k >= 0 && top_p > 0 && top_p <= 1; !valid) {
      fail(ErrorCode::out_of_range,
           "sample: expected temperature >= 0, top_k >= 0 and top_p in (0, 1]; got {}, {} and {}",
           temperature, top_k, top_p);
    }
    const Entry<T> best = best_of<T>(logits_[row], vocabulary_);
    const auto coldness = static_cast<T>(1 / temperature);
    if (!std::isfinite(coldness) || !std::isfinite(best.value)) return best.index;

    const T* logits = read(logits_[row], vocabulary_, buffer_[worker]);
    T* weights = weights_[worker];
    row_kernels<T>().rescale(logits, weights, vocabulary_, coldness, best.value);
    row_kernels<T>().exponentiate(weights, weights, vocabulary_, 0);

    const Entries kept = keep(logits, weights, top_k, top_p, entries_[worker]);
    if (kept.empty()) return best.index;
    const auto uniform = element<double>(Line::along(sample_.uniform, 0), row);
    return kept[crossing(kept, weights, uniform * weight_of(kept, weights), std::greater())].index;
  }

  /// The tokens that top-k and then top-p leave, in vocabulary order.
  Entries keep(const T* logits, const T* weights, std::int64_t top_k, double top_p,
               Entry<T>* entries) const {
    Entries ranked;
    double total = 0;
    if (top_k > 0 && top_k < vocabulary_) {
      ranked = select_best(logits, vocabulary_, top_k, entries);
      total = weight_of(ranked, weights);
    } else if (top_p < 1) {
      total = std::accumulate(weights, weights + vocabulary_, 0.0);
      // Tokens lighter than this weigh less than 1 - top_p together, so they need no sorting.
      const double floor = total * (1 - top_p) / static_cast<double>(2 * vocabulary_);
      ranked = heavier_than(floor, logits, weights, entries);
      std::sort(ranked.begin(), ranked.end());
    } else {
      return heavier_than(0, logits, weights, entries);
    }
    if (top_p < 1 && !ranked.empty()) {
      ranked = ranked.first(crossing(ranked, weights, top_p * total, std::greater_equal()) + 1);
    }
    std::ranges::sort(ranked, {}, &Entry<T>::index);
    return ranked;
  }

  Entries heavier_than(double floor, const T* logits, const T* weights, Entry<T>* entries) const {
    std::size_t count = 0;
    for (std::int64_t i = 0; i < vocabulary_; ++i) {
      if (weights[i] > floor) entries[count++] = {logits[i], i};
    }
    return {entries, count};
  }

  static double weight_of(Entries entries, const T* weights) {
    double total = 0;
    for (const Entry<T>& entry : entries) total += weights[entry.index];
    return total;
  }

  /// Where the running weight first `passes` the target; else the last entry that has any weight.
  template <class Compare>
  static std::size_t crossing(Entries entries, const T* weights, double target, Compare passes) {
    double running = 0;
    std::size_t last = 0;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (weights[entries[i].index] == 0) continue;
      running += weights[entries[i].index];
      last = i;
      if (passes(running, target)) break;
    }
    return last;
  }

  ops::SampleCall sample_;
  Lines logits_;
  Line out_;
  std::int64_t vocabulary_ = logits_.length();
  PerWorker<T> buffer_ = reserve_per_worker<T>(vocabulary_);
  PerWorker<T> weights_ = reserve_per_worker<T>(vocabulary_);
  PerWorker<Entry<T>> entries_ = reserve_per_worker<Entry<T>>(vocabulary_);
};

}  // namespace

void add_sampling(Table& table) {
  const Kernel topk = exacting_row("topk", "lines");
  add_float_rows<Topk>(table, topk);
  add_rows(table, with_job<Topk<std::int64_t>>(topk), computes_in<std::int64_t>);
  add_float_rows<Sampler>(table, exacting_row("sample", "lines"));
}

}  // namespace stoker::cpu
