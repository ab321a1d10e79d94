#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/tape/view.hpp"
#include "stoker/tensor.hpp"

namespace stoker::tape {

/// The gradient of a run of memory, element for element, so that the gradient of a view is the
/// same view of it. It knows which columns hold nothing yet: slices that tile the run are each
/// written once, with no zeros and no additions.
class Shadow {
 public:
  Shadow(const Device& device, DType dtype, std::int64_t size);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] bool is_filled_by(const View& view) const;
  /// Whether `tensor` is a view of memory that this still uses.
  [[nodiscard]] bool holds(const Tensor& tensor) const;

  /// From now on it lies in `memory`, which has the strides of a `view` that fills it.
  void keep_in(const Tensor& memory, const View& view, bool has_values);

  /// Where to write the first values of `view`. Undefined if they must come through `add`.
  Tensor claim(const View& view);
  /// `g` is summed over the axes along which `view` broadcasts to it. With `may_keep`, nothing
  /// else will write to `g`, so that it need not be copied.
  void add(const View& view, const Tensor& g, bool may_keep);

  /// Whether every element of `view` has a value, and none shows twice.
  [[nodiscard]] bool has_all_of(const View& view);
  /// The gradient of `view`, which here goes back to 0. Undefined if it was 0. It may be
  /// overwritten through `claim` or `add` for as long as this `holds` it.
  Tensor take(const View& view);
  /// The whole run, with zeros where nothing was added.
  Tensor finish();

 private:
  /// `view` in the same period as the gaps, if they can be brought to one.
  std::optional<Band> align(const View& view);
  [[nodiscard]] std::int64_t unwritten_in(const Band& band) const;
  [[nodiscard]] bool is_blank() const { return unwritten_in({period_, 0, period_}) == period_; }
  void mark_written(const Band& band);
  void make_writable();
  void fill_gaps();
  void add_distinct(const View& view, const Tensor& g);

  Device device_;
  DType dtype_;
  std::int64_t size_;
  Tensor values_;          ///< A vector. Undefined until it is needed.
  bool borrowed_ = false;  ///< Others read `values_` too.
  bool pinned_ = false;    ///< `values_` is the caller's.
  std::int64_t period_;
  std::vector<Band> gaps_;  ///< They count as 0, whatever the memory holds.
};

/// `x` itself if it has that dtype.
Tensor as_dtype(const Tensor& x, DType dtype);
/// A copy or a cast.
void convert_into(const Tensor& out, const Tensor& x);

}  // namespace stoker::tape
