// Stoker's own CPU matmul rows beside those of oneDNN and CBLAS, in GFLOP/s.
// Usage: bench_gemm [THREADS [DTYPE]]
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#include "stoker/experimental/table.hpp"
#include "stoker/experimental/verify.hpp"
#include "stoker/stoker.hpp"

namespace {

using namespace stoker;
using namespace stoker::experimental;

struct Shape {
  std::int64_t m, k, n;
  bool transposed;  ///< b lies as [N, K], as a linear layer's weight does.
};

constexpr std::array kShapes{Shape{512, 512, 512, false},    Shape{1024, 1024, 1024, false},
                             Shape{2048, 2048, 2048, false}, Shape{512, 2048, 8192, true},
                             Shape{512, 8192, 2048, true},   Shape{64, 4096, 4096, true}};
constexpr int kTurns = 3;

/// Each library's threads spin for a while after its last call, and would slow the next library.
void await_idle_threads() {
  std::clock_t before = 0;
  do {
    before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  } while (std::clock() - before > CLOCKS_PER_SEC / 1000);
}

/// The fastest call of a turn, or 0 if the row declines.
double rate_of(const Kernel& row, const Tensor& a, const Tensor& b, Tensor& out) {
  using Clock = std::chrono::steady_clock;
  await_idle_threads();
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(30);
  std::chrono::duration<double> least = std::chrono::hours(1);
  try {
    for (Clock::time_point start = Clock::now(); start < end; start = Clock::now()) {
      dispatch(table().find("matmul"), std::array{&a, &b}, {&out, 1}, {.only = &row});
      least = std::min<decltype(least)>(least, Clock::now() - start);
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_kernel) throw;
    return 0;
  }
  return 2e-9 * static_cast<double>(out.numel() * a.shape()[1]) / least.count();
}

void race(const Device& device, DType dtype, const Shape& shape) {
  const auto [m, k, n, transposed] = shape;
  const Sample sample{
      {random_input(dtype, {m, k}), random_input(dtype, transposed ? Dims{n, k} : Dims{k, n})}};
  const std::vector<Tensor> inputs = make_inputs(table().find("matmul"), sample, device, false);
  const Tensor b = transposed ? inputs[1].transpose(0, 1) : inputs[1];
  Tensor out = matmul(inputs[0], b);

  std::vector<const Kernel*> rows = table().kernels();
  std::erase_if(rows, [&](const Kernel* row) {
    return row->op != "matmul" || row->backend != Backend::cpu || row->packed ||
           row->dtypes != Signature{dtype, dtype, out.dtype()};
  });
  std::vector<std::array<double, kTurns>> rates(rows.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rates[i].at(turn) = rate_of(*rows[i], inputs[0], b, out);
    }
  }
  fmt::print("{:4} {:4} x {:4} x {:4} {}", to_string(dtype), m, k, n,
             transposed ? "[N, K]" : "[K, N]");
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::ranges::sort(rates[i]);
    if (rates[i][0] > 0) fmt::print("  {} {:4.0f}", rows[i]->name, rates[i][kTurns / 2]);
  }
  fmt::print("\n");
}

}  // namespace

int main(int count, char** arguments) {
  const Device device = Device::open("cpu", {.threads = count > 1 ? std::stoi(arguments[1]) : 0});
  for (const DType dtype : {DType::f32, DType::bf16, DType::i8}) {
    if (count > 2 && dtype != parse_dtype(arguments[2])) continue;
    for (const Shape& shape : kShapes) race(device, dtype, shape);
  }
}
