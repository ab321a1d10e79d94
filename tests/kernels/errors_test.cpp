#include <utility>

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

class Errors : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor ones(const Dims& shape, DType dtype = DType::f32) const {
    return floats(device(), shape, {1}, dtype);
  }

  /// A GPU reports a bad value at the next wait. Afterwards the device must work as before.
  [[nodiscard]] testing::AssertionResult out_of_range(const std::function<void()>& call) const {
    const testing::AssertionResult reported = fails(ErrorCode::out_of_range, "", [&] {
      call();
      device().synchronize();
    });
    return reported ? holds(neg(ones({3})), {-1}) : reported;
  }
};
STOKER_ON_EACH_DEVICE(Errors);

TEST_P(Errors, NameTheOperatorAndTheShapes) {
  const Tensor x = ones({2, 3});
  const Tensor heads = ones({1, 3, 2, 8});
  const Tensor pos = indices(device(), {0});
  EXPECT_REFUSED("add: the shapes [2, 3] and [2] do not broadcast", add(x, ones({2})));
  EXPECT_REFUSED("matmul: expected a [..., M, K] and b [..., K, N], got [2, 3] and [2, 3]",
                 matmul(x, x));
  EXPECT_REFUSED("neither broadcast nor group", matmul(ones({3, 1, 1}), ones({2, 1, 1})));
  EXPECT_REFUSED("matmul_bias: bias must have the shape [2], got [3]",
                 matmul_bias(x, x.transpose(0, 1), ones({3})));
  EXPECT_REFUSED("rms_norm: weight must have the shape [3], got [2]", rms_norm(x, ones({2})));
  EXPECT_REFUSED("add_rms_norm: residual must have the shape [2, 3]", add_rms_norm(x, ones({3})));
  EXPECT_REFUSED("layer_norm: x must have an axis", layer_norm(ones({})));
  EXPECT_REFUSED("softmax: dim -3 is out of range", softmax(x, {.dim = -3}));
  EXPECT_REFUSED("argmax: axis 1 of [2, 0] is empty", argmax(ones({2, 0}), {.dim = -1}));
  EXPECT_REFUSED("rope: cos must be [S, R] with R even", rope(x, x, x));
  EXPECT_REFUSED("attention: q, k and v must be [B, H, S, D]", attention(x, x, x));
  EXPECT_REFUSED("the 3 query heads must be a multiple of the 2 key heads",
                 attention(heads, heads.slice(1, 0, 2), heads.slice(1, 0, 2)));
  EXPECT_REFUSED("does not broadcast to [1, 3, 2, 2]", attention(heads, heads, heads, {.mask = x}));
  EXPECT_REFUSED("embedding: table must be [V, D]", embedding(heads, pos));
  EXPECT_REFUSED("quantize: q4_0 needs rows that are a multiple of 32",
                 quantize(x, {Format::q4_0}));
  EXPECT_REFUSED("matmul_quant: x must be [..., 32]",
                 matmul_quant(x, ones({4, 18}, DType::u8), {Format::q4_0}));
  EXPECT_REFUSED("does not fit in dst [2, 3]", cache_write_at(x, ones({1, 4}), pos, {.dim = 0}));
  EXPECT_REFUSED("sample: uniform must have the shape [2]", sample(x, ones({3})));
  EXPECT_REFUSED("pack: the weight must be a matrix", pack(heads));
}

TEST_P(Errors, NameTheDTypes) {
  const Tensor x = ones({2, 2});
  const Tensor half = ones({2, 2}, DType::f16);
  EXPECT_REFUSED("add: got the dtypes (f32, f16) -> f32; expected one of", add(x, half));
  EXPECT_REFUSED("exp: got the dtypes (i32) -> i32", exp(ones({2}, DType::i32)));
  EXPECT_REFUSED("matmul: got the dtypes (f16, bf16)", matmul(half, ones({2, 2}, DType::bf16)));
  EXPECT_REFUSED("weight is bf16, but x is f16", rms_norm(half, ones({2}, DType::bf16)));
  EXPECT_REFUSED("ids must have one of the dtypes i32, u32, i64, got f32", embedding(x, x));
  EXPECT_REFUSED("src is f32, but dst is f16",
                 cache_write_at(half, x, indices(device(), {0}), {.dim = 0}));
  EXPECT_REFUSED("dequantize: a q8_0 weight is u8", dequantize(x, {Format::q8_0}));
}

