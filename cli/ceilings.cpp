#include "ceilings.hpp"

#include <algorithm>
#include <utility>

#include "stoker/experimental/table.hpp"
#include "workload.hpp"

namespace stoker::cli {
namespace {

using experimental::random_input;
using experimental::table;

double copy_rate(const Device& device) {
  const Workload workload = {.op = &table().find("copy"),
                             .sample = {.inputs = {random_input(DType::f32, {8192, 4096})}}};
  const Timing timing = measure(workload, device);
  return timing.cost.bytes / timing.seconds;
}

}  // namespace

Ceilings::Ceilings(const Device& device) : device_(device), bytes_per_second_(copy_rate(device_)) {}

double Ceilings::flops_per_second(const experimental::Signature& dtypes) {
  const std::size_t narrowest = size_of(std::ranges::min(dtypes, {}, size_of));
  if (narrowest == 8) return matmul_rate(DType::f64);
  if (narrowest == 4) return matmul_rate(DType::f32);
  return std::max({matmul_rate(DType::f32), matmul_rate(DType::f16), matmul_rate(DType::bf16),
                   narrowest == 1 ? matmul_rate(DType::i8) : 0});
}

double Ceilings::matmul_rate(DType dtype) {
  if (!matmul_rates_.contains(dtype)) {
    // Large enough to fill such a device, and small enough to time quickly.
    const DeviceInfo& info = device_.info();
    const std::int64_t size = info.software ? 256 : info.backend == Backend::cpu ? 2048 : 4096;
    const experimental::SampleInput matrix = random_input(dtype, {size, size});
    const Timing timing =
        measure({.op = &table().find("matmul"), .sample = {.inputs = {matrix, matrix}}}, device_);
    matmul_rates_[dtype] = timing.cost.flops / timing.seconds;
  }
  return matmul_rates_[dtype];
}

}  // namespace stoker::cli
