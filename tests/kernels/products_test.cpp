// The errors and hard cases of matrix products and convolutions.
#include <array>

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

class Products : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor make(const Dims& shape, const Floats& values,
                            DType dtype = DType::f32) const {
    return floats(device(), shape, values, dtype);
  }
};
STOKER_ON_EACH_DEVICE(Products);

TEST_P(Products, SumsOfBytesWrapBeforeTheySaturate) {
  constexpr std::int64_t kDepth = 33040;  // 255 * 255 times this is just past 2^31.
  const Tensor bytes =
      Tensor::from_host(device(), {1, kDepth}, std::vector<std::uint8_t>(kDepth, 255));
  EXPECT_EQ(matmul(bytes, bytes.transpose(0, 1)).to_vector<std::int32_t>().at(0),
            255 * 255 * kDepth - (std::int64_t{1} << 32));
  const MatmulOptions clamped{.out_dtype = DType::u8, .saturate = true};
  EXPECT_EQ(matmul(bytes, bytes.transpose(0, 1), clamped).to_vector<std::uint8_t>().at(0), 0);
}

TEST_P(Products, APlanFollowsTheCountOfRows) {
  const Tensor a = make({3, 8}, {1});
  const Tensor b = make({8, 1}, {2});
  const Tensor rows = indices(device(), {0});
  const Tensor out = unwritten(device(), {3, 1});
  const Plan plan = capture(device(), [&] { matmul_rows_into(out, a, b, rows); });
  for (const std::int64_t count : {3, 1, 0}) {
    copy_into(rows, indices(device(), {count}));
    plan.run();
    Floats expected(3, 0);
    std::fill_n(expected.begin(), count, 16);
    EXPECT_TRUE(holds(out, expected));
  }
}

TEST_P(Products, ACountOfRowsOutOfRangeIsAnError) {
  const Tensor a = make({3, 8}, {1});
  for (const std::int64_t count : {std::int64_t{-1}, std::int64_t{4}, std::int64_t{1} << 32}) {
    EXPECT_FAILS(out_of_range, "rows",
                 values_of(matmul_rows(a, a.transpose(0, 1), indices(device(), {count}))));
  }
}

TEST_P(Products, EveryBatchAxisMayGroup) {
  const Tensor b = counting(device(), {2, 2, 2, 2, 2, 1, 1});
  const Floats all = values_of(matmul(make({4, 4, 4, 4, 4, 2, 1}, {1}), b));
  for (std::size_t i = 0; i < all.size(); ++i) {
    std::size_t slice = 0;
    for (unsigned axis = 0; axis < 5; ++axis) slice |= (i >> (2 + 2 * axis) & 1U) << axis;
    ASSERT_EQ(all[i], static_cast<float>(slice)) << i;
  }
}

TEST_P(Products, ConvolutionsSumHalvesInF32) {
  for (const DType half : {DType::f16, DType::bf16}) {
    const Tensor ones = make({1, 1024, 2, 2}, {1}, half);
    EXPECT_TRUE(holds(conv2d(ones, ones), {4096}));
    EXPECT_TRUE(holds(
        conv_transpose2d(ones.reshape({1, 4096, 1, 1}), ones.reshape({4096, 1, 1, 1})), {4096}));
  }
}

TEST_P(Products, AnEmptyImageIsAllPadding) {
  const Tensor out = unwritten(device(), {1, 2, 2, 3});
  conv2d_into(out, make({1, 1, 0, 1}, {1}), make({2, 1, 1, 1}, {1}), make({2}, {5}),
              {.padding = 1});
  EXPECT_TRUE(holds(out, {5}));
}

TEST_P(Products, ConvolutionsTakeMoreThan65535Channels) {
  constexpr std::int64_t kChannels = 65537;
  if (device().info().software) GTEST_SKIP() << "it takes too long in software";
  const Tensor x = counting(device(), {1, kChannels, 1, 1});
  EXPECT_TRUE(same_bits(conv2d(x, make({kChannels, 1, 1, 1}, {1}), {}, {.groups = kChannels}), x));
}

TEST_P(Products, OperandsMayLieFarApart) {
  constexpr std::int64_t kApart = std::int64_t{1} << 31;
  if (device().info().memory_bytes < 3 * kApart) GTEST_SKIP() << "it takes 4 GiB";
  Tensor all;
  try {
    all = Tensor::empty(device(), DType::f16, {kApart + 128});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    GTEST_SKIP() << error.what();
  }
  const Tensor x = all.as_strided({2, 1, 8, 8}, {kApart, 64, 8, 1});
  const Tensor y = x.as_strided(x.shape(), x.strides(), 64);
  const Tensor compact = random_floats(device(), x.shape(), 1, DType::f16);
  const Tensor w = random_floats(device(), {1, 1, 3, 3}, 2, DType::f16);
  copy_into(x, compact);
  conv2d_into(y, x, w, {}, {.padding = 1}, kExact);
  EXPECT_TRUE(same_bits(y, conv2d(compact, w, {}, {.padding = 1}, kExact)));
  EXPECT_TRUE(same_bits(conv2d(x, w, {}, {}, kExact), conv2d(compact, w, {}, {}, kExact)));
  EXPECT_TRUE(same_bits(matmul(x, x, {}, kExact), matmul(compact, compact, {}, kExact)));
}