TEST_P(Errors, NameTheOptionThatCannotBeMet) {
  const Tensor x = ones({2, 3});
  const Tensor h = ones({1, 1, 2, 8});
  const Tensor pos = indices(device(), {0});
  EXPECT_REFUSED("cast: the option `to` is required", cast(x, {}));
  EXPECT_REFUSED("`saturate` applies to f8e4m3 only", cast(x, {DType::f16, true}));
  EXPECT_REFUSED("quantize: the option `format` is required", quantize(x, {}));
  EXPECT_REFUSED("eps must not be negative", rms_norm(x, {}, {.eps = -1}));
  EXPECT_REFUSED("topk: k must lie in [0, 3], got 4", topk(x, {.k = 4}));
  EXPECT_REFUSED("top_p must lie in (0, 1]", sample(x, ones({2}), {.top_p = 0.0}));
  EXPECT_REFUSED("temperature must not be negative", sample(x, ones({2}), {.temperature = -1.0}));
  EXPECT_REFUSED("kv_len must lie in [0, 2], got 3", attention(h, h, h, {.kv_len = 3}));
  EXPECT_REFUSED("a window must not be negative", attention(h, h, h, {.window_left = -1}));
  EXPECT_REFUSED("softcap must be positive", attention(h, h, h, {.softcap = 0}));
  EXPECT_REFUSED("and finite, got inf", attention(h, h, h, {.softcap = kInfinity}));
  EXPECT_REFUSED("non-negative entry", cache_write_at(x, ones({1, 3}), pos, {0, {-1, 0}}));
}

TEST_P(Errors, LeaveAGivenOutputUntouched) {
  const Tensor x = ones({2, 3});
  const Tensor out = unwritten(device(), {2, 3});
  EXPECT_REFUSED("neg: the output y must be f32 [3], got f32 [2, 3]", neg_into(out, ones({3})));
  EXPECT_REFUSED("must be f16 [2, 3], got f32", cast_into(out, x, {.to = DType::f16}));
  EXPECT_REFUSED("may share memory", neg_into(out.as_strided({2, 3}, {1, 1}), x));
  EXPECT_REFUSED("may share memory", neg_into(out.slice(0, 0, 1).broadcast_to({2, 3}), x));
  EXPECT_REFUSED("the outputs y and sum overlap", add_rms_norm_into({out, out}, x, x));
  EXPECT_REFUSED("src must not overlap dst",
                 cache_write_at(out, out.slice(0, 1, 2), indices(device(), {0}), {.dim = 0}));
  EXPECT_TRUE(holds(out, {kNan}));
}

TEST_P(Errors, NameTheOperandThatIsUndefined) {
  const Tensor x = ones({2, 3});
  EXPECT_REFUSED("add: the input b is missing", add(x, Tensor()));
  EXPECT_REFUSED("matmul: the input b is missing", matmul(x, PackedWeight()));
  EXPECT_REFUSED("add: the output is undefined", add_into({}, x, x));
  EXPECT_REFUSED("topk: the output is undefined", topk_into({x, {}}, x, {}));
}

TEST_P(Errors, DoNotComeFromAnOptionalInputThatWasMovedFrom) {
  const Tensor x = ones({2, 3});
  std::vector<Tensor> weights{x.slice(1, 0, 1)};
  const Tensor taken = std::move(weights[0]);
  EXPECT_TRUE(same_bits(rms_norm(x, weights[0]), rms_norm(x)));
}

TEST_P(Errors, NameBothDevicesOfACallThatMixesThem) {
  if (device().info().backend == Backend::cpu) GTEST_SKIP() << "it takes a second device";
  EXPECT_REFUSED("add: b is on cpu, but the call runs on " + device().info().name,
                 add(ones({2}), counting(cpu(), {2})));
}

