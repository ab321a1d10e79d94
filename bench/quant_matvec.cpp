// The speed of one row times a packed weight, in every format, beside the device's ceiling.
//
//   bench_quant_matvec DEVICE [FORMAT...]
//
// The weights are those of a Llama 8B's largest product. Calls go round enough copies to defeat the
// caches. The ceiling is a copy on a GPU; on the CPU it is reading alone, by the f32 product.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "stoker/stoker.hpp"

namespace {

using namespace stoker;

constexpr std::int64_t kDepth = 4096;
constexpr std::int64_t kRows = 28672;
constexpr std::int64_t kRoundBytes = 400'000'000;

double median_seconds(const Device& device, const std::function<void()>& calls) {
  const Plan plan = capture(device, calls);
  const int runs = device.info().backend == Backend::cpu ? 1 : 20;
  std::vector<double> seconds(8);
  for (double& each : seconds) {
    device.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) plan.run();
    device.synchronize();
    each = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  }
  std::ranges::sort(seconds);
  return seconds[3];
}

Tensor random_rows(const Device& device, std::int64_t rows) {
  std::mt19937 random;
  std::normal_distribution<float> normal;
  std::vector<float> values(rows * kDepth);
  for (float& value : values) value = normal(random);
  return Tensor::from_host(device, {rows, kDepth}, values);
}

/// `rows` over and over.
Tensor tall(const Tensor& rows) {
  const std::int64_t height = rows.shape()[0];
  return copy(rows.broadcast_to({kRows / height, height, rows.shape()[1]})).reshape({kRows, -1});
}

double ceiling(const Device& device, const Tensor& x, const Tensor& y) {
  const Tensor floats = tall(x);
  const double bytes = 4.0 * kRows * kDepth;
  if (device.info().backend == Backend::cpu) {
    const PackedWeight w = pack(floats.transpose(0, 1));
    return bytes / median_seconds(device, [&] { matmul_into(y, x, w); });
  }
  const Tensor out = copy(floats);
  return 2 * bytes / median_seconds(device, [&] { copy_into(out, floats); });
}

/// In bytes of the weight's file a second.
double speed(Format format, const Tensor& rows, const Tensor& x, const Tensor& y) {
  const bool is_nf4 = format == Format::nf4;
  const Nf4Result some =
      is_nf4 ? quantize_nf4(rows, {64}) : Nf4Result{quantize(rows, {format}), {}};
  const Tensor blocks = tall(some.w.to(x.device()));
  const std::int64_t bytes = blocks.numel() + (is_nf4 ? kRows * kDepth / 16 : 0);
  std::vector<std::pair<PackedWeight, Tensor>> copies(kRoundBytes / bytes + 1);
  for (auto& each : copies)
    each = {pack(blocks, format), is_nf4 ? tall(some.absmax.to(x.device())) : Tensor()};
  const double seconds = median_seconds(x.device(), [&] {
    for (const auto& [w, absmax] : copies) {
      is_nf4 ? matmul_nf4_into(y, x, w, absmax, {64}) : matmul_quant_into(y, x, w);
    }
  });
  return static_cast<double>(bytes * std::ssize(copies)) / seconds;
}

}  // namespace

int main(int count, char** arguments) try {
  const Device device = Device::open(count > 1 ? arguments[1] : "cpu");
  std::vector<Format> formats;
  for (int i = 2; i < count; ++i) formats.push_back(parse_format(arguments[i]));
  for (int i = 0; count <= 2 && i <= static_cast<int>(Format::nf4); ++i) {
    formats.push_back(static_cast<Format>(i));
  }

  const Tensor rows = random_rows(Device::open("cpu"), 16);
  const Tensor x = rows.slice(0, 0, 1).to(device);
  const Tensor y = Tensor::empty(device, DType::f32, {1, kRows});
  const double most = ceiling(device, x, y);
  fmt::print("{}\nceiling {:6.1f} GB/s\n", device.info().description, most / 1e9);
  for (const Format format : formats) {
    const double rate = speed(format, rows, x, y);
    fmt::print("{:7} {:6.1f} GB/s {:3.0f}%\n", to_string(format), rate / 1e9, 100 * rate / most);
  }
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
