#include <algorithm>
#include <cstring>

#include "core/layout.hpp"
#include "core/names.hpp"
#include "dispatch/describe.hpp"
#include "ops/exact.hpp"
#include "stoker/experimental/verify.hpp"

namespace stoker::experimental {
namespace {

/// A large input repeats its first rows, which takes far less time than drawing all of them.
std::vector<std::byte> draw_bytes(const SampleInput& input, Random& random) {
  constexpr std::int64_t kDistinctElements = 1 << 18;
  const std::int64_t count = element_count(input.shape);
  if (count == 0) return {};
  const std::int64_t row = input.shape.empty() ? 1 : input.shape[-1];
  const std::int64_t distinct = std::min(count, round_up(kDistinctElements, row));
  const std::size_t size = size_of(input.dtype);
  std::vector<std::byte> bytes(count * size);
  for (std::int64_t i = 0; i < distinct; ++i) {
    ops::store(input.dtype, ops::round_to(input.dtype, input.draw(random, i)), &bytes[i * size]);
  }
  for (std::int64_t first = distinct; first < count; first += distinct) {
    std::memcpy(&bytes[first * size], bytes.data(), std::min(distinct, count - first) * size);
  }
  return bytes;
}

}  // namespace

std::vector<Tensor> make_inputs(const Operator& op, const Sample& sample, const Device& device,
                                bool packed, std::uint64_t seed) {
  Random random(seed);
  std::vector<Tensor> inputs(sample.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const SampleInput& input = sample.inputs[i];
    if (!input.draw) continue;
    inputs[i] = Tensor::from_host(device, input.dtype, input.shape, draw_bytes(input, random));
    if (packed && op.input(i).packable) inputs[i] = as_operand(pack(inputs[i], input.format));
  }
  return inputs;
}

std::string describe(const Operator& op, const Sample& sample) {
  std::vector<std::string> inputs;
  for (const SampleInput& input : sample.inputs) {
    if (input.draw) inputs.push_back(text("{} {}", input.dtype, input.shape));
  }
  const std::string settings = describe_options(op, sample.options.get());
  return text("{}{}{}", join(inputs), settings.empty() ? "" : "; ", settings);
}

}  // namespace stoker::experimental
