// Calls large enough to be cut into several blocks, tiles and tasks, which the operators' samples
// are too small for. Small whole numbers make the products exact.
#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <vector>

#include "core/layout.hpp"
#include "cpu/targets.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::cpu {
namespace {

using testing::FloatNear;
using testing::Pointwise;

constexpr Contract kStrict{.precision = Precision::strict};
constexpr Contract kInvariant{.batch_invariant = true};

class Blocking : public OnEachTarget {
 protected:
  /// From -limit to limit, times `unit`.
  Tensor whole_numbers(const Dims& shape, int limit, float unit = 1) {
    std::vector<float> values(element_count(shape));
    for (float& value : values) {
      value = unit * static_cast<float>(static_cast<int>(random_() % (2 * limit + 1)) - limit);
    }
    return Tensor::from_host(device(), shape, values);
  }

  static std::vector<float> floats(const Tensor& x) {
    return cast(x, {.to = DType::f32}).to_vector<float>();
  }

 private:
  std::mt19937 random_;
};
STOKER_ON_EACH_TARGET(Blocking);

std::vector<float> plain_product(const Tensor& a, const Tensor& b, std::int64_t row) {
  const std::vector<float> left = a.slice(0, row, row + 1).to_vector<float>();
  const std::vector<float> right = b.to_vector<float>();
  std::vector<float> product(b.shape()[1]);
  for (std::size_t i = 0; i < right.size(); ++i) {
    product[i % product.size()] += left[i / product.size()] * right[i];
  }
  return product;
}

TEST_P(Blocking, FloatMatmul) {
  const Tensor a = whole_numbers({301, 531}, 7);
  const Tensor b = whole_numbers({531, 333}, 7);
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const Tensor left = cast(a, {.to = dtype});
    const Tensor right = cast(b, {.to = dtype});
    const MatmulOptions to_f32{.out_dtype = DType::f32};
    const Tensor all = matmul(left, right, to_f32);
    EXPECT_EQ(floats(matmul(left, pack(right), to_f32)), floats(all));
    for (const std::int64_t row : {0, 157, 300}) {
      const std::vector<float> expected = plain_product(a, b, row);
      EXPECT_EQ(floats(all.slice(0, row, row + 1)), expected);
      EXPECT_EQ(floats(matmul(left.slice(0, row, row + 1), right, to_f32)), expected);
      EXPECT_EQ(floats(matmul(left.slice(0, row, row + 1), pack(right), to_f32)), expected);
    }
  }
}

TEST_P(Blocking, FewRowsTimesAPlainWeight) {
  for (const Dims& shape : {Dims{531, 1008}, Dims{528, 333}, Dims{48, 32}}) {
    const Tensor a = whole_numbers({4, shape[0]}, 7);
    const Tensor bias = whole_numbers({shape[1]}, 7);
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
      const Tensor b = cast(whole_numbers(shape, 7), {.to = dtype});
      for (const Tensor& laid_out : {b, copy(b.transpose(0, 1)).transpose(0, 1)}) {
        for (const std::int64_t rows : {1, 3, 4}) {
          const Tensor few = a.slice(0, 0, rows);
          EXPECT_EQ(floats(matmul_bias(few, laid_out, bias)),
                    floats(matmul_bias(few, pack(b), bias)));
        }
      }
    }
  }
}

TEST_P(Blocking, QuantMatmul) {
  // With 127 in every block, rounding the activations to 8 bits changes nothing.
  const Tensor x = whole_numbers({523, 512}, 127);
  const Tensor firsts = x.reshape({-1, 32}).slice(1, 0, 1);
  copy_into(firsts, Tensor::from_host<float>(device(), {1}, {127}).broadcast_to(firsts.shape()));

  for (const Format format :
       {Format::q4_0, Format::q5_1, Format::q8_0, Format::q3_k, Format::q4_k, Format::q6_k}) {
    const Tensor w = quantize(whole_numbers({147, 512}, 100, 0.01F), {format});
    const Tensor expected = matmul(x, dequantize(w, {format}).transpose(0, 1));
    const PackedWeight packed = pack(w, format);
    EXPECT_EQ(floats(matmul_quant(x, packed, {}, kStrict)), floats(expected));

    const Tensor rounded = matmul_quant(x, packed);
    EXPECT_THAT(floats(rounded), Pointwise(FloatNear(0.02F), floats(expected)));
    EXPECT_EQ(floats(matmul_quant(x, w, {format})), floats(rounded));
    EXPECT_EQ(floats(matmul_quant(x.slice(0, 521, 523), packed)),
              floats(rounded.slice(0, 521, 523)));
  }
}

