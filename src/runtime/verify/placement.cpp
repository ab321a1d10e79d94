#include "runtime/verify/placement.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/layout.hpp"
#include "core/loop_nest.hpp"
#include "ops/exact.hpp"

namespace stoker::verification {
namespace {

constexpr std::int64_t kGuardElements = 256;
constexpr std::byte kGuard{0xff};

Dims arranged_strides(Dims shape, Arrangement arrangement) {
  if (shape.empty()) return {};
  if (arrangement == Arrangement::padded) shape[-1] = round_up(shape[-1], 16) + 16;
  if (arrangement == Arrangement::scattered) shape[-1] = shape[-1] * 2 + 1;
  const bool swap = arrangement == Arrangement::transposed && shape.size() >= 2;
  if (swap) std::swap(shape[-1], shape[-2]);
  Dims strides = dense_strides(shape);
  if (swap) std::swap(strides[-1], strides[-2]);
  if (arrangement != Arrangement::scattered) return strides;
  strides[-1] = 2;
  Dims backwards;
  for (const std::int64_t stride : strides) backwards.push_back(-stride);
  return backwards;
}

}  // namespace

std::string_view to_string(Arrangement arrangement) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"dense", "misaligned", "padded", "transposed", "scattered"});
  return kNames.at(static_cast<std::size_t>(arrangement));
}

Encoded encode(const experimental::Array& array) {
  const std::size_t size = size_of(array.dtype);
  std::vector<std::byte> bytes(array.values.size() * size);
  for (std::size_t i = 0; i < array.values.size(); ++i) {
    ops::store(array.dtype, array.values[i], &bytes[i * size]);
  }
  return {array.dtype, array.shape, std::move(bytes)};
}

Placed::Placed(const Encoded& array, Arrangement arrangement, const Device& device) {
  const auto size = static_cast<std::int64_t>(size_of(array.dtype));
  const Dims strides = arranged_strides(array.shape, arrangement);
  const ByteRange range = reach(array.dtype, array.shape, strides);
  const std::int64_t first =
      kGuardElements - range.begin / size + (arrangement == Arrangement::misaligned ? 1 : 0);
  const std::int64_t length = first + range.end / size + kGuardElements;

  original_.assign(length * size, kGuard);
  const LoopNest walk(array.shape, {strides});
  for (std::int64_t i = 0; i < walk.count(); ++i) {
    offsets_.push_back((first + walk.offset(0, i)) * size);
    if (array.bytes.empty()) continue;
    std::copy_n(&array.bytes[i * size], size, &original_[offsets_.back()]);
  }
  buffer_ = Tensor::from_host(device, array.dtype, {length}, original_);
  tensor_ = buffer_.as_strided(array.shape, strides, first);
}

std::vector<std::byte> Placed::read_buffer() const {
  std::vector<std::byte> bytes(original_.size());
  buffer_.read(bytes);
  return bytes;
}

bool Placed::unchanged() const { return read_buffer() == original_; }

Placed::Contents Placed::fetch() const {
  std::vector<std::byte> bytes = read_buffer();
  Contents contents;
  const std::size_t size = size_of(tensor_.dtype());
  for (const std::size_t offset : offsets_) {
    const std::span element = std::span(bytes).subspan(offset, size);
    contents.elements.insert(contents.elements.end(), element.begin(), element.end());
    std::ranges::fill(element, kGuard);
  }
  contents.guards_intact = std::ranges::count(bytes, kGuard) == std::ssize(bytes);
  return contents;
}

}  // namespace stoker::verification
