#include <cmath>

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

/// One query ends on the kernels for decoding, and many on those with tiles.
constexpr std::int64_t kQueryCounts[]{1, 20};
constexpr DType kDTypes[]{DType::f32, DType::f16};

class Attention : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor make(const Dims& shape, const Floats& values,
                            DType dtype = DType::f32) const {
    return floats(device(), shape, values, dtype);
  }
  [[nodiscard]] Tensor list(const std::vector<std::int64_t>& values) const {
    return indices(device(), values);
  }
  [[nodiscard]] Tensor table_of(const std::vector<std::int64_t>& pages) const {
    return list(pages).reshape({1, -1});
  }
};
STOKER_ON_EACH_DEVICE(Attention);

TEST_P(Attention, NamesWhatIsWrongWithTheTokenMajorForms) {
  const Tensor q = make({2, 4, 8}, {1});
  const Tensor cache = make({5, 2, 8}, {1});
  EXPECT_REFUSED("causal_attention: q, k and v must be [S, H, D]",
                 causal_attention(q.reshape({1, 2, 4, 8}), q, q));
  EXPECT_REFUSED("k must have the shape [2, 2, 8]", causal_attention(q, cache, cache));
  EXPECT_REFUSED("v must have the shape [5, 2, 8]",
                 cached_attention(q, cache, cache.slice(2, 0, 4), {0}));
  EXPECT_REFUSED("the option past is required", cached_attention(q, cache, cache, {}));
  for (const std::int64_t past : {-1L, 4L, INT64_MAX}) {
    EXPECT_REFUSED("room for 2 new tokens in a cache of 5",
                   cached_attention(q, cache, cache, {past}));
  }
}

TEST_P(Attention, NamesWhatIsWrongWithPages) {
  const Tensor q = make({1, 2, 1, 8}, {1});
  const Tensor pages = make({3, 4, 1, 8}, {1});
  const Tensor empty = pages.slice(1, 0, 0);
  const Tensor table = table_of({0, 1});
  const Tensor lens = list({5});
  EXPECT_REFUSED("k and v must be [pages, P, H, D]",
                 paged_attention(q, pages.reshape({12, 1, 8}), pages, table, lens));
  EXPECT_REFUSED("a page must hold at least one token",
                 paged_attention(q, empty, empty, table, lens));
  EXPECT_REFUSED("table must be [B, T]", paged_attention(q, pages, pages, lens, lens));
  EXPECT_REFUSED("table must have the shape [1, 1]",
                 paged_attention(q, pages, pages, table.transpose(0, 1), lens));
  EXPECT_REFUSED("lens must have one of the dtypes",
                 paged_attention(q, pages, pages, table, make({1}, {5})));
  EXPECT_REFUSED("q_lens must have the shape [1]",
                 paged_attention(q, pages, pages, table, lens, {.q_lens = list({1, 1})}));
  EXPECT_REFUSED("a window must not be negative",
                 paged_attention(q, pages, pages, table, lens, {.window_left = -1}));
}

TEST_P(Attention, ReportsLengthsAndPagesThatAreOutOfRange) {
  for (const std::int64_t queries : kQueryCounts) {
    const Tensor q = make({1, 1, queries, 64}, {1}, DType::f16);
    const Tensor pages = make({2, 16, 1, 64}, {1}, DType::f16);
    const auto attend = [&](const Tensor& cache, std::int64_t page, std::int64_t length,
                            std::int64_t count) {
      const Tensor y = paged_attention(q, cache, cache, table_of({0, page}), list({length}),
                                       {.q_lens = list({count})});
      device().synchronize();
      return y;
    };
    for (const std::int64_t bad : {-1LL, 33LL, 1LL << 32}) {
      EXPECT_FAILS(out_of_range, "paged_attention", attend(pages, bad, 30, 1));
      EXPECT_FAILS(out_of_range, "paged_attention", attend(pages, 1, bad, 1));
      EXPECT_FAILS(out_of_range, "paged_attention", attend(pages, 1, 30, bad));
      EXPECT_TRUE(holds(attend(pages, bad, 16, 1).slice(2, 0, 1), {1}));
      EXPECT_TRUE(holds(attend(pages, bad, 30, 0), {0}));
    }
    EXPECT_FAILS(out_of_range, "paged_attention", attend(pages.slice(0, 0, 0), 0, 1, 1));
    EXPECT_TRUE(holds(attend(pages.slice(0, 0, 0), 0, 0, 1), {0}));
  }
}

TEST_P(Attention, SlotsOfAPageThatAreNotInUseMayHoldNan) {
  for (const DType dtype : kDTypes) {
    const Tensor pages = unwritten(device(), {2, 16, 1, 64}, dtype);
    copy_into(pages.slice(0, 1, 2).slice(1, 0, 3),
              make({3, 1, 1}, {1, 2, 3}, dtype).broadcast_to({1, 3, 1, 64}));
    for (const std::int64_t heads : kQueryCounts) {
      const Tensor y = unwritten(device(), {1, heads, 1, 64}, dtype);
      paged_attention_into(y, make(y.shape(), {0}, dtype), pages, pages, table_of({1, 0}),
                           list({3}));
      EXPECT_TRUE(holds(y, {2}));
    }
  }
}

