// Cross-entropy and AdamW.
#include <hwy/cache_control.h>

#include <array>
#include <cmath>
#include <numeric>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/line.hpp"
#include "backends/cpu/simd/backward.hpp"
#include "core/fail.hpp"
#include "ops/loss.hpp"
#include "ops/optimizer.hpp"

namespace stoker::cpu {
namespace {

template <class T>
class CrossEntropy : public Job {
 public:
  explicit CrossEntropy(const Call& call) : Job(call), call_(call), loss_(call) {}

  void run() const {
    const auto counted = static_cast<double>(read_targets());
    const double divisor = loss_.options.reduction == LossReduction::mean ? counted : 1;
    const bool past_cache = loss_.dlogits.defined() && writes_past_cache(call_, 1) &&
                            loss_.dlogits.dtype() == dtype_of<T>();
    parallel_for(threads(), loss_.rows, grain_for(4 * loss_.classes),
                 [&](std::int64_t begin, std::int64_t end, int worker) {
                   for (std::int64_t row = begin; row < end; ++row) {
                     losses_[row] = take_row(row, loss_.scale / divisor, rows_[worker], past_cache);
                   }
                   if (past_cache) hwy::FlushStream();
                 });

    const Line out = Line::along(loss_.loss, 0);
    if (loss_.options.reduction == LossReduction::none) {
      convert(Line::over(losses_), out, loss_.rows);
      return;
    }
    const double sum = std::accumulate(losses_, losses_ + loss_.rows, 0.0);
    const double result = divisor == 0 && loss_.options.zero_if_empty ? 0 : sum / divisor;
    convert(Line::over(&result), out, 1);
  }

 private:
  /// Checks them all before anything is written, and returns how many count.
  [[nodiscard]] std::int64_t read_targets() const {
    convert(Line::along(loss_.target, 0), Line::over(targets_), loss_.rows);
    std::int64_t counted = 0;
    for (std::int64_t row = 0; row < loss_.rows; ++row) {
      if (targets_[row] == loss_.options.ignore_index) continue;
      checked_index(Line::over(targets_ + row), loss_.classes, "the target");
      ++counted;
    }
    return counted;
  }

  static Line row_of(const Tensor& matrix, std::int64_t row) {
    return Line::along(matrix, 1).shifted(row * matrix.strides()[0]);
  }

  T take_row(std::int64_t row, double scale, T* buffer, bool past_cache) const {
    const bool with_grad = loss_.dlogits.defined();
    const Line dlogits = with_grad ? row_of(loss_.dlogits, row) : Line{};
    if (targets_[row] == loss_.options.ignore_index) {
      const T zero = 0;
      if (with_grad) convert(Line::over(&zero, 0), dlogits, loss_.classes);
      return 0;
    }
    if (loss_.scales.defined()) {
      scale *= element<double>(Line::along(loss_.scales, 0).shifted(row * loss_.scale_step));
    }
    T* const staged = with_grad ? staging_for(dlogits, buffer) : nullptr;
    // In place, the weights take no further room in the cache.
    const T* logits = read(row_of(loss_.logits, row), loss_.classes, buffer);
    const T loss =
        backward_kernels<T>().cross_entropy({logits, staged == logits ? staged : buffer, staged,
                                             loss_.classes, targets_[row], static_cast<T>(scale)},
                                            past_cache && staged != buffer);
    if (with_grad) write(staged, dlogits, loss_.classes);
    return loss;
  }

  const Call& call_;
  ops::LossCall loss_;
  std::int64_t* targets_ = reserve<std::int64_t>(loss_.rows);
  T* losses_ = reserve<T>(loss_.rows);
  PerWorker<T> rows_ = reserve_per_worker<T>(loss_.classes);
};

/// A dense tensor's elements.
Line elements_of(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()), tensor.dtype()};
}

template <class T>
T option_value(const Tensor& tensor, const ScalarOrTensor<T>& option) {
  return tensor.defined() ? element<T>(elements_of(tensor)) : option.scalar.value_or(1);
}

template <class T>
AdamWFactors<T> factors_of(const ops::AdamWPart& part, const AdamWOptions& options) {
  const std::int64_t step = option_value(part.step, options.step);
  if (step <= 0) fail(ErrorCode::out_of_range, "step counts from 1, got {}", step);
  const double lr = option_value(part.lr, options.lr);
  const auto correction = [step](double beta) {
    return 1 - std::pow(beta, static_cast<double>(step));
  };
  return {.grad_scale = static_cast<T>(option_value(part.grad_scale, options.grad_scale)),
          .beta1 = static_cast<T>(options.beta1),
          .beta2 = static_cast<T>(options.beta2),
          .rest1 = static_cast<T>(1 - options.beta1),
          .rest2 = static_cast<T>(1 - options.beta2),
          .eps = static_cast<T>(options.eps),
          .decay = static_cast<T>(1 - lr * options.weight_decay),
          .step_size = static_cast<T>(lr / correction(options.beta1)),
          .root_scale = static_cast<T>(1 / std::sqrt(correction(options.beta2)))};
}

template <class T>
void update_range(const ops::AdamWPart& part, const AdamWFactors<T>& factors, std::int64_t begin,
                  std::int64_t end) {
  // Short, so that the passes which convert halves stay near the one that fetches ahead.
  constexpr std::int64_t kChunk = 512;
  std::array<std::array<T, kChunk>, 4> buffers;
  for (std::int64_t first = begin; first < end; first += kChunk) {
    const std::int64_t count = std::min(kChunk, end - first);
    const auto from = [first](const Tensor& tensor) { return elements_of(tensor).from(first); };
    const std::array lines{from(part.p), from(part.m), from(part.v), from(part.g)};
    std::array<T*, 4> values{};
    for (std::size_t i = 0; i < lines.size(); ++i) {
      values[i] = const_cast<T*>(read(lines[i], count, buffers[i].data()));
    }
    backward_kernels<T>().adamw(values[0], values[3], values[1], values[2], count, factors);
    for (std::size_t i = 0; i < 3; ++i) write(values[i], lines[i], count);
    if (part.rounded.defined()) write(values[0], from(part.rounded), count);
  }
}

template <class T>
void adamw(const Call& call) {
  const TeamLease lease;
  for (std::size_t i = 0; i < ops::AdamWPart::count(call); ++i) {
    const auto part = ops::AdamWPart::of(call, i);
    const AdamWFactors<T> factors = factors_of<T>(part, call.options<AdamWOptions>());
    parallel_for(threads_of(call), part.p.numel(), grain_for(1),
                 [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
                   update_range(part, factors, begin, end);
                 });
  }
}

}  // namespace

void add_training(Table& table) {
  for (const char* op : {"cross_entropy", "cross_entropy_with_grad"}) {
    add_float_rows<CrossEntropy>(table, exacting_row(op, "lines"));
  }
  Kernel row = exacting_row("adamw_update", "one_pass");
  row.layouts = Layouts::dense;
  row.joins_calls = true;
  add_rows(table, with_function(row, adamw<float>), computes_in<float>);
  add_rows(table, with_function(row, adamw<double>), computes_in<double>);
}

}  // namespace stoker::cpu
