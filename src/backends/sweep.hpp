// How every backend sees a reduction, a cumsum, a softmax or a norm: as lines that are each swept
// from end to end.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <limits>

#include "core/dtypes.hpp"
#include "core/layout.hpp"
#include "dispatch/rows.hpp"
#include "ops/norm.hpp"
#include "ops/reduce.hpp"

namespace stoker {

/// The order of additions decides a float result's last bits.
enum class Order : std::uint8_t {
  fixed,  ///< By a line's length alone, as batch invariance demands.
  free,   ///< Also by the strides and the number of lines, as suits memory and the device.
};

/// Axes, innermost first, merged wherever all operands allow. There is at least one.
class Axes {
 public:
  static constexpr int kMaxOperands = 4;

  struct Axis {
    std::int64_t extent;
    std::array<std::int64_t, kMaxOperands> strides;
  };

  Axes() { axes_[0] = {1, {1, 1, 1, 1}}; }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] std::int64_t count() const { return count_; }
  const Axis& operator[](int axis) const { return axes_[axis]; }

  [[nodiscard]] std::int64_t offset(int operand, std::int64_t index) const {
    std::int64_t total = 0;
    for (int axis = 0; axis + 1 < rank_; ++axis) {
      total += index % axes_[axis].extent * axes_[axis].strides[operand];
      index /= axes_[axis].extent;
    }
    return total + index * axes_[rank_ - 1].strides[operand];
  }

  void add_outer(const Axis& axis) {
    Axis& last = axes_[rank_ - 1];
    const auto continues = [&](std::int64_t outer, std::int64_t inner) {
      return outer == inner * last.extent;
    };
    if (count_ == 1) {
      last = axis;
    } else if (count_ * axis.extent == 0 ||
               std::ranges::equal(axis.strides, last.strides, continues)) {
      last.extent *= axis.extent;
    } else {
      axes_[rank_++] = axis;
    }
    count_ *= axis.extent;
  }

 private:
  int rank_ = 1;
  std::int64_t count_ = 1;
  std::array<Axis, kMaxRank> axes_;  // Left unset, since small calls would notice the time.
};

struct Sweep {
  /// The operands. Only add_rms_norm has the last two.
  static constexpr int kX = 0;
  static constexpr int kY = 1;
  static constexpr int kResidual = 2;
  static constexpr int kSum = 3;

  Sweep(const Dims& shape, ops::AxisSet swept, std::initializer_list<const Dims*> strides,
        Order given_order)
      : order(given_order) {
    const Dims& x_strides = **strides.begin();
    std::array<int, kMaxRank> inner_first;
    for (int sorted = 0; sorted < shape.size(); ++sorted) {
      const int axis = shape.size() - 1 - sorted;
      int place = sorted;
      for (; order == Order::free && place > 0 &&
             distance(x_strides[axis]) < distance(x_strides[inner_first[place - 1]]);
           --place) {
        inner_first[place] = inner_first[place - 1];
      }
      inner_first[place] = axis;
    }
    for (const int axis : std::span(inner_first).first(shape.size())) {
      if (shape[axis] == 1) continue;
      Axes::Axis next{shape[axis], {}};
      std::ranges::transform(strides, next.strides.begin(),
                             [axis](const Dims* operand) { return (*operand)[axis]; });
      (swept.has(axis) ? along : lines).add_outer(next);
    }
    across =
        order == Order::free && lines.count() > 1 &&
        (along.count() == 1 || distance(lines[0].strides[kX]) < distance(along[0].strides[kX]));
  }

  /// y has a stride of 0 along the lines.
  static Sweep reducing(const experimental::Call& call, const ops::Reduction& reduction,
                        Order order) {
    const Tensor& x = call.input(0);
    const Tensor& y = call.output();
    const ops::AxisSet axes = reduction.axes(x.shape(), call.option_struct);
    Dims y_strides = x.strides();
    for (int axis = x.rank() - 1, own = y.rank() - 1; axis >= 0; --axis) {
      if (axes.has(axis)) {
        y_strides[axis] = 0;
        continue;
      }
      // Whether or not y keeps the reduced axes, those longer than 1 come in the same order.
      if (x.shape()[axis] == 1) continue;
      while (y.shape()[own] == 1) --own;
      y_strides[axis] = y.strides()[own--];
    }
    return {x.shape(), axes, {&x.strides(), &y_strides}, order};
  }

  /// For an output of x's shape.
  static Sweep mapping(const experimental::Call& call, std::int64_t dim, Order order) {
    const Tensor& x = call.input(0);
    return {x.shape(),
            ops::AxisSet::only(resolve_axis(dim, x.shape())),
            {&x.strides(), &call.output().strides()},
            order};
  }

  static Sweep normalising(const experimental::Call& call, const ops::NormCall& norm) {
    if (!norm.residual.defined()) return mapping(call, -1, Order::fixed);
    return {norm.x.shape(),
            ops::AxisSet::only(norm.x.rank() - 1),
            {&norm.x.strides(), &call.output().strides(), &norm.residual.strides(),
             &call.output(1).strides()},
            Order::fixed};
  }

  Axes lines;
  Axes along;  ///< Only a reduction has more than one.
  Order order;
  /// Neighbouring lines lie closer together than a line's own elements, as columns do.
  bool across;

 private:
  /// A broadcast axis gains nothing from being innermost.
  static std::uint64_t distance(std::int64_t stride) {
    return stride == 0 ? std::numeric_limits<std::uint64_t>::max() : std::abs(stride);
  }
};

/// Adds the row `tiles`, whose order is free, and `lines`, whose order is fixed, for the signatures
/// on which that matters: the float ones, if the operator `rounds`. `complete` gives a row its
/// functions.
inline void add_rows_by_order(experimental::Table& table, experimental::Kernel row, bool rounds,
                              const std::function<void(experimental::Kernel&, Order)>& complete) {
  const auto depends = [rounds](const experimental::Signature& dtypes) {
    return rounds && is_float(dtypes[0]);
  };
  row.layouts = experimental::Layouts::strided;
  row.guarantee = kExacting;
  experimental::Kernel lines = row;
  lines.name = "lines";
  lines.efficiency = {0.4, 0.7};
  complete(lines, Order::fixed);
  add_rows(table, lines, depends);

  row.name = "tiles";
  row.efficiency = {0.5, 0.9};
  complete(row, Order::free);
  add_rows(table, row, std::not_fn(depends));
  row.guarantee->batch_invariant = false;
  add_rows(table, row, depends);
}

}  // namespace stoker
