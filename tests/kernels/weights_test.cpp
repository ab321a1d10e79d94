// Packing and quantising.
#include <cmath>
#include <numbers>

#include "kernels/support.hpp"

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
  for (const Format format : kFormats) {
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
    for (const Format format : kFormats) {
      const Tensor blocks = quantize(floats(device(), {256}, values), {format});
      EXPECT_TRUE(holds(dequantize(blocks, {format}).slice(0, 3, 4), {kNan})) << to_string(format);
    }
  }
}

/// `Random::normal` has no tails to speak of.
double gaussian(Random& random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
  return radius * std::cos(2 * std::numbers::pi * random.uniform());
}

TEST_P(Weights, AreQuantisedWithinTwoPercentOfGgmlsError) {
  struct Data {
    bool heavy_tailed;
    /// The RMS error of `ggml_quantize_chunk` on these values, for each of `kFormats`.
    double ggml[4];
  };
  for (const Data& data : {Data{false, {1.71841e-3, 1.06964e-4, 1.42429e-3, 3.56630e-4}},
                           Data{true, {7.20193e-3, 5.41489e-4, 5.48338e-3, 1.59507e-3}}}) {
    Random random(1);
    Floats values(65536);
    for (float& value : values) {
      const double normal = 0.02 * gaussian(random);
      value = static_cast<float>(data.heavy_tailed ? normal * std::exp(gaussian(random)) : normal);
    }
    const Tensor x = Tensor::from_host(device(), {256, 256}, values);
    for (std::size_t i = 0; i < std::size(kFormats); ++i) {
      const Format format = kFormats[i];
      double squares = 0;
      for (const double error : values_of(sub(dequantize(quantize(x, {format}), {format}), x))) {
        squares += error * error;
      }
      const double ratio = std::sqrt(squares / 65536) / data.ggml[i];
      EXPECT_LE(ratio, 1.02) << to_string(format);
      EXPECT_GE(ratio, 0.9) << "these cannot be the values that GGML was measured on";
    }
  }
}

}  // namespace
}  // namespace stoker::test
