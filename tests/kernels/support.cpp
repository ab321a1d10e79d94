#include "kernels/support.hpp"

#include <atomic>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/layout.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::test {

using experimental::Array;
using experimental::Call;
using experimental::Operator;

const Device& cpu() {
  static const Device device = Device::open("cpu");
  return device;
}

Tensor floats(const Device& device, const Dims& shape, const Floats& values, DType dtype) {
  Floats all(element_count(shape));
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = values[i % values.size()];
  const Tensor tensor = Tensor::from_host(device, shape, all);
  return dtype == DType::f32 ? tensor : cast(tensor, {.to = dtype});
}

Tensor counting(const Device& device, const Dims& shape) {
  Floats values(element_count(shape));
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::from_host(device, shape, values);
}

Tensor random_floats(const Device& device, const Dims& shape, std::uint64_t seed, DType dtype) {
  experimental::Random random(seed);
  Floats values(element_count(shape));
  for (float& value : values) value = static_cast<float>(random.normal());
  return floats(device, shape, values, dtype);
}

Tensor unwritten(const Device& device, const Dims& shape, DType dtype) {
  return copy(floats(device, {}, {kNan}, dtype).broadcast_to(shape));
}

Tensor indices(const Device& device, const std::vector<std::int64_t>& values) {
  return Tensor::from_host(device, {std::ssize(values)}, values);
}

Floats values_of(const Tensor& tensor) {
  return (tensor.dtype() == DType::f32 ? tensor : cast(tensor, {.to = DType::f32}))
      .to_vector<float>();
}

std::vector<std::byte> bits_of(const Tensor& tensor) {
  std::vector<std::byte> bytes(byte_count(tensor));
  tensor.read(bytes);
  return bytes;
}

testing::AssertionResult holds(const Tensor& tensor, const Floats& expected, float tolerance) {
  const Floats actual = values_of(tensor);
  if (actual.empty() || expected.empty() || actual.size() % expected.size() != 0) {
    return testing::AssertionFailure() << "the shape is " << to_string(tensor.shape());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const float got = actual[i];
    const float wanted = expected[i % expected.size()];
    if (got == wanted || std::abs(got - wanted) <= tolerance) continue;
    if (std::isnan(got) && std::isnan(wanted)) continue;
    return testing::AssertionFailure() << "element " << i << " is " << got << ", not " << wanted;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same_bits(const Tensor& a, const Tensor& b) {
  if (a.shape() == b.shape() && bits_of(a) == bits_of(b)) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "the tensors " << to_string(a.shape()) << " and " << to_string(b.shape()) << " differ";
}

testing::AssertionResult fails(ErrorCode code, std::string_view words,
                               const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.code() == code && message.find(words) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "got " << to_string(error.code()) << ": " << message;
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

Device Ledger::open(const Device& device) {
  const auto allocate = [this, device](std::size_t bytes) -> void* {
    if (bytes > limit - bytes_held) return nullptr;
    ++allocations;
    bytes_held += bytes;
    return device.implementation().allocate(bytes);
  };
  const auto release = [this, device](void* data, std::size_t bytes) {
    bytes_held -= bytes;
    device.implementation().release(data, bytes);
  };
  return Device::open(device.info().name, {.allocator = {allocate, release}});
}

Operator doubling() {
  static std::atomic<int> count = 0;
  return {
      .name = "test_" + std::to_string(++count),
      .inputs = {{"x"}},
      .signatures = {{DType::f32, DType::f32}},
      .infer =
          [](const Call& call, std::span<experimental::TensorSpec> outputs) {
            outputs[0] = {call.input(0).dtype(), call.input(0).shape()};
          },
      .reference =
          [](std::span<const Array> inputs, const void*, std::span<Array> outputs) {
            outputs[0] = inputs[0];
            for (experimental::Exact& value : outputs[0].values) value *= 2;
          },
      .error_limit =
          [](const experimental::Signature&) { return experimental::ErrorBound{.ulps = 4}; },
      .samples = [](const experimental::Signature&) -> std::vector<experimental::Sample> {
        experimental::SampleInput x = experimental::random_input(DType::f32, {3, 5});
        x.batched = true;
        return {{{x}}};
      },
  };
}

experimental::Kernel doubling_row(const Operator& op, std::string name) {
  return {.op = op.name,
          .dtypes = {DType::f32, DType::f32},
          .name = std::move(name),
          .guarantee = experimental::Guarantee{.error = {.ulps = 4}},
          .run = [](const Call& call) {
            const auto* x = static_cast<const float*>(call.input(0).data());
            auto* y = static_cast<float*>(call.output().data());
            for (std::int64_t i = 0; i < call.output().numel(); ++i) y[i] = 2 * x[i];
          }};
}

bool is_built_in(std::string_view op) { return !op.starts_with("test_"); }

}  // namespace stoker::test
