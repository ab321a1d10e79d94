#include "backends/cuda/tensor_map.hpp"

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
