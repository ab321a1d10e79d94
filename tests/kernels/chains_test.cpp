#include <cmath>

#include "kernels/random_chain.hpp"
#include "kernels/support.hpp"
#include "support/full.hpp"

namespace stoker::test {
namespace {

/// A chain's buffers on a device.
class Execution {
 public:
  Execution(const Chain& chain, const Device& device)
      : chain_(chain), buffers_(chain.buffers.size()) {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      const Chain::Buffer& buffer = chain.buffers[i];
      if (buffer.initial.empty()) continue;
      // Cast on the host, so that a GPU compiles only the chain's own kernels.
      buffers_[i] =
          floats(cpu(), {std::ssize(buffer.initial)}, buffer.initial, buffer.dtype).to(device);
      beginnings_.emplace_back(buffers_[i], bits_of(buffers_[i]));
    }
  }

  void make_calls() {
    for (const Chain::Step& step : chain_.steps) {
      std::vector<Tensor> inputs(step.inputs.size());
      std::vector<const Tensor*> addresses(inputs.size());
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        addresses[i] = &(inputs[i] = tensor_of(step.inputs[i]));
      }
      Tensor output = step.makes_output ? Tensor() : tensor_of(step.output);
      experimental::dispatch(*step.op, addresses, {&output, 1}, {step.options.get()});
      if (step.makes_output) buffers_[step.output.buffer] = output;
    }
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (!chain_.buffers[i].kept) buffers_[i] = {};
    }
  }

  void rewind() const {
    for (const auto& [buffer, bits] : beginnings_) buffer.write(bits);
  }

  /// Whole buffers are compared, so a write beside a view shows too.
  [[nodiscard]] testing::AssertionResult matches_the_reference() const {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      const Chain::Buffer& buffer = chain_.buffers[i];
      if (!buffer.kept) continue;
      const Floats actual = values_of(buffers_[i].to(cpu()));
      const float share = buffer.exact ? 0 : buffer.dtype == DType::f32 ? 2e-5F : 0x1p-7F;
      for (std::size_t at = 0; at < buffer.expected.size(); ++at) {
        const float expected = buffer.expected[at];
        if (std::abs(actual.at(at) - expected) <= share * (std::abs(expected) + 1e-2F)) continue;
        return testing::AssertionFailure()
               << "element " << at << " of #" << i << " is " << actual[at] << ", not " << expected;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  [[nodiscard]] Tensor tensor_of(const Chain::View& view) const {
    return buffers_[view.buffer].as_strided(view.shape, view.strides, view.offset);
  }

  const Chain& chain_;
  std::vector<Tensor> buffers_;
  std::vector<std::pair<Tensor, std::vector<std::byte>>> beginnings_;
};

using RandomChains = OnEachDevice;
STOKER_ON_EACH_DEVICE(RandomChains);

TEST_P(RandomChains, MatchTheReferenceEagerlyAndReplayed) {
  // A GPU compiles kernels for each chain.
  const std::uint64_t quick = device().info().backend == Backend::cpu ? 400 : 5;
  const std::uint64_t chains = tests_are_full() ? 40 * quick : quick;
  for (std::uint64_t seed = 0; seed < chains; ++seed) {
    const Chain chain = random_chain(seed);
    SCOPED_TRACE("seed " + std::to_string(seed) + describe(chain));
    Execution eager(chain, device());
    ASSERT_NO_THROW(eager.make_calls());
    ASSERT_TRUE(eager.matches_the_reference());

    Execution planned(chain, device());
    const Plan plan = capture(device(), [&] { planned.make_calls(); });
    for (int replay = 0; replay < 2; ++replay) {
      planned.rewind();
      plan.run();
      ASSERT_TRUE(planned.matches_the_reference()) << "in replay " << replay;
    }
  }
}

}  // namespace
}  // namespace stoker::test