TEST_P(Errors, ReportIdsOutsideTheTable) {
  const Tensor table = ones({4, 32});
  const PackedWeight packed = pack(quantize(table, {Format::q8_0}), Format::q8_0);
  // The last two are inside the table once cut to 32 bits.
  for (const std::int64_t id : {-1LL, 4LL, 1LL << 32, -(1LL << 40)}) {
    const Tensor ids = indices(device(), {0, id, 1});
    EXPECT_TRUE(out_of_range([&] { embedding(table, ids); })) << id;
    EXPECT_TRUE(out_of_range([&] { embedding(packed, ids); })) << id;
  }
  EXPECT_TRUE(out_of_range([&] { embedding(ones({0, 32}), indices(device(), {0})); }));
}

TEST_P(Errors, ReportPositionsOutsideTheTablesAndTheCache) {
  const Tensor table = ones({4, 8});
  const Tensor buffer = unwritten(device(), {12, 8});
  const Tensor cache = buffer.slice(0, 4, 8);
  for (const std::int64_t position : {-1LL, 4LL, 1LL << 32, (1LL << 62) + 1}) {
    const Tensor at = indices(device(), {position});
    EXPECT_TRUE(out_of_range([&] { rope(ones({1, 8}), table, table, {.positions = at}); }));
    EXPECT_TRUE(out_of_range([&] { cache_write_at(cache, ones({1, 8}), at, {.dim = 0}); }));
  }
  // The block begins inside, and must not be cut to fit.
  EXPECT_TRUE(out_of_range(
      [&] { cache_write_at(cache, ones({2, 8}), indices(device(), {3}), {.dim = 0}); }));
  EXPECT_TRUE(holds(buffer.slice(0, 0, 4), {kNan}));
  EXPECT_TRUE(holds(buffer.slice(0, 8, 12), {kNan}));
}

TEST_P(Errors, ReportLengthsBeyondTheCache) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Tensor cache = ones({2, 1, 40, 64}, dtype);
    for (const std::int64_t queries : {1, 33}) {
      for (const std::int64_t length : {-1LL, 41LL, 1LL << 32}) {
        const AttentionOptions options{.kv_len = indices(device(), {40, length})};
        const Tensor q = ones({2, 1, queries, 64}, dtype);
        EXPECT_TRUE(out_of_range([&] { attention(q, cache, cache, options); })) << length;
      }
    }
  }
}

TEST_P(Errors, ReportSamplingSettingsHeldInTensors) {
  const auto draw = [&](const SampleOptions& options) {
    return out_of_range([&] { sample(ones({1, 5}), floats(device(), {1}, {0.5}), options); });
  };
  EXPECT_TRUE(draw({.temperature = floats(device(), {1}, {-1})}));
  EXPECT_TRUE(draw({.top_k = indices(device(), {-1})}));
  EXPECT_TRUE(draw({.top_p = floats(device(), {1}, {kNan})}));
}

TEST_P(Errors, ComeFromAPlanToo) {
  const Tensor ids = indices(device(), {9});
  const Tensor table = ones({4, 8});
  const Plan plan = capture(device(), [&] { embedding(table, ids); });
  EXPECT_TRUE(out_of_range([&] { plan.run(); }));
}

TEST(Devices, ThatAreAbsentOrUnknownSayWhy) {
  for (const DeviceInfo& info : devices()) {
    if (info.why_absent.empty()) continue;
    EXPECT_FAILS(no_device, info.why_absent, Device::open(info.name));
  }
  EXPECT_FAILS(no_device, "cuda:99", Device::open("cuda:99"));
  EXPECT_FAILS(no_device, "vulkan:99", Device::open("vulkan:99"));
  EXPECT_FALSE(Device::open("auto").info().software);
  EXPECT_REFUSED("unknown device 'tpu'", Device::open("tpu"));
  EXPECT_REFUSED("unknown device 'cpu:x'", Device::open("cpu:x"));
  EXPECT_REFUSED("threads", Device::open("cpu", {.threads = -1}));
}

TEST(Names, ThatAreUnknownListTheKnownOnes) {
  EXPECT_REFUSED("unknown dtype 'half'; expected one of f64, f32", parse_dtype("half"));
  EXPECT_REFUSED("unknown format 'q3'; expected one of q4_0", parse_format("q3"));
  EXPECT_REFUSED("unknown precision 'low'; expected one of strict", parse_precision("low"));
}

}  // namespace
}  // namespace stoker::test
