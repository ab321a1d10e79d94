#include "runtime/tuning/outline.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "stoker/experimental/verify.hpp"

namespace stoker::experimental {
namespace {

/// The outline as a view of the dense tensor that `make` gives for a number of elements.
template <class Make>
Tensor view_of(const Outline& outline, const Make& make) {
  const std::int64_t count = element_count(outline.shape);
  const Dims strides = outline.strides.value_or(dense_strides(outline.shape));
  require(strides.size() == outline.shape.size(), "the strides {} do not suit the shape {}",
          strides, outline.shape);
  const ByteRange bytes = count == 0 ? ByteRange{} : reach(outline.dtype, outline.shape, strides);
  const auto size = static_cast<std::int64_t>(size_of(outline.dtype));
  return make((bytes.end - bytes.begin) / size)
      .as_strided(outline.shape, strides, -bytes.begin / size);
}

}  // namespace

Outline outline_of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), tensor.strides(), packing_of(tensor)};
}

Tensor unfilled(const Outline& outline, const Device& device) {
  Tensor tensor = view_of(
      outline, [&](std::int64_t count) { return Tensor::empty(device, outline.dtype, {count}); });
  if (outline.packing) {
    require(tensor.rank() == 2 && (outline.packing->format || is_float(outline.dtype)),
            "only a float or quantised matrix can be packed, got {} {}", outline.dtype,
            outline.shape);
    detail::storage_of(tensor).packing = outline.packing;
  }
  return tensor;
}

Tensor filled(const Outline& outline, const Device& device) {
  return view_of(outline, [&](std::int64_t count) {
    constexpr std::int64_t kRow = 1024;
    SampleInput input = random_input(outline.dtype, {ceil_div(count, kRow), kRow});
    if (!is_float(outline.dtype)) input.draw = [](Random&, std::int64_t) { return Exact{0}; };
    return make_inputs(table().find("copy"), {.inputs = {input}}, device, false).front();
  });
}

}  // namespace stoker::experimental