// Small whole numbers, so that every order of additions gives the same sums.
TEST_P(Products, LargeTilesMeetRaggedEdgesAndSplitDepths) {
  const Floats left{1, -2, 0, 2, -1, 1, 0};
  const Floats right{2, 0, -1, 1, -2, 1, 1, 0, -1, 2, -2};
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const auto& [m, k, n] : {std::array{130, 64, 5510}, {70, 2112, 72}}) {
      const auto product = [&](const Device& on) {
        const Tensor w = floats(on, {n, k}, right, dtype).transpose(0, 1);
        return matmul(floats(on, {m, k}, left, dtype), w, {DType::f32});
      };
      EXPECT_TRUE(holds(product(device()), values_of(product(cpu())))) << m;
    }
  }
  const Tensor x = make({130, 2048}, {127, 0, -127, 0, 0});
  const Tensor w = quantize(make({136, 2048}, {127, -3, 0, 1, -127, 2, 5}), {Format::q8_0});
  const Tensor exact = matmul_quant(x.to(cpu()), w.to(cpu()), {Format::q8_0}, kExact);
  EXPECT_TRUE(holds(matmul_quant(x, pack(w, Format::q8_0)), values_of(exact)));
}

Tensor blank(const Dims& shape, DType dtype = DType::f32) {
  return Tensor::empty(cpu(), dtype, shape);
}

TEST(ProductErrors, NameWhatIsWrongWithAMatmul) {
  const Tensor x = blank({4, 4});
  const Tensor bytes = blank({4, 4}, DType::i8);
  EXPECT_REFUSED("saturate is for i8 or u8", matmul(x, x, {.saturate = true}));
  EXPECT_REFUSED("and the result i32", matmul(bytes, bytes, {.saturate = true}));
  EXPECT_REFUSED("got the dtypes (i8, u8)", matmul(bytes, blank({4, 4}, DType::u8)));
  EXPECT_REFUSED("an epilogue is for floats",
                 matmul(bytes, bytes, {.epilogue = Formula::parse("x0")}));
  EXPECT_REFUSED("but uses x1", matmul(x, x, {.epilogue = Formula::parse("add(x0, x1)")}));
  EXPECT_REFUSED("rows must have the shape [1]", matmul_rows(x, x, indices(cpu(), {1, 2})));
  EXPECT_REFUSED("rows must have one of the dtypes", matmul_rows(x, x, blank({1})));
}

TEST(ProductErrors, NameWhatIsWrongWithAConvolution) {
  const Tensor x = blank({1, 4, 5, 5});
  const Tensor w = blank({4, 4, 3, 3});
  EXPECT_REFUSED("expected x [B, Ci, H, W]", conv2d(blank({4, 5, 5}), w));
  EXPECT_REFUSED("groups must be positive and divide", conv2d(x, w, {}, {.groups = 3}));
  EXPECT_REFUSED("groups must be positive and divide", conv2d(x, w, {}, {.groups = 0}));
  EXPECT_REFUSED("w cannot be [4, 4, 3, 3]", conv2d(x, w, {}, {.groups = 2}));
  EXPECT_REFUSED("w cannot be [2, 4, 3, 3]", conv_transpose2d(x, blank({2, 4, 3, 3})));
  EXPECT_REFUSED("bias must have the shape [4]", conv2d(x, w, blank({3})));
  EXPECT_REFUSED("bias must have one of the dtypes", conv2d(x, w, blank({4}, DType::f16)));
  EXPECT_REFUSED("stride must be positive, got 0 for the width",
                 conv2d(x, w, {}, {.stride = {1, 0}}));
  EXPECT_REFUSED("dilation must be positive", conv2d(x, w, {}, {.dilation = 0}));
  EXPECT_REFUSED("padding must not be negative", conv2d(x, w, {}, {.padding = -1}));
  EXPECT_REFUSED("the kernel's width must be positive", conv2d(x, blank({4, 4, 3, 0})));
  EXPECT_REFUSED("the kernel spans a height of 7", conv2d(x, w, {}, {.dilation = 3}));
  EXPECT_REFUSED("overflows", conv2d(x, w, {}, {.dilation = std::int64_t{1} << 62}));
  EXPECT_REFUSED("output_padding must be", conv_transpose2d(x, w, {}, {.output_padding = 1}));
  EXPECT_REFUSED("the result's height must be positive",
                 conv_transpose2d(x, w, {}, {.padding = 4}));
}

}  // namespace
}  // namespace stoker::test
