#include "stoker/ops/attention_backward.hpp"

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

class AttentionBackward : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor make(const Dims& shape, const Floats& values,
                            DType dtype = DType::bf16) const {
    return floats(device(), shape, values, dtype);
  }
  /// One head, whose row i is all `values[i]`.
  [[nodiscard]] Tensor rows(const Floats& values, DType dtype = DType::bf16) const {
    const std::int64_t count = std::ssize(values);
    return copy(make({count, 1}, values, dtype).broadcast_to({1, 1, count, 64}));
  }

  /// Into outputs that begin as NaN.
  [[nodiscard]] AttentionGradients gradients(const Tensor& g, const Tensor& q, const Tensor& k,
                                             const Tensor& v, const AttentionOptions& options = {},
                                             const AttentionResult& forward = {}) const {
    const auto like = [&](const Tensor& x) { return unwritten(device(), x.shape(), x.dtype()); };
    const AttentionGradients out{like(q), like(k), like(v)};
    attention_backward_into(out, g, q, k, v, options, forward);
    return out;
  }
};
STOKER_ON_EACH_DEVICE(AttentionBackward);

TEST_P(AttentionBackward, NamesWhatIsWrong) {
  const Tensor x = rows({1, 2});
  const Tensor lse = make({1, 1, 2}, {0}, DType::f32);
  EXPECT_REFUSED("attention_backward: g must have the shape [1, 1, 2, 64]",
                 attention_backward(rows({1}), x, x, x));
  EXPECT_REFUSED("g must have one of the dtypes bf16",
                 attention_backward(rows({1, 2}, DType::f32), x, x, x));
  EXPECT_REFUSED("v must have the shape", attention_backward(x, x, x, rows({1})));
  EXPECT_REFUSED("softcap must be positive", attention_backward(x, x, x, x, {.softcap = 0}));
  EXPECT_REFUSED("y and lse must be given together", attention_backward(x, x, x, x, {}, {x, {}}));
  EXPECT_REFUSED("y must have the shape", attention_backward(x, x, x, x, {}, {rows({1}), lse}));
  EXPECT_REFUSED("lse must have one of the dtypes f32",
                 attention_backward(x, x, x, x, {}, {x, make({1, 1, 2}, {0})}));
  EXPECT_REFUSED("causal_attention_backward: q, k and v must be [S, H, D]",
                 causal_attention_backward(x, x, x, x));
  const Tensor out = copy(x);
  EXPECT_REFUSED("the outputs dq and dk overlap",
                 attention_backward_into({out, out, copy(x)}, x, x, x, x));
  const AttentionOptions beyond{.kv_len = indices(device(), {3})};
  EXPECT_FAILS(out_of_range, "kv_len", values_of(gradients(x, x, x, x, beyond).dq));
}

TEST_P(AttentionBackward, NamesWhatIsWrongWithRope) {
  const Tensor g = make({3, 4}, {1});
  EXPECT_REFUSED("rope_backward: the tables' gradients need x", rope_backward(g, {}, g, g));
  EXPECT_REFUSED("x must have the shape [3, 4]", rope_backward(g, g.slice(0, 0, 2), g, g));
  EXPECT_REFUSED("g must be [..., S, D]", rope_backward(g.reshape({12}), g, g, g));
  const RopeBackwardOptions beyond{.positions = indices(device(), {0, 3, 1})};
  EXPECT_FAILS(out_of_range, "rope", values_of(rope_backward(g, g, g, g, beyond).dx));
}

TEST_P(AttentionBackward, ARowThatSeesNothingAddsNothing) {
  const Tensor k = rows({0, 1});
  const Tensor v = rows({1, 3});
  const Tensor q = rows({0, kNan});
  const AttentionOptions options{.mask = make({2, 1}, {1, 0}, DType::boolean)};
  const auto [dq, dk, dv] = gradients(rows({1, kNan}), q, k, v, options);
  EXPECT_TRUE(same_bits(dq, rows({4, 0})));
  EXPECT_TRUE(holds(dk, {0}));
  EXPECT_TRUE(holds(dv, {0.5}));
}

