// Under `batch_invariant`, a row's bits depend on nothing but that row.
#include "kernels/support.hpp"

namespace stoker::test {
namespace {

constexpr Contract kInvariant{.batch_invariant = true};

class Invariance : public OnEachDevice {
 protected:
  /// Runs a row of `batch` alone, then among 8 and among all 65, and on more threads.
  void expect_invariant(const char* name, const Tensor& batch,
                        const std::function<Tensor(const Tensor&)>& call) const {
    SCOPED_TRACE(std::string(name) + " " + std::string(to_string(batch.dtype())));
    const Tensor alone = call(batch.slice(0, 37, 38));
    EXPECT_TRUE(same_bits(call(batch.slice(0, 32, 40)).slice(0, 5, 6), alone));
    EXPECT_TRUE(same_bits(call(batch).slice(0, 37, 38), alone));
    if (device().info().backend != Backend::cpu) return;
    for (const int threads : {1, 5}) {
      const Tensor moved = batch.to(Device::open("cpu", {.threads = threads}));
      EXPECT_TRUE(same_bits(call(moved).slice(0, 37, 38), alone)) << threads << " threads";
      EXPECT_TRUE(same_bits(call(moved.slice(0, 37, 38)), alone)) << threads << " threads";
    }
  }
};
STOKER_ON_EACH_DEVICE(Invariance);

TEST_P(Invariance, ARowGivesTheSameBitsInAnyBatch) {
  const Tensor rows = random_floats(device(), {65, 4096}, 1);
  const Tensor weights = random_floats(device(), {48, 4096}, 2);
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const Tensor x = cast(rows, {.to = dtype});
    const Tensor w = cast(weights, {.to = dtype}).transpose(0, 1);
    const PackedWeight packed = pack(w);
    expect_invariant("matmul", x, [&](const Tensor& a) { return matmul(a, w, {}, kInvariant); });
    expect_invariant("packed matmul", x,
                     [&](const Tensor& a) { return matmul(a, packed, {}, kInvariant); });
    expect_invariant("rms_norm", x,
                     [](const Tensor& a) { return rms_norm(a, {}, {}, kInvariant); });
    expect_invariant("softmax", x, [](const Tensor& a) { return softmax(a, {}, kInvariant); });
    expect_invariant("attention", x.reshape({65, 1, 64, 64}), [](const Tensor& a) {
      return attention(a.slice(2, 0, 1), a, a, {.scale = 0.02}, kInvariant);
    });
  }
  for (const Format format : kFormats) {
    const PackedWeight packed = pack(quantize(weights, {format}), format);
    expect_invariant("matmul_quant", rows,
                     [&](const Tensor& a) { return matmul_quant(a, packed, {}, kInvariant); });
  }
}

TEST_P(Invariance, AProductOfHalvesKeepsItsBitsAtRaggedEdgesAndWithABias) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor x = random_floats(device(), {65, 1160}, 1, dtype);
    const PackedWeight w = pack(random_floats(device(), {1160, 37}, 2, dtype));
    const Tensor bias = random_floats(device(), {37}, 3, dtype);
    const auto project = [&](const Tensor& a) { return matmul_bias(a, w, bias, {}, kInvariant); };
    expect_invariant("matmul_bias", x, project);
    EXPECT_TRUE(same_bits(project(x.slice(0, 0, 27)), project(x).slice(0, 0, 27)));
  }
}

TEST_P(Invariance, AWeightOfThousandsOfColumnsGivesALoneRowTheSameBits) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor x = random_floats(device(), {33, 648}, 1, dtype);
    const PackedWeight w = pack(random_floats(device(), {648, 4115}, 2, dtype));
    const auto project = [&](const Tensor& a) { return matmul(a, w, {}, kInvariant); };
    EXPECT_TRUE(same_bits(project(x.slice(0, 32, 33)), project(x).slice(0, 32, 33)));
  }
}

TEST_P(Invariance, AQuantisedProductKeepsItsBitsWithAnOddNumberOfBlocks) {
  const Tensor x = random_floats(device(), {65, 1184}, 1);
  const Tensor weights = random_floats(device(), {70, 1184}, 2);
  for (const Format format : {Format::q4_1, Format::q8_0}) {
    const PackedWeight w = pack(quantize(weights, {format}), format);
    expect_invariant("matmul_quant", x,
                     [&](const Tensor& a) { return matmul_quant(a, w, {}, kInvariant); });
  }
}

TEST_P(Invariance, AttentionGivesTheSameBitsHoweverASequenceIsCut) {
  constexpr std::int64_t kTokens = 300;
  const Tensor queries = random_floats(device(), {1, 4, kTokens, 64}, 1);
  const Tensor keys = random_floats(device(), {1, 2, kTokens + 20, 64}, 2);
  const Tensor values = random_floats(device(), {1, 2, kTokens + 20, 64}, 3);
  for (const auto& [q_dtype, kv_dtype] :
       {std::pair{DType::f32, DType::f32}, {DType::f32, DType::f16}, {DType::bf16, DType::bf16}}) {
    const Tensor q = cast(queries, {.to = q_dtype});
    const Tensor k = cast(keys, {.to = kv_dtype});
    const Tensor v = cast(values, {.to = kv_dtype});
    for (const std::optional<std::int64_t> window : {std::optional<std::int64_t>{}, {100}}) {
      const Tensor whole = attention(
          q, k, v, {.causal = true, .window_left = window, .kv_len = kTokens}, kInvariant);
      for (const std::int64_t chunk : {1, 7, 129}) {
        const Tensor pieces = unwritten(device(), whole.shape(), q_dtype);
        for (std::int64_t begin = 0; begin < kTokens; begin += chunk) {
          const std::int64_t end = std::min(begin + chunk, kTokens);
          const AttentionOptions options{
              .causal = true, .window_left = window, .kv_len = indices(device(), {end})};
          attention_into(pieces.slice(2, begin, end), q.slice(2, begin, end), k, v, options,
                         kInvariant);
        }
        EXPECT_TRUE(same_bits(pieces, whole))
            << to_string(q_dtype) << " over " << to_string(kv_dtype) << " in chunks of " << chunk
            << (window ? " with a window" : "");
      }
    }
  }
}

}  // namespace
}  // namespace stoker::test
