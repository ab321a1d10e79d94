// Adds an operator with a kernel, and a row for a built-in operator, from outside the library.
#include <algorithm>
#include <array>
#include <iostream>
#include <memory>
#include <span>
#include <stoker/experimental/table.hpp>
#include <stoker/experimental/verify.hpp>
#include <stoker/stoker.hpp>
#include <vector>

using namespace stoker;
using namespace stoker::experimental;

namespace {

constexpr Guarantee kExact{.precision = Precision::strict, .batch_invariant = true};

struct DiffOptions {
  std::int64_t lag = 1;
};

void infer_diff(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& x = call.input(0);
  const std::int64_t lag = call.options<DiffOptions>().lag;
  if (x.rank() != 1 || lag < 0 || lag > x.numel()) {
    throw Error(ErrorCode::invalid_argument,
                "x must be [N] with lag in [0, N], got " + to_string(x.shape()));
  }
  outputs[0] = {x.dtype(), {x.numel() - lag}};
}

void reference_diff(std::span<const Array> inputs, const void* options, std::span<Array> outputs) {
  const std::int64_t lag = static_cast<const DiffOptions*>(options)->lag;
  const std::vector<Exact>& x = inputs[0].values;
  std::vector<Exact>& y = outputs[0].values;
  for (std::size_t i = 0; i < y.size(); ++i) y[i] = x[i + lag] - x[i];
}

std::vector<Sample> diff_samples(const Signature& dtypes) {
  std::vector<Sample> samples;
  for (const std::int64_t lag : {0, 1, 30, 67}) {
    samples.push_back(
        {{random_input(dtypes[0], {67})}, std::make_shared<DiffOptions>(DiffOptions{lag})});
  }
  return samples;
}

Operator diff_record() {
  return {.name = "diff",
          .summary = "x[i + lag] - x[i]",
          .inputs = {{"x"}},
          .parameters = {parameter("lag", &DiffOptions::lag)},
          .make_options = make_options<DiffOptions>,
          .signatures = {{DType::f32, DType::f32}},
          .infer = infer_diff,
          .reference = reference_diff,
          .error_limit = [](const Signature&) { return ErrorBound{.ulps = 1}; },
          .samples = diff_samples};
}

/// A row is given dense operands unless it asks for others.
Kernel diff_row() {
  Guarantee guarantee = kExact;
  guarantee.error.ulps = 1;
  return {.op = "diff",
          .dtypes = {DType::f32, DType::f32},
          .name = "loop",
          .guarantee = guarantee,
          .run = [](const Call& call) {
            const auto* x = static_cast<const float*>(call.input(0).data());
            auto* y = static_cast<float*>(call.output().data());
            const std::int64_t lag = call.options<DiffOptions>().lag;
            for (std::int64_t i = 0; i < call.output().numel(); ++i) y[i] = x[i + lag] - x[i];
          }};
}

/// For many short rows, on which the built-in kernel spends most of its time setting each one up.
Kernel short_argmax_row() {
  return {.op = "argmax",
          .dtypes = {DType::i32, DType::i64},
          .name = "short_rows",
          .guarantee = kExact,
          .efficiency = {.compute = 2, .memory = 2},
          .supports = [](const Call& call) -> Decline {
            const std::int64_t dim = *call.options<ArgReduceOptions>().dim;
            if (dim != -1 && dim != call.input(0).rank() - 1) return "it takes only the last axis";
            return call.input(0).shape()[-1] > 16 ? "the rows are longer than 16" : nullptr;
          },
          .run =
              [](const Call& call) {
                const std::int64_t width = call.input(0).shape()[-1];
                const auto* row = static_cast<const std::int32_t*>(call.input(0).data());
                auto* indices = static_cast<std::int64_t*>(call.output().data());
                for (std::int64_t i = 0; i < call.output().numel(); ++i, row += width) {
                  indices[i] = std::max_element(row, row + width) - row;
                }
              }};
}

bool add_and_verify(const Kernel& row, const Device& device) {
  const Verdict verdict = verify(table().add(row), device);
  std::cout << row.op << ' ' << row.name << ": " << verdict.checked << " calls checked, "
            << verdict.declined << " declined " << verdict.failure << '\n';
  return verdict.checked > 0 && verdict.failure.empty();
}

}  // namespace

int main() try {
  const auto cpu = Device::open("cpu");
  const Operator& diff = table().add(diff_record());
  if (!add_and_verify(diff_row(), cpu) || !add_and_verify(short_argmax_row(), cpu)) return 1;

  // The new operator takes views, and can be captured, like any other.
  const Tensor pairs = Tensor::from_host<float>(cpu, {4, 2}, {1, 0, 4, 0, 9, 0, 16, 0});
  const Tensor squares = pairs.slice(1, 0, 1).reshape({4});
  const DiffOptions options{.lag = 2};
  Tensor gaps;
  dispatch(diff, std::array{&squares}, {&gaps, 1}, {.options = &options});

  // `stoker::argmax` now gets the new row where it fits. `dispatch` tells which row ran.
  const Tensor votes = Tensor::from_host<std::int32_t>(cpu, {3}, {5, 9, 2});
  Tensor winner;
  const ArgReduceOptions last{.dim = -1};
  const Kernel& chosen =
      dispatch(table().find("argmax"), std::array{&votes}, {&winner, 1}, {.options = &last});
  std::cout << "argmax ran on " << chosen.name << '\n';

  const bool right = gaps.to_vector<float>() == std::vector<float>{8, 12} &&
                     chosen.name == "short_rows" && winner.to_vector<std::int64_t>()[0] == 1;
  return right ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
