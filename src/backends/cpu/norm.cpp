// rms_norm, add_rms_norm, layer_norm and softmax: a few passes over each row while it is in cache.
#include "ops/norm.hpp"

#include <array>
#include <cmath>
#include <optional>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/primitives.hpp"
#include "backends/cpu/simd/rows.hpp"

namespace stoker::cpu {
namespace {

template <class T>
class Norm : public Job {
 public:
  Norm(const Call& call, ops::NormCall (*describe)(const Call&))
      : Job(call), norm_(describe(call)), x_(norm_.x, -1), y_(call.output(), -1) {
    if (norm_.residual.defined()) {
      residual_.emplace(norm_.residual, -1);
      sum_.emplace(call.output(1), -1);
    }
  }

  void run() const {
    const T* weight = copy_if_given(norm_.weight, weight_);
    const T* bias = copy_if_given(norm_.bias, bias_);
    parallel_for_each(threads(), x_.count(), grain_for(width_), [&](std::int64_t row, int worker) {
      const T* x = read(x_[row], width_, values_[worker]);
      if (residual_) x = add_residual(x, row, worker);
      const Line out = y_[row];
      T* y = staging_for(out, values_[worker]);
      normalize(x, y, weight, bias);
      write(y, out, width_);
    });
  }

 private:
  /// A copy, since for a single row an output may be this very vector.
  const T* copy_if_given(const Tensor& vector, T* buffer) const {
    if (!vector.defined()) return nullptr;
    convert(Line::along(vector, 0), Line::over(buffer), width_);
    return buffer;
  }

  /// Writes the sum, and gives it as it was rounded.
  const T* add_residual(const T* x, std::int64_t row, int worker) const {
    const Line out = (*sum_)[row];
    const std::array operands{x, read((*residual_)[row], width_, addends_[worker])};
    T* sum = staging_for(out, values_[worker]);
    apply(expr::Primitive::add, operands.data(), sum, width_);
    write(sum, out, width_);
    return read(out, width_, sum);
  }

  void normalize(const T* x, T* y, const T* weight, const T* bias) const {
    const auto count = static_cast<T>(width_);
    T mean = 0;
    if (norm_.centred) {
      // A large mean is itself rounded, so what is left of it is found and taken off as well.
      kernels_.rescale(x, y, width_, 1, kernels_.sum(x, width_, 0) / count);
      x = y;
      mean = kernels_.sum(x, width_, 0) / count;
    }
    const double variance = kernels_.sum_of_squares(x, width_, mean) / count;
    const auto scale = static_cast<T>(1 / std::sqrt(variance + norm_.eps));
    kernels_.normalize(x, y, width_, mean, scale, weight, bias);
  }

  const RowKernels<T>& kernels_ = row_kernels<T>();
  ops::NormCall norm_;
  Lines x_;
  Lines y_;
  std::optional<Lines> residual_;
  std::optional<Lines> sum_;
  std::int64_t width_ = x_.length();
  T* weight_ = reserve<T>(width_);
  T* bias_ = reserve<T>(width_);
  PerWorker<T> values_ = reserve_per_worker<T>(width_);
  PerWorker<T> addends_ = reserve_per_worker<T>(width_);
};

template <class T>
class Softmax : public Job {
 public:
  explicit Softmax(const Call& call)
      : Job(call),
        axis_(resolve_axis(call.options<SoftmaxOptions>().dim, call.input(0).shape())),
        x_(call.input(0), axis_),
        y_(call.output(), axis_) {}

  void run() const {
    const RowKernels<T>& kernels = row_kernels<T>();
    const std::int64_t width = x_.length();
    parallel_for_each(threads(), x_.count(), grain_for(width), [&](std::int64_t row, int worker) {
      const T* x = read(x_[row], width, values_[worker]);
      const Line out = y_[row];
      T* y = staging_for(out, values_[worker]);
      const T total = kernels.exponentiate(x, y, width, kernels.maximum(x, width));
      kernels.rescale(y, y, width, 1 / total);
      write(y, out, width);
    });
  }

 private:
  int axis_;
  Lines x_;
  Lines y_;
  PerWorker<T> values_ = reserve_per_worker<T>(x_.length());
};

}  // namespace

void add_norms(Table& table) {
  add_float_rows<Norm>(table, exacting_row("rms_norm", "lines"), ops::NormCall::rms);
  add_float_rows<Norm>(table, exacting_row("add_rms_norm", "lines"), ops::NormCall::add_rms);
  add_float_rows<Norm>(table, exacting_row("layer_norm", "lines"), ops::NormCall::layer);
  add_float_rows<Softmax>(table, exacting_row("softmax", "lines"));
}

}  // namespace stoker::cpu
