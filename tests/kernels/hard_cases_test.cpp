// Inputs on which tensor libraries are known to go wrong.
#include <cmath>

#include "kernels/support.hpp"
#include "support/full.hpp"

namespace stoker::test {
namespace {

constexpr DType kHalves[]{DType::f16, DType::bf16};
constexpr DType kUsualFloats[]{DType::f32, DType::f16, DType::bf16};

class HardCases : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor make(const Dims& shape, const Floats& values,
                            DType dtype = DType::f32) const {
    return floats(device(), shape, values, dtype);
  }

  [[nodiscard]] Tensor output(const Dims& shape, DType dtype = DType::f32) const {
    return unwritten(device(), shape, dtype);
  }
};
STOKER_ON_EACH_DEVICE(HardCases);

TEST_P(HardCases, DoublesRoundTheirTiesToEven) {
  const std::vector<double> ties{0.5, 1.5, 2.5, -3.5, 0x1p51 + 0.5, 0x1p51 + 1.5, 0x1p52 + 1};
  EXPECT_THAT(round(Tensor::from_host(device(), {7}, ties)).to_vector<double>(),
              testing::ElementsAre(0, 2, 2, -4, 0x1p51, 0x1p51 + 2, 0x1p52 + 1));
}

/// Three f16 rows that lie 2^31 elements apart, in a buffer that is otherwise never touched.
class FarRows : public HardCases {
 protected:
  static constexpr std::int64_t kApart = std::int64_t{1} << 31;
  static constexpr std::int64_t kWidth = 4096;

  void SetUp() override {
    HardCases::SetUp();
    if (IsSkipped()) return;
    constexpr std::int64_t kElements = 2 * kApart + 2 * kWidth;
    if (device().info().memory_bytes < 3 * kElements) GTEST_SKIP() << "it takes 8 GiB";
    try {
      x = Tensor::empty(device(), DType::f16, {kElements}).as_strided({3, kWidth}, {kApart, 1});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
      GTEST_SKIP() << error.what();
    }
    y = x.as_strided(x.shape(), x.strides(), kWidth);
    compact = random_floats(device(), x.shape(), 1, DType::f16);
    copy_into(x, compact);
    copy_into(y, output(y.shape(), DType::f16));
  }

