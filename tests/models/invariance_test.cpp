// Under `batch_invariant`, a token's logits have the same bits however it comes to be computed.
#include <cstring>
#include <memory>
#include <tuple>

#include "models/batch.hpp"
#include "models/decoder.hpp"
#include "models/random_llama.hpp"
#include "models/sequence.hpp"

namespace stoker::models {
namespace {

using Bits = std::vector<std::uint32_t>;
using Tokens = std::span<const Token>;

constexpr std::int64_t kLength = 150;
constexpr std::int64_t kPagesEach = kLength / kPageSize + 1;

Bits bits_of(const Tensor& logits, std::int64_t row = 0) {
  const std::vector<float> values = logits.slice(0, row, row + 1).to_vector<float>();
  Bits bits(values.size());
  std::memcpy(bits.data(), values.data(), 4 * bits.size());
  return bits;
}

/// The parameters name a device and the weights' dtype.
class InvariantModel : public test::RandomLlama,
                       public testing::WithParamInterface<std::tuple<std::string, std::string>> {
 protected:
  InvariantModel()
      : RandomLlama({.width = 256, .layers = 2, .heads = 4, .kv_heads = 2, .deviation = 0.3F}) {
    std::minstd_rand random;
    for (Token& token : tokens_) token = static_cast<Token>(random() % kVocabulary);
  }

  void SetUp() override {
    try {
      network = load(2);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_device) throw;
      GTEST_SKIP() << error.what();
    }
    whole = Sequence(*network, kv_dtype).append_with_all_logits(tokens_);
  }

  [[nodiscard]] std::unique_ptr<Decoder> load(int threads) {
    const auto& [device, dtype] = GetParam();
    const Checkpoint checkpoint = open_checkpoint(folder());
    const WeightTypes types(checkpoint.tensors, dtype);
    kv_dtype = types.is_quantised() ? DType::f16 : types.activations();
    Weights weights = load_weights(checkpoint, types, Device::open(device, {.threads = threads}),
                                   [](std::int64_t, std::int64_t) {});
    return std::make_unique<Decoder>(checkpoint.config, std::move(weights), types.activations(),
                                     kLength, Contract{.batch_invariant = true});
  }

  [[nodiscard]] Tokens tokens(std::int64_t begin, std::int64_t end) const {
    return Tokens(tokens_).subspan(begin, end - begin);
  }

  void expect_the_same_in_pieces(const Network& model) const {
    Sequence sequence(model, kv_dtype);
    std::int64_t begin = 0;
    for (const std::int64_t end : {1, 2, 5, 70, 71, 75, 149, 150}) {
      EXPECT_EQ(bits_of(sequence.append(tokens(begin, end))), bits_of(whole, end - 1)) << end;
      begin = end;
    }
  }

  void expect_the_same_in_a_batch() const {
    const std::vector<std::int64_t> lengths = {1, 140, 16, 63, 7, 33};
    const Batch::Limits limits{std::ssize(lengths), 1 + std::ssize(lengths) * kPagesEach,
                               kPagesEach};
    Batch batch(*network, *network->make_paged_runner(kv_dtype, kLength, limits.pages), limits);
    // The sequences join one by one, so that each is decoded in batches of several sizes.
    std::vector<std::int64_t> ends;
    for (const std::int64_t length : lengths) {
      EXPECT_EQ(bits_of(batch.add(tokens(0, length), kPagesEach)), bits_of(whole, length - 1));
      ends.push_back(length);
      std::vector<Token> next(ends.size());
      std::ranges::transform(ends, next.begin(), [&](std::int64_t end) { return tokens_[end]; });
      const Tensor logits = batch.extend(next);
      for (std::int64_t row = 0; row < std::ssize(ends); ++row) {
        EXPECT_EQ(bits_of(logits, row), bits_of(whole, ends[row]++))
            << row << " of " << ends.size();
      }
    }
  }

  DType kv_dtype = DType::f32;
  std::unique_ptr<Decoder> network;
  Tensor whole;

 private:
  std::vector<Token> tokens_ = std::vector<Token>(kLength);
};

TEST_P(InvariantModel, GivesTheSameBitsInPiecesInABatchAndOnAnyThreads) {
  ASSERT_NE(bits_of(whole, 1), bits_of(whole, 2));
  expect_the_same_in_pieces(*network);
  expect_the_same_in_a_batch();
  if (network->device().info().backend != Backend::cpu) return;
  for (const int threads : {1, 5}) expect_the_same_in_pieces(*load(threads));
}

INSTANTIATE_TEST_SUITE_P(Devices, InvariantModel,
                         testing::Combine(testing::Values("cpu", "cuda", "vulkan"),
                                          testing::Values("f32", "bf16", "q4_k")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

}  // namespace
}  // namespace stoker::models
