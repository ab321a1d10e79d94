#include "runtime/tape/shadow.hpp"

#include <algorithm>
#include <utility>

#include "core/layout.hpp"
#include "core/storage.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/indexing.hpp"
#include "stoker/ops/movement.hpp"
#include "stoker/ops/reduce.hpp"

namespace stoker::tape {
namespace {

/// The place in the run of each element of `view`, in row-major order.
Tensor positions_of(const View& view, const Device& device) {
  std::vector<std::int64_t> positions{view.offset};
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    std::vector<std::int64_t> longer;
    for (const std::int64_t start : positions) {
      for (std::int64_t i = 0; i < view.shape[axis]; ++i) {
        longer.push_back(start + i * view.strides[axis]);
      }
    }
    positions = std::move(longer);
  }
  return Tensor::from_host(device, {std::ssize(positions)}, positions);
}

}  // namespace

Tensor as_dtype(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : cast(x, {.to = dtype});
}

void convert_into(const Tensor& out, const Tensor& x) {
  if (x.dtype() != out.dtype()) {
    cast_into(out, x, {.to = out.dtype()});
  } else if (!same_view(out, x)) {
    copy_into(out, x);
  }
}

Shadow::Shadow(const Device& device, DType dtype, std::int64_t size)
    : device_(device), dtype_(dtype), size_(size), period_(size), gaps_{{size, 0, size}} {}

bool Shadow::is_filled_by(const View& view) const {
  const std::optional<Band> band = band_of(view, size_);
  return band && band->is_whole();
}

bool Shadow::holds(const Tensor& tensor) const {
  using detail::TensorAccess;
  return values_.defined() && TensorAccess::storage(values_) == TensorAccess::storage(tensor);
}

void Shadow::keep_in(const Tensor& memory, const View& view, bool has_values) {
  values_ = memory.as_strided({size_}, {1}, -view.offset);
  dtype_ = memory.dtype();
  pinned_ = true;
  if (has_values) gaps_.clear();
}

Tensor Shadow::claim(const View& view) {
  const std::optional<Band> band = align(view);
  if (borrowed_ || !band || unwritten_in(*band) < band->width()) return {};
  make_writable();
  mark_written(*band);
  return view.of(values_);
}

void Shadow::add(const View& view, const Tensor& g, bool may_keep) {
  const View distinct = view.without_repeats();
  if (g.shape() != distinct.shape) {
    const Tensor target = g.dtype() == dtype_ && !holds(g) ? claim(distinct) : Tensor();
    if (target.defined()) {
      sum_to_shape_into(target, g, {distinct.shape});
    } else {
      add_distinct(distinct, sum_to_shape(g, {distinct.shape}));
    }
  } else if (may_keep && !values_.defined() && g.dtype() == dtype_ && is_filled_by(distinct) &&
             distinct.has_strides_of(g)) {
    values_ = g.as_strided({size_}, {1}, -view.offset);
    borrowed_ = true;
    gaps_.clear();
  } else {
    add_distinct(distinct, g);
  }
}

void Shadow::add_distinct(const View& view, const Tensor& g) {
  if (const Tensor target = claim(view); target.defined()) {
    convert_into(target, g);
    return;
  }
  const Tensor addend = as_dtype(g, dtype_);
  if (borrowed_ && is_filled_by(view) && gaps_.empty()) {
    const Tensor before = std::exchange(values_, Tensor::empty(device_, dtype_, {size_}));
    borrowed_ = false;
    add_into(view.of(values_), view.of(before), addend);
    return;
  }
  make_writable();
  if (!has_all_of(view)) fill_gaps();
  if (const Tensor sum = view.of(values_); !may_overlap_itself(sum)) {
    add_into(sum, sum, addend);
  } else {
    const Tensor flat = copy(addend).reshape({-1});
    index_add_into(values_, values_, positions_of(view, device_), flat, {.dim = 0});
  }
}

bool Shadow::has_all_of(const View& view) {
  const std::optional<Band> band = align(view);
  return band && unwritten_in(*band) == 0;
}

Tensor Shadow::take(const View& view) {
  const std::optional<Band> band = align(view);
  if (is_blank() || (band && unwritten_in(*band) == band->width())) return {};
  if (!has_all_of(view)) fill_gaps();
  Tensor g = view.of(values_);
  if (!band) {
    g = copy(g);
    make_writable();
    fill(view.of(values_), {0});
    return g;
  }
  gaps_.push_back(*align(view));
  if (is_blank() && !pinned_) {
    values_ = {};
    borrowed_ = false;
  }
  return g;
}

Tensor Shadow::finish() {
  fill_gaps();
  return values_;
}

std::optional<Band> Shadow::align(const View& view) {
  const std::optional<Band> band = band_of(view, size_);
  if (!band || band->period == period_) return band;
  if (band->is_whole()) return Band{period_, 0, period_};
  if (!gaps_.empty() && !is_blank()) return std::nullopt;
  period_ = band->period;
  if (!gaps_.empty()) gaps_ = {{period_, 0, period_}};
  return band;
}

std::int64_t Shadow::unwritten_in(const Band& band) const {
  std::int64_t columns = 0;
  for (const Band& gap : gaps_) {
    const std::int64_t shared = std::min(gap.end, band.end) - std::max(gap.begin, band.begin);
    columns += std::max<std::int64_t>(shared, 0);
  }
  return columns;
}

void Shadow::mark_written(const Band& band) {
  for (const Band& gap : std::exchange(gaps_, {})) {
    for (const Band& rest : {Band{period_, gap.begin, std::min(gap.end, band.begin)},
                             Band{period_, std::max(gap.begin, band.end), gap.end}}) {
      if (rest.width() > 0) gaps_.push_back(rest);
    }
  }
}

void Shadow::make_writable() {
  if (!values_.defined()) values_ = Tensor::empty(device_, dtype_, {size_});
  if (std::exchange(borrowed_, false)) values_ = copy(values_);
}

void Shadow::fill_gaps() {
  if (gaps_.empty()) return;
  make_writable();
  for (const Band& gap : std::exchange(gaps_, {})) {
    fill(values_.reshape({-1, period_}).slice(1, gap.begin, gap.end), {0});
  }
}

}  // namespace stoker::tape
