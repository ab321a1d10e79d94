// Packing and quantising.
#include <cmath>
#include <numbers>

#include "kernels/support.hpp"
#include "ops/quant.hpp"

namespace stoker::test {
namespace {

using experimental::Random;

class Weights : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor every_id(std::int64_t count) const {
    return cast(counting(device(), {count}), {.to = DType::i32});
  }

  [[nodiscard]] Tensor identity(std::int64_t size) const {
    Floats diagonal(size + 1);
    diagonal[0] = 1;
    return floats(device(), {size, size}, diagonal);
  }
};
STOKER_ON_EACH_DEVICE(Weights);

TEST_P(Weights, OfFloatsLoseNothingWhenPacked) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor table = random_floats(device(), {37, 67}, 1, dtype);
    const PackedWeight head = pack(table.transpose(0, 1));
    EXPECT_EQ(head.shape(), (Dims{67, 37}));
    EXPECT_TRUE(holds(matmul(identity(67), head, {}, kExact), values_of(table.transpose(0, 1))));
    EXPECT_TRUE(same_bits(embedding(head.transposed(), every_id(37)), table));
    EXPECT_TRUE(same_bits(embedding(pack(table), every_id(37)), table));
  }
}

TEST_P(Weights, OfBlocksLoseNothingWhenPacked) {
  for (const Format format : ops::kFormats) {
    SCOPED_TRACE(to_string(format));
    const Tensor blocks = quantize(random_floats(device(), {37, 512}, 1), {format});
    const Tensor decoded = dequantize(blocks, {format});
    const PackedWeight packed = pack(blocks, format);
    EXPECT_EQ(packed.format(), format);
    EXPECT_TRUE(holds(embedding(packed, every_id(37)), values_of(decoded)));
    // A kernel may apply a group's scale and offset after its sums, which rounds otherwise.
    EXPECT_TRUE(holds(matmul_quant(identity(512), packed, {}, kExact).transpose(0, 1),
                      values_of(decoded), 1e-6F));
  }
}

TEST_P(Weights, ThatArePackedAreRefusedWhereTheyWouldBeMisread) {
  const Tensor x = random_floats(device(), {32, 32}, 1);
  const PackedWeight plain = pack(x);
  const PackedWeight blocks = pack(quantize(x, {Format::q8_0}), Format::q8_0);
  EXPECT_REFUSED("packed as its transpose", matmul(x, plain.transposed()));
  EXPECT_REFUSED("b is quantised", matmul(x, blocks));
  EXPECT_REFUSED("given as q4_0, but the weight was packed as q8_0",
                 matmul_quant(x, blocks, {Format::q4_0}));
  EXPECT_REFUSED("it has no transpose", blocks.transposed());
  EXPECT_REFUSED("b cannot be a packed weight", add(x, experimental::as_operand(plain)));
  EXPECT_REFUSED("cannot be copied", values_of(experimental::as_operand(plain)));
  EXPECT_REFUSED("pack: a q4_0 weight is u8", pack(x, Format::q4_0));
}

TEST_P(Weights, ThatAreNotFiniteStayVisibleWhenQuantised) {
  Floats values(256, 1);
  for (const float poison : {kNan, kInfinity}) {
    values[3] = poison;
    for (const Format format : ops::kFormats) {
      const Tensor blocks = quantize(floats(device(), {256}, values), {format});
      const float seen = format == Format::mxfp4 ? kInfinity : kNan;  // It has no NaN.
      EXPECT_TRUE(holds(dequantize(blocks, {format}).slice(0, 3, 4), {seen})) << to_string(format);
    }
  }
}

TEST_P(Weights, InNf4AreScaledByTheirOwnRows) {
  const Tensor all = copy(floats(device(), {4, 1}, {1, 2, 3, 4}).broadcast_to({4, 64}));
  const Tensor rows = all.as_strided({2, 64}, {128, 1});
  const auto [w, absmax] = quantize_nf4(rows, {64});
  EXPECT_TRUE(holds(absmax, {1, 3}));
  EXPECT_TRUE(same_bits(w, quantize_nf4(copy(rows), {64}).w));
  EXPECT_TRUE(
      same_bits(dequantize(w, {.format = Format::nf4, .absmax = absmax, .block_size = 64}), rows));
}

TEST_P(Weights, InNf4StayVisibleIfNotFinite) {
  for (const float poison : {kNan, kInfinity}) {
    const auto [w, absmax] = quantize_nf4(floats(device(), {4}, {1, poison, 0, 2}), {2});
    EXPECT_TRUE(holds(dequantize(w, {.format = Format::nf4, .absmax = absmax, .block_size = 2}),
                      {kNan, kNan, 0, 2}));
  }
}