TEST_P(AttentionBackward, TakesScoresOfAnyMagnitude) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    // Two keys tie, and the third is far behind.
    const Tensor k = rows({3, 3, 1}, dtype);
    const Tensor q = rows({777}, dtype);
    const Tensor v = rows({1, 1, 1}, dtype);
    const AttentionOptions options{.scale = 1.1e25};
    const AttentionResult forward{rows({1}, dtype),
                                  make({1, 1, 1}, {777 * 3 * 64 * 1.1e25F}, DType::f32)};
    for (const AttentionResult& saved : {AttentionResult{}, forward}) {
      const Tensor dv = gradients(rows({2}, dtype), q, k, v, options, saved).dv;
      EXPECT_TRUE(same_bits(dv, rows({1, 1, 0}, dtype)));
    }
  }
}

TEST_P(AttentionBackward, KeepsWhatLiesBetweenInF32) {
  // dS is 2^17, which f16 cannot hold.
  const auto half = [&](const Floats& values) { return rows(values, DType::f16); };
  const Tensor dq = gradients(half({64}), half({0}), half({0, 0.5}), half({-64, 64})).dq;
  EXPECT_TRUE(holds(dq, {8192}));
}

TEST_P(AttentionBackward, ReadsRowsBeyond32BitsOfOffset) {
  constexpr std::int64_t kStride = std::int64_t{1} << 30;
  Tensor memory;
  try {
    memory = Tensor::empty(device(), DType::bf16, {2 * kStride + 64});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    GTEST_SKIP() << error.what();
  }
  const Tensor compact = random_floats(device(), {3, 1, 1, 64}, 1, DType::bf16);
  const Tensor x = random_floats(device(), compact.shape(), 2, DType::bf16);
  const Tensor g = memory.as_strided(x.shape(), {kStride, 64, 64, 1});
  copy_into(g, compact);
  // Three sequences of one token, and then one of three tokens that each see themselves.
  for (const int axis : {0, 2}) {
    const Tensor tokens = x.transpose(0, axis);
    const auto [dq, dk, dv] =
        gradients(g.transpose(0, axis), tokens, tokens, tokens, {.causal = true, .window_left = 0});
    EXPECT_TRUE(same_bits(dv.transpose(0, axis), compact));
    EXPECT_TRUE(holds(dq, {0}, 1e-4F));
    EXPECT_TRUE(holds(dk, {0}, 1e-4F));
  }
}

TEST_P(AttentionBackward, TakesABatchOf65536) {
  if (device().info().software) GTEST_SKIP() << "a software device would take minutes";
  const Tensor x = random_floats(device(), {65536, 1, 1, 8}, 1, DType::bf16);
  EXPECT_TRUE(same_bits(gradients(x, x, x, x).dv, x));
}

TEST_P(AttentionBackward, ReadsAndWritesViewsOfAFusedProjection) {
  const Tensor qkv = random_floats(device(), {2, 9, 5, 64}, 1, DType::bf16);
  const Tensor g = random_floats(device(), {2, 9, 3, 64}, 2, DType::bf16).transpose(1, 2);
  const auto heads = [](const Tensor& fused) {
    const Tensor all = fused.transpose(1, 2);
    return AttentionGradients{all.slice(1, 0, 3), all.slice(1, 3, 4), all.slice(1, 4, 5)};
  };
  const auto [q, k, v] = heads(qkv);
  const AttentionGradients out = heads(unwritten(device(), qkv.shape(), DType::bf16));
  attention_backward_into(out, g, q, k, v, {.causal = true});
  const auto [dq, dk, dv] = gradients(copy(g), copy(q), copy(k), copy(v), {.causal = true});
  EXPECT_TRUE(same_bits(out.dq, dq));
  EXPECT_TRUE(same_bits(out.dk, dk));
  EXPECT_TRUE(same_bits(out.dv, dv));
}

}  // namespace
}  // namespace stoker::test