/// On AMX, many rows go through tiles and a few through vectors.
TEST_P(Blocking, QuantMatmulGivesARowTheSameBitsInAnyBatch) {
  const Tensor values = whole_numbers({330, 1280}, 1000, 0.001F);
  const Tensor x = whole_numbers({70, 1280}, 1000, 0.003F);
  for (int index = 0; index < static_cast<int>(Format::nf4); ++index) {
    const auto format = static_cast<Format>(index);
    const PackedWeight w = pack(quantize(values, {format}), format);
    const Tensor all = matmul_quant(x, w, {}, kInvariant);
    for (const std::int64_t first : {69, 58, 57, 37}) {
      EXPECT_EQ(floats(matmul_quant(x.slice(0, first, 70), w, {}, kInvariant)),
                floats(all.slice(0, first, 70)))
          << to_string(format) << " from row " << first;
    }
  }
}

TEST_P(Blocking, Bf16MatmulGivesARowTheSameBitsInAnyBatch) {
  const Tensor a = cast(whole_numbers({70, 1301}, 1000, 0.003F), {.to = DType::bf16});
  const Tensor b = cast(whole_numbers({1301, 330}, 1000, 0.001F), {.to = DType::bf16});
  const PackedWeight packed = pack(b);
  const MatmulOptions to_f32{.out_dtype = DType::f32};
  const Tensor all = matmul(a, packed, to_f32, kInvariant);
  for (const std::int64_t first : {69, 66, 54, 53, 37}) {
    EXPECT_EQ(floats(matmul(a.slice(0, first, 70), packed, to_f32, kInvariant)),
              floats(all.slice(0, first, 70)))
        << "from row " << first;
  }
}

/// Runs a call of two inputs with its row's own rule, and then with each of its tilings.
void expect_the_same_with_every_tiling(const char* name, const Tensor& a, const Tensor& b,
                                       const Contract& contract = {}) {
  const experimental::Operator& op = experimental::table().find(name);
  const auto bytes_with = [&](experimental::DispatchOptions& how) {
    Tensor y;
    how.only = &dispatch(op, std::array{&a, &b}, {&y, 1}, how);
    std::vector<std::byte> bytes(byte_count(y));
    y.read(bytes);
    return bytes;
  };
  experimental::DispatchOptions how{.contract = contract};
  const std::vector<std::byte> expected = bytes_with(how);
  ASSERT_FALSE(how.only->tilings.empty());
  for (const experimental::Tiling& tiling : how.only->tilings) {
    how.tiling = tiling;
    EXPECT_TRUE(bytes_with(how) == expected) << name << " " << to_string(tiling);
  }
}

TEST_P(Blocking, EveryTilingGivesTheSameBits) {
  const Tensor a = whole_numbers({270, 1536}, 100, 0.01F);
  const Tensor b = whole_numbers({275, 1536}, 100, 0.01F);
  const Tensor image = whole_numbers({1, 150, 17, 17}, 100, 0.01F);
  const Tensor filters = whole_numbers({20, 150, 3, 3}, 100, 0.01F);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const auto typed = [dtype](const Tensor& x) { return cast(x, {.to = dtype}); };
    expect_the_same_with_every_tiling("matmul", typed(a), typed(b).transpose(0, 1));
    expect_the_same_with_every_tiling("conv2d", typed(image), typed(filters));
  }
  const PackedWeight packed = pack(quantize(b, {Format::q4_k}), Format::q4_k);
  for (const Contract& contract : {Contract{}, kStrict}) {
    expect_the_same_with_every_tiling("matmul_quant", a, experimental::as_operand(packed),
                                      contract);
  }
}

TEST_P(Blocking, AttentionHasTheSameBitsInPrefillAndDecode) {
  const Tensor q = whole_numbers({2, 6, 600, 32}, 100, 0.02F);
  const Tensor k = cast(whole_numbers({2, 2, 600, 32}, 100, 0.02F), {.to = DType::f16});
  const Tensor v = cast(whole_numbers({2, 2, 600, 48}, 100, 0.02F), {.to = DType::f16});
  for (const std::int64_t window : {40, 300, 600}) {
    const Tensor all = attention(q, k, v, {.causal = true, .window_left = window});
    for (const std::int64_t row : {0, 95, 96, 333, 599}) {
      const AttentionOptions options{.causal = true, .window_left = window, .kv_len = row + 1};
      const Tensor one = q.slice(2, row, row + 1);
      const std::vector<float> expected = floats(all.slice(2, row, row + 1));
      EXPECT_EQ(floats(attention(one, k, v, options, kInvariant)), expected);
      EXPECT_THAT(floats(attention(one, k, v, options)), Pointwise(FloatNear(1e-5F), expected));
    }
  }
}

TEST_P(Blocking, ValuesThatAreNotFiniteReachOnlyTheQueriesThatSeeThem) {
  const Tensor qk = whole_numbers({1, 1, 200, 16}, 100, 0.01F);
  const Tensor v = whole_numbers({1, 1, 200, 16}, 100, 0.01F);
  const AttentionOptions options{.causal = true, .window_left = 9};
  std::vector<float> expected = floats(attention(qk, qk, v, options));

  static_cast<float*>(v.data())[90 * 16 + 3] = INFINITY;
  for (int row = 90; row < 100; ++row) expected[row * 16 + 3] = INFINITY;
  EXPECT_EQ(floats(attention(qk, qk, v, options)), expected);
}

}  // namespace
}  // namespace stoker::cpu
