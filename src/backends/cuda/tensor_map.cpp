#include "backends/cuda/tensor_map.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/driver.hpp"

namespace stoker::cuda {
namespace {

constexpr int kAlignment = 16;
constexpr int kPromoteTo128Bytes = 2;

Index byte_stride(const MapAxis& axis, int element_size) {
  return axis.extent == 1 ? kAlignment : axis.stride * element_size;
}

}  // namespace

bool can_map(const void* data, int element_size, MapAxes axes) {
  const auto has_coordinates = [](const MapAxis& axis) {
    return axis.extent > 0 && axis.extent < Index{1} << 31;
  };
  const auto is_aligned = [&](const MapAxis& axis) {
    const Index stride = byte_stride(axis, element_size);
    return stride > 0 && stride % kAlignment == 0 && stride < Index{1} << 40;
  };
  const MapAxis& inner = *axes.begin();
  return reinterpret_cast<std::uintptr_t>(data) % kAlignment == 0 &&
         (inner.stride == 1 || inner.extent == 1) && std::ranges::all_of(axes, has_coordinates) &&
         std::all_of(axes.begin() + 1, axes.end(), is_aligned);
}

TensorMap tensor_map(const void* data, int element_size, MapAxes axes, Swizzle swizzle) {
  std::array<std::uint64_t, 5> extents{};
  std::array<std::uint64_t, 5> strides{};
  std::array<unsigned, 5> box{};
  constexpr std::array kSteps{1U, 1U, 1U, 1U, 1U};
  unsigned rank = 0;
  for (const MapAxis& axis : axes) {
    extents.at(rank) = axis.extent;
    strides.at(rank) = byte_stride(axis, element_size);
    box.at(rank++) = axis.box;
  }
  // The driver numbers the unsigned types by the logarithm of their size.
  const int type = std::countr_zero(static_cast<unsigned>(element_size));
  TensorMap map{};
  check(driver().encode_tensor_map(&map, type, rank, data, extents.data(), &strides[1], box.data(),
                                   kSteps.data(), 0, static_cast<int>(swizzle), kPromoteTo128Bytes,
                                   0),
        "describing a tensor to the copy engine");
  return map;
}

}  // namespace stoker::cuda
