// Tensors, an operator, a fused formula and a captured plan, on the best device present.
#include <iostream>
#include <stoker/stoker.hpp>
#include <vector>

using stoker::Tensor;

namespace {

/// Prints the values, and returns whether they are the expected ones.
bool show(const char* label, const Tensor& tensor, const std::vector<float>& expected) {
  const std::vector<float> values = tensor.to_vector<float>();
  std::cout << label << ' ' << to_string(tensor.shape()) << ':';
  for (const float value : values) std::cout << ' ' << value;
  std::cout << '\n';
  return values == expected;
}

}  // namespace

int main() try {
  const auto device = stoker::Device::open("auto");
  std::cout << "running on " << device.info().description << '\n';

  // A view shares its tensor's memory, and every operator takes views.
  const Tensor x = Tensor::from_host<float>(device, {2, 3}, {1, 2, 3, 4, 5, 6});
  bool right = show("x times its transpose", matmul(x, x.transpose(0, 1)), {14, 32, 32, 77});

  // A scalar function is traced once, and runs as one pass over the broadcast inputs.
  const auto excess =
      stoker::fuse([](const auto& value, const auto& limit) { return 2 * relu(value - limit); });
  const Tensor limits = Tensor::from_host<float>(device, {3}, {2, 2, 2});
  right &= show("twice the excess", excess(x, limits), {0, 0, 2, 4, 6, 8});

  // A plan checks its calls and finds their memory once. Running it only launches them.
  const Tensor total = copy(x);
  const stoker::Plan step = stoker::capture(device, [&] { add_into(total, total, mul(x, x)); });
  for (int i = 0; i < 10; ++i) step.run();
  right &= show("x plus ten squares", total, {11, 42, 93, 164, 255, 366});

  return right ? 0 : 1;
} catch (const stoker::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