TEST_P(Weights, InNf4NeedScalesThatFit) {
  const Tensor x = random_floats(device(), {3, 128}, 1);
  const Nf4Result nf4 = quantize_nf4(x, {64});
  const Tensor& w = nf4.w;
  const Tensor& absmax = nf4.absmax;
  EXPECT_REFUSED("use quantize_nf4", quantize(x, {Format::nf4, 64}));
  EXPECT_REFUSED("needs the option `block_size`", quantize_nf4(x, {}));
  EXPECT_REFUSED("block_size must be positive, got 0", quantize_nf4(x, {0}));
  EXPECT_REFUSED("multiple of block_size, 48, got 128", quantize_nf4(x, {48}));
  EXPECT_REFUSED("rows that are even", quantize_nf4(x.slice(1, 0, 3), {3}));
  EXPECT_REFUSED("only nf4 takes", quantize(x, {Format::q4_0, 64}));
  EXPECT_REFUSED("needs the input `absmax`",
                 dequantize(w, {.format = Format::nf4, .block_size = 64}));
  EXPECT_REFUSED("absmax must have the shape [3, 4]", matmul_nf4(x, w, absmax, {32}));
  EXPECT_REFUSED("absmax must have one of the dtypes f32",
                 matmul_nf4(x, w, cast(absmax, {DType::f16}), {64}));
  EXPECT_REFUSED("x must be [..., 128]", matmul_nf4(x.slice(1, 0, 64), w, absmax, {64}));
  EXPECT_REFUSED("use matmul_nf4", matmul_quant(x, pack(w, Format::nf4)));
  EXPECT_REFUSED("packed as q4_0",
                 matmul_nf4(x, pack(quantize(x, {Format::q4_0}), Format::q4_0), absmax, {64}));
}

/// `Random::normal` has no tails to speak of.
double gaussian(Random& random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
  return radius * std::cos(2 * std::numbers::pi * random.uniform());
}

/// The RMS error of GGML's own quantiser on the two sets of values below.
struct GgmlError {
  Format format;
  double normal;
  double heavy_tailed;
};
constexpr GgmlError kGgmlErrors[]{
    {Format::q4_0, 1.71841e-3, 7.20193e-3},   {Format::q4_1, 1.56561e-3, 6.19093e-3},
    {Format::q5_0, 8.53817e-4, 3.99333e-3},   {Format::q5_1, 7.55340e-4, 3.00024e-3},
    {Format::q8_0, 1.06964e-4, 5.41489e-4},   {Format::q8_1, 1.06964e-4, 5.41489e-4},
    {Format::q2_k, 5.92223e-3, 2.03559e-2},   {Format::q3_k, 3.01781e-3, 9.73267e-3},
    {Format::q4_k, 1.42429e-3, 5.48338e-3},   {Format::q5_k, 7.23684e-4, 2.87848e-3},
    {Format::q6_k, 3.56630e-4, 1.59507e-3},   {Format::q8_k, 1.38674e-4, 1.13147e-3},
    {Format::iq4_nl, 1.52421e-3, 5.79129e-3}, {Format::iq4_xs, 1.53503e-3, 5.86715e-3},
    {Format::mxfp4, 2.28052e-3, 8.32463e-3},
};
static_assert(std::size(kGgmlErrors) == ops::kFormats.size());

TEST_P(Weights, AreQuantisedWithinTwoPercentOfGgmlsError) {
  for (const bool heavy_tailed : {false, true}) {
    Random random(1);
    Floats values(65536);
    for (float& value : values) {
      const double normal = 0.02 * gaussian(random);
      value = static_cast<float>(heavy_tailed ? normal * std::exp(gaussian(random)) : normal);
    }
    const Tensor x = Tensor::from_host(device(), {256, 256}, values);
    for (const GgmlError& ggml : kGgmlErrors) {
      const Format format = ggml.format;
      double squares = 0;
      for (const double error : values_of(sub(dequantize(quantize(x, {format}), {format}), x))) {
        squares += error * error;
      }
      const double ratio =
          std::sqrt(squares / 65536) / (heavy_tailed ? ggml.heavy_tailed : ggml.normal);
      EXPECT_LE(ratio, 1.02) << to_string(format);
      EXPECT_GE(ratio, 0.7) << "these cannot be the values that GGML was measured on";
    }
  }
}

TEST_P(Weights, OfEightBitsCacheTheSumsOfTheirCodes) {
  const Tensor x = floats(device(), {256}, {-127, 2, 3, 4});
  const auto bytes_of = [&](Format format, std::int64_t first, std::int64_t last) {
    return quantize(x, {format}).slice(0, first, last).to_vector<std::uint8_t>();
  };
  using Bytes = std::vector<std::uint8_t>;
  EXPECT_EQ(bytes_of(Format::q8_1, 0, 4), (Bytes{0x00, 0x3c, 0x60, 0xe3}));  // 1 and -944 in f16
  EXPECT_EQ(bytes_of(Format::q8_k, 288, 292), (Bytes{0x28, 0xfe, 0x28, 0xfe}));  // -472, twice
}

}  // namespace
}  // namespace stoker::test