  Tensor x;
  Tensor y;
  Tensor compact;
};
STOKER_ON_EACH_DEVICE(FarRows);

TEST_P(FarRows, AreNormalised) {
  copy_into(x, make(x.shape(), {1, 3}, DType::f16));
  layer_norm_into(y, x);
  EXPECT_TRUE(holds(y, {-1, 1}));
}

TEST_P(FarRows, GiveWhatTheirCompactCopyGives) {
  const Tensor ids = indices(device(), {2, 0, 1});
  const Tensor square = compact.slice(1, 0, 3);
  const Tensor table = random_floats(device(), x.shape(), 2);
  const std::function<void(const Tensor&, const Tensor&)> calls[]{
      [](const Tensor& out, const Tensor& in) { swiglu_into(out, in, in); },
      [](const Tensor& out, const Tensor& in) { rms_norm_into(out, in, {}, {}, kExact); },
      [](const Tensor& out, const Tensor& in) { softmax_into(out, in, {0}, kExact); },
      [](const Tensor& out, const Tensor& in) { cumsum_into(out, in, {0}, kExact); },
      [](const Tensor& out, const Tensor& in) { softmax_backward_into(out, in, in, {}, kExact); },
      [](const Tensor& out, const Tensor& in) { layer_norm_backward_into({out}, in, in); },
      [&](const Tensor& out, const Tensor& in) {
        cross_entropy_with_grad_into({output({}, DType::f16), out}, in, ids);
      },
      [&](const Tensor& out, const Tensor& in) { rope_into(out, in, table, table); },
      [&](const Tensor& out, const Tensor& in) { embedding_into(out, in, ids); },
      [&](const Tensor& out, const Tensor& in) { matmul_into(out, square, in, {}, kExact); },
      [&](const Tensor& out, const Tensor& in) {
        for (std::int64_t row = 0; row < 3; ++row) {
          cache_write_at(out, in.slice(0, row, row + 1), ids.slice(0, row, row + 1), {.dim = 0});
        }
      },
      [](const Tensor& out, const Tensor& in) {
        const Tensor heads = in.reshape({3, 1, 64, 64});
        attention_into(out.reshape(heads.shape()), heads, heads, heads, {}, kExact);
      }};
  for (const auto& call : calls) {
    const Tensor expected = output(y.shape(), DType::f16);
    call(expected, compact);
    copy_into(y, output(y.shape(), DType::f16));
    call(y, x);
    EXPECT_TRUE(same_bits(y, expected)) << "call " << &call - calls;
  }
  EXPECT_TRUE(same_bits(sum(x, {{0, 1}}, kExact), sum(compact, {{0, 1}}, kExact)));
  EXPECT_TRUE(same_bits(argmax(x, {.dim = -1}), argmax(compact, {.dim = -1})));
  EXPECT_TRUE(same_bits(topk(x, {.k = 2, .dim = 0}).values, topk(compact, {2, 0}).values));
  EXPECT_TRUE(same_bits(quantize(x, {Format::q8_0}), quantize(compact, {Format::q8_0})));
}

TEST_P(HardCases, ADenseTensorOfMoreThan2To32Elements) {
  const Dims shape{1048577, 4096};
  if (!tests_are_full() || device().info().software ||
      device().info().memory_bytes < std::int64_t{16} << 30) {
    GTEST_SKIP() << "it fills 8 GiB, and is for `./dev test --full` on a real device";
  }
  const Tensor x = copy(make({4096}, {1, 3}, DType::f16).broadcast_to(shape));
  layer_norm_into(x, x);
  EXPECT_TRUE(holds(x.slice(0, shape[0] - 1, shape[0]), {-1, 1}));
  EXPECT_TRUE(holds(amax(x, {.dims = {0}}), {-1, 1}));
  EXPECT_TRUE(holds(amin(x, {.dims = {0}}), {-1, 1}));
}

TEST_P(HardCases, AttentionOverMoreSequencesThanAGridAxisHolds) {
  if (device().info().software && !tests_are_full()) GTEST_SKIP() << "it takes long in software";
  const Tensor v = copy(
      random_floats(device(), {65536, 1, 1, 1}, 1, DType::f16).broadcast_to({65536, 1, 1, 64}));
  const Tensor y = output(v.shape(), DType::f16);
  attention_into(y, v, v, v);
  EXPECT_TRUE(same_bits(y, v));
}

TEST_P(HardCases, MoreElementsThanAGridAxisCovers) {
  constexpr std::int64_t kCount = 33554433;
  const Tensor y = output({kCount}, DType::f16);
  copy_into(y, make({}, {7}, DType::f16).broadcast_to({kCount}));
  // NaN ranks first, so the extremes of y and -y speak for every element.
  for (const float extreme : {7.0F, -7.0F}) {
    // Ranking so many takes a software device some seconds.
    const Tensor ranked = device().info().software ? y.to(cpu()) : y;
    EXPECT_TRUE(holds(topk(ranked, {.k = 1}).values, {extreme}));
    neg_into(y, y);
  }
}

TEST_P(HardCases, ATableLargerThanAStorageBufferMayBe) {
  const Tensor table = Tensor::empty(device(), DType::f16, {65537 * 1024}).reshape({65537, 1024});
  const Tensor rows = random_floats(device(), {2, 1024}, 1, DType::f16);
  copy_into(table.as_strided({2, 1024}, {65536 * 1024, 1}), rows);
  EXPECT_TRUE(same_bits(embedding(table, indices(device(), {0, 65536})), rows));
}

TEST_P(HardCases, AProductWiderThanASubgroup) {
  for (const DType dtype : kUsualFloats) {
    const Tensor y = output({32, 32}, dtype);
    matmul_into(y, make({32, 32}, {1}, dtype), make({32, 32}, {1}, dtype));
    EXPECT_TRUE(holds(y, {32}));
  }
}

TEST_P(HardCases, QuantisingEveryOtherRow) {
  const Tensor rows = random_floats(device(), {4, 256}, 1).as_strided({2, 256}, {512, 1});
  for (const Format format : kFormats) {
    EXPECT_TRUE(same_bits(quantize(rows, {format}), quantize(copy(rows), {format})));
  }
}

TEST_P(HardCases, NormsOfWidthsThatAreNoPowerOfTwo) {
  for (const std::int64_t width : {3584, 1, 7, 577, 5121}) {
    const Tensor ones = make({1, width}, {1}, DType::f16);
    const AddRmsNormResult out{output({1, width}, DType::f16), output({1, width}, DType::f16)};
    add_rms_norm_into(out, ones, ones, ones.reshape({width}));
    EXPECT_TRUE(holds(out.sum, {2})) << width;
    EXPECT_TRUE(holds(out.y, {1})) << width;
  }
}

TEST_P(HardCases, EmptyInputsWhoseOutputsAreNot) {
  const Tensor y = output({3, 2, 3});
  matmul_into(y, make({3, 2, 0}, {}), make({3, 0, 3}, {}));
  EXPECT_TRUE(holds(y, {0}));
  EXPECT_TRUE(
      holds(matmul_bias(make({2, 0}, {}), pack(make({0, 2}, {})), make({2}, {1, 2})), {1, 2}));
  const Tensor no_keys = make({1, 1, 0, 8}, {});
  EXPECT_TRUE(holds(attention(make({1, 1, 2, 8}, {1}), no_keys, no_keys), {0}));
  EXPECT_EQ(matmul(make({0, 4}, {}), make({4, 3}, {1})).shape(), (Dims{0, 3}));
  EXPECT_EQ(matmul(make({0, 2, 4}, {}), make({3, 4, 3}, {1})).shape(), (Dims{0, 2, 3}));
}

TEST_P(HardCases, AQueryThatSeesNoKeyGivesZero) {
  for (const DType dtype : kUsualFloats) {
    const Tensor zeros = make({1, 1, 2, 64}, {0}, dtype);
    const Tensor v = copy(make({2, 1}, {1, 3}, dtype).broadcast_to({1, 1, 2, 64}));
    for (const Tensor& mask :
         {make({2, 1}, {1, 0}, DType::boolean), make({2, 1}, {0, -kInfinity})}) {
      const Tensor y = output({1, 1, 2, 64}, dtype);
      attention_into(y, zeros, zeros, v, {.mask = mask});
      EXPECT_TRUE(holds(y.transpose(2, 3), {2, 0}));
    }
  }
}

TEST_P(HardCases, CacheSlotsPastTheLengthMayHoldNan) {
  for (const DType dtype : kUsualFloats) {
    const Tensor cache = output({1, 1, 16, 64}, dtype);
    copy_into(cache.slice(2, 0, 3), make({3, 1}, {1, 2, 3}, dtype).broadcast_to({1, 1, 3, 64}));
    const Tensor q = make({1, 1, 1, 64}, {0}, dtype);
    EXPECT_TRUE(holds(attention(q, cache, cache, {.kv_len = indices(device(), {3})}), {2}, 1e-6F));
  }
}

TEST_P(HardCases, ReluKeepsNan) {
  for (const DType dtype : kUsualFloats) {
    for (const std::int64_t count : {3, 3 * 43}) {
      const Tensor x = make({count}, {kNan, -1, 2}, dtype);
      EXPECT_TRUE(holds(relu(x), {kNan, 0, 2}));
      EXPECT_TRUE(holds(fuse([](const auto& a) { return relu(a) + 1; })(x), {kNan, 1, 3}));
    }
  }
}

TEST_P(HardCases, HalvesAreSummedInF32) {
  const Tensor row = make({1, 4096}, {64}, DType::f16);
  EXPECT_TRUE(holds(matmul(row, row.transpose(0, 1), {DType::f32}), {16777216}));
  for (const DType dtype : kHalves) {
    const Tensor ones = make({1, 4096}, {1}, dtype);
    EXPECT_TRUE(holds(matmul(ones, ones.transpose(0, 1)), {4096}));
    EXPECT_TRUE(holds(rms_norm(ones), {1}));
    EXPECT_TRUE(holds(softmax(ones), {1.0F / 4096}));
    EXPECT_TRUE(holds(rms_norm(make({4096}, {60000}, dtype)), {1}));
  }
}

TEST_P(HardCases, RopeAtAPositionThatBf16CannotHold) {
  constexpr std::int64_t kPosition = 15962;
  const Tensor cos = output({kPosition + 1, 2});
  const Tensor sin = output({kPosition + 1, 2});
  const auto last = [](const Tensor& table) { return table.slice(0, kPosition, kPosition + 1); };
  copy_into(last(cos), make({1, 2}, {std::cos(float{kPosition})}));
  copy_into(last(sin), make({1, 2}, {std::sin(float{kPosition})}));
  const Tensor y = rope(make({1, 2}, {1, 0}, DType::bf16), cos, sin,
                        {.positions = indices(device(), {kPosition})});
  EXPECT_TRUE(holds(y, {-0.908F, 0.419F}, 0x1p-9F));
}

TEST_P(HardCases, FormulasThatOverflowOrCancelAsTextbooksWriteThem) {
  for (const DType dtype : kUsualFloats) {
    EXPECT_TRUE(holds(gelu_tanh(make({3}, {20.625, -20.625, 100}, dtype)), {20.625, 0, 100}));
    EXPECT_TRUE(holds(silu(make({2}, {-1000, 1000}, dtype)), {0, 1000}));
    EXPECT_TRUE(holds(softmax(make({2}, {30000, 30000}, dtype)), {0.5}));
  }
  EXPECT_TRUE(holds(layer_norm(make({4}, {40000, 40001, 40002, 40003})),
                    {-1.3416F, -0.4472F, 0.4472F, 1.3416F}, 1e-4F));
}

}  // namespace
}  // namespace stoker::test
