// rms_norm, add_rms_norm, layer_norm and the softmaxes.
#include "ops/norm.hpp"

#include <algorithm>

#include "backends/cpu/families.hpp"
#include "backends/cpu/line_groups.hpp"
#include "backends/cpu/simd/norms.hpp"

namespace stoker::cpu {
namespace {

using Group = LineGroups::Group;

/// Whether the first `operands` of a sweep are all dense along the innermost of `axes`.
bool all_dense(const Axes& axes, int operands) {
  return std::all_of(axes[0].strides.begin(), axes[0].strides.begin() + operands,
                     [](std::int64_t stride) { return stride == 1; });
}

template <class T>
class Norm : public Job {
 public:
  Norm(const Call& call, ops::NormCall (*describe)(const Call&))
      : Job(call), call_(call), norm_(describe(call)), sweep_(Sweep::normalising(call, norm_)) {}

  void run() const {
    NormTiles<T> common{};
    common.weight = values_of(norm_.weight, weight_);
    common.bias = values_of(norm_.bias, bias_);
    common.eps = static_cast<T>(norm_.eps);
    common.centred = norm_.centred;
    const bool past_cache = writes_past_cache(call_) && (!adds_ || writes_past_cache(call_, 1));
    const LineGroups groups(sweep_, threads(), width_);
    groups.each(threads(), past_cache, [&](Group group, int worker) {
      const Rows x = groups.rows_of(norm_.x, Sweep::kX, group);
      const Rows y = groups.rows_of(call_.output(), Sweep::kY, group);
      const Rows residual =
          adds_ ? groups.rows_of(norm_.residual, Sweep::kResidual, group) : Rows{};
      const Rows sum = adds_ ? groups.rows_of(call_.output(1), Sweep::kSum, group) : Rows{};
      NormTiles<T> tiles = common;
      if (dense_) {
        tiles.x = x.tile();
        tiles.y = y.tile();
        tiles.residual = residual.tile();
        tiles.sum = sum.tile();
        kernels_.norm_rows(tiles, {group.count, width_}, past_cache);
        return;
      }
      // The copies keep x's dtype, in which the sum must be rounded.
      const Line first{copies_[worker], norm_.x.dtype()};
      const Line second = first.from(width_);
      tiles.x = tiles.y = {first.data};
      if (adds_) tiles.residual = tiles.sum = {second.data};
      for (std::int64_t row = 0; row < group.count; ++row) {
        convert(x.from(row).first, first, width_);
        if (adds_) convert(residual.from(row).first, second, width_);
        kernels_.norm_rows(tiles, {1, width_}, false);
        convert(first, y.from(row).first, width_);
        if (adds_) convert(second, sum.from(row).first, width_);
      }
    });
  }

 private:
  /// For a single row, an output may be this very vector, and then it is copied too.
  [[nodiscard]] bool needs_copy(const Tensor& vector) const {
    if (!vector.defined()) return false;
    const auto is_vector = [&](const Tensor& out) { return out.data() == vector.data(); };
    return !Line::along(vector, 0).is_array_of<T>() ||
           std::ranges::any_of(call_.outputs, is_vector);
  }

  const T* values_of(const Tensor& vector, T* buffer) const {
    if (!needs_copy(vector)) return static_cast<const T*>(vector.data());
    convert(Line::along(vector, 0), Line::over(buffer), width_);
    return buffer;
  }

  const Call& call_;
  ops::NormCall norm_;
  Sweep sweep_;
  const NormKernels<T>& kernels_ = norm_kernels<T>(norm_.x.dtype());
  std::int64_t width_ = sweep_.along.count();
  bool adds_ = norm_.residual.defined();
  bool dense_ = all_dense(sweep_.along, adds_ ? 4 : 2);
  T* weight_ = reserve<T>(needs_copy(norm_.weight) ? width_ : 0);
  T* bias_ = reserve<T>(needs_copy(norm_.bias) ? width_ : 0);
  PerWorker<std::byte> copies_ = reserve_per_worker<std::byte>(dense_ ? 0 : 2 * width_ * sizeof(T));
};

class Softmax : public Job {
 public:
  Softmax(const Call& call, bool logarithm, Order order)
      : Job(call), call_(call), logarithm_(logarithm), sweep_(sweep_of(call, order)) {}

  template <class T>
  void run() const {
    const NormKernels<T>& kernels = norm_kernels<T>(call_.output().dtype());
    const bool past_cache = writes_past_cache(call_);
    const LineGroups groups(sweep_, threads(), length_);
    groups.each(threads(), past_cache, [&](Group group, int worker) {
      const Rows x = groups.rows_of(call_.input(0), Sweep::kX, group);
      const Rows y = groups.rows_of(call_.output(), Sweep::kY, group);
      if (sweep_.across) {
        kernels.softmax_columns(x.tile(), y.tile(), {length_, group.count}, logarithm_, past_cache);
      } else if (dense_) {
        kernels.softmax_rows(x.tile(), y.tile(), {group.count, length_}, logarithm_, past_cache);
      } else {
        const Line copy = Line::over(reinterpret_cast<T*>(copies_[worker]));
        for (std::int64_t row = 0; row < group.count; ++row) {
          convert(x.from(row).first, copy, length_);
          norm_kernels<T>().softmax_rows({copy.data}, {copy.data}, {1, length_}, logarithm_, false);
          convert(copy, y.from(row).first, length_);
        }
      }
    });
  }

 private:
  static Sweep sweep_of(const Call& call, Order order) {
    Sweep sweep = Sweep::mapping(call, call.options<SoftmaxOptions>().dim, order);
    sweep.across = sweep.across && all_dense(sweep.lines, 2);
    return sweep;
  }

  const Call& call_;
  bool logarithm_;
  Sweep sweep_;
  std::int64_t length_ = sweep_.along.count();
  bool dense_ = sweep_.across || all_dense(sweep_.along, 2);
  PerWorker<std::byte> copies_ = reserve_per_worker<std::byte>(dense_ ? 0 : length_ * 8);
};

}  // namespace

void add_norms(Table& table) {
  add_float_rows<Norm>(table, exacting_row("rms_norm", "lines"), ops::NormCall::rms);
  add_float_rows<Norm>(table, exacting_row("add_rms_norm", "lines"), ops::NormCall::add_rms);
  add_float_rows<Norm>(table, exacting_row("layer_norm", "lines"), ops::NormCall::layer);
  for (const bool logarithm : {false, true}) {
    add_rows_by_order(
        table, {.op = logarithm ? "log_softmax" : "softmax"}, true, [=](Kernel& row, Order order) {
          row.workspace = [=](const Call& call) {
            return Softmax(call, logarithm, order).workspace_bytes();
          };
          row.run = [=](const Call& call) {
            const Softmax job(call, logarithm, order);
            call.output().dtype() == DType::f64 ? job.run<double>() : job.run<float>();
          };
        });
  }
}

}  // namespace stoker::cpu