TEST_P(Attention, PagesLieBeyond32BitsOfOffset) {
  constexpr std::int64_t kStride = (std::int64_t{1} << 31) + 64;
  Tensor memory;
  try {
    memory = Tensor::empty(device(), DType::f16, {kStride + 64});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    GTEST_SKIP() << error.what();
  }
  const Tensor pages = memory.as_strided({2, 1, 1, 64}, {kStride, 64, 64, 1});
  copy_into(pages, make({2, 1, 1, 1}, {1, 3}, DType::f16).broadcast_to(pages.shape()));
  for (const std::int64_t heads : kQueryCounts) {
    const Tensor q = make({1, heads, 1, 64}, {0}, DType::f16);
    EXPECT_TRUE(holds(paged_attention(q, pages, pages, table_of({1, 0}), list({2})), {2}));
  }
}

TEST_P(Attention, GivesTheSameBitsInPagesAsInOnePiece) {
  const Tensor q = random_floats(device(), {1, 4, 5, 64}, 1, DType::f16);
  const Tensor tokens = random_floats(device(), {147, 2, 64}, 2, DType::f16);
  const Tensor whole = tokens.reshape({1, 147, 2, 64}).transpose(1, 2);
  const Tensor expected = attention(q, whole, whole, {.causal = true, .kv_len = 140}, kExact);
  const Tensor pages = tokens.reshape({3, 49, 2, 64});
  EXPECT_TRUE(same_bits(
      paged_attention(q, pages, pages, table_of({0, 1, 2}), list({140}), {}, kExact), expected));
  const Tensor by_token = q.reshape({4, 5, 64}).transpose(0, 1);
  EXPECT_TRUE(same_bits(cached_attention(by_token, tokens, tokens, {135}, kExact).transpose(0, 1),
                        expected.reshape({4, 5, 64})));
}

TEST_P(Attention, DecodesALongCacheAsItsExactRowDoes) {
  // Shorter caches do not reach a GPU's matrix units.
  const Tensor cache = random_floats(device(), {1, 1, 33001, 16}, 1, DType::f16);
  for (const auto& [dtype, tolerance] : {std::pair{DType::f32, 5e-5F}, {DType::f16, 4e-3F}}) {
    const Tensor q = random_floats(device(), {1, 3, 1, 16}, 2, dtype);
    const Tensor expected = attention(q.to(cpu()), cache.to(cpu()), cache.to(cpu()), {1}, kExact);
    EXPECT_TRUE(holds(attention(q, cache, cache, {1}), values_of(expected), tolerance));
  }
}

TEST_P(Attention, TakesScoresOfAnyMagnitude) {
  for (const DType dtype : kDTypes) {
    // The second key is far ahead of the first, or far behind it.
    const Tensor cache = copy(make({2, 1}, {1, 3}, dtype).broadcast_to({1, 1, 2, 64}));
    for (const std::int64_t queries : kQueryCounts) {
      const Tensor q = make({1, 1, queries, 64}, {777}, dtype);
      for (const auto& [scale, expected] :
           {std::pair{1.1e25, 3.0F}, {-1.1e25, 1.0F}, {0.0, 2.0F}, {1e-30, 2.0F}}) {
        EXPECT_TRUE(holds(attention(q, cache, cache, {.scale = scale}), {expected})) << scale;
      }
      // Transformers hides keys with the lowest float, which still counts as a bias.
      const Tensor bias = make({2}, {std::numeric_limits<float>::lowest()});
      EXPECT_TRUE(holds(attention(q, cache, cache, {.scale = 0, .mask = bias}), {2}));
    }
  }
}

TEST_P(Attention, GivesTheLogSumExpOnlyWhenAsked) {
  const Tensor zeros = make({1, 1, 3, 64}, {0});
  const AttentionResult out{unwritten(device(), {1, 1, 3, 64}), unwritten(device(), {1, 1, 3})};
  attention_with_lse_into(out, zeros, zeros, zeros, {.causal = true, .q_offset = -1});
  EXPECT_TRUE(holds(out.y, {0}));
  EXPECT_EQ(values_of(out.lse)[0], -kInfinity);
  EXPECT_TRUE(holds(out.lse.slice(2, 1, 3), {0, std::log(2.0F)}, 1e-6F));

  std::array outputs{out.y, out.lse};
  EXPECT_REFUSED("expected 1 outputs, got 2",
                 experimental::dispatch(experimental::table().find("attention"),
                                        std::array{&zeros, &zeros, &zeros}, outputs));
}

}  // namespace
}  // namespace stoker::test
