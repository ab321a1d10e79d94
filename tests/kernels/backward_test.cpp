// The loss, the optimiser and the row-wise gradients: what `verify` cannot see.

#include <array>
#include <cmath>

#include "kernels/support.hpp"
#include "stoker/experimental/interlude.hpp"

namespace stoker::test {
namespace {

class Training : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor make(const Dims& shape, const Floats& values,
                            DType dtype = DType::f32) const {
    return floats(device(), shape, values, dtype);
  }

  /// Parameters of many sizes, which lie end to end and so are mostly misaligned.
  static std::vector<AdamWTensors> parameters(const AdamWTensors& flat) {
    std::vector<AdamWTensors> all;
    for (std::int64_t first = 0, size = 0; size <= 70; first += size++) {
      const auto part = [&](const Tensor& x) {
        return x.slice(0, first, size < 70 ? first + size : x.numel());
      };
      all.push_back({part(flat.p), part(flat.g), part(flat.m), part(flat.v),
                     size % 2 == 0 ? part(flat.rounded) : Tensor()});
    }
    return all;
  }

  [[nodiscard]] AdamWTensors flat_state() const {
    const Dims shape{12000};
    return {random_floats(device(), shape, 1), random_floats(device(), shape, 2, DType::bf16),
            make(shape, {0.5}), make(shape, {2}), unwritten(device(), shape, DType::bf16)};
  }
};
STOKER_ON_EACH_DEVICE(Training);

const AdamWOptions kStep{.lr = 0.1, .step = 2};

TEST_P(Training, UpdatesManyParametersAsOne) {
  const AdamWTensors whole = flat_state();
  adamw_update(std::array{whole}, kStep);
  for (const bool captured : {false, true}) {
    const AdamWTensors flat = flat_state();
    const auto update = [&] { adamw_update(parameters(flat), kStep); };
    if (captured) {
      const Plan plan = capture(device(), update);
      EXPECT_EQ(plan.launches(), 1);
      plan.run();
    } else {
      update();
    }
    EXPECT_TRUE(same_bits(flat.p, whole.p));
    EXPECT_TRUE(same_bits(flat.v, whole.v));
    EXPECT_TRUE(same_bits(parameters(flat).back().rounded, parameters(whole).back().rounded));
  }
}

TEST_P(Training, KeepsUpdatesApartThatDependOrDiffer) {
  const AdamWTensors a = flat_state();
  const AdamWTensors b = flat_state();
  const Plan plan = capture(device(), [&] {
    adamw_update(std::array{a, a}, kStep);
    adamw_update(std::array{b}, {.lr = 0.2, .step = 2});
  });
  EXPECT_EQ(plan.launches(), 3);
  plan.run();
  const AdamWTensors twice = flat_state();
  for (int i = 0; i < 2; ++i) adamw_update(std::array{twice}, kStep);
  EXPECT_TRUE(same_bits(a.p, twice.p));
}

TEST_P(Training, JoinsNoUpdatesAcrossAnInterlude) {
  const std::array early{flat_state(), flat_state()};
  const std::array late{flat_state(), flat_state()};
  bool was_between = false;
  const Plan plan = capture(device(), [&] {
    adamw_update(early, kStep);
    experimental::interlude(
        [&] { was_between = !holds(early[1].v, {2}) && holds(late[0].v, {2}); });
    adamw_update(late, kStep);
  });
  EXPECT_EQ(plan.launches(), 2);
  plan.run();
  EXPECT_TRUE(was_between);
  EXPECT_TRUE(same_bits(late[1].p, early[0].p));
}

TEST_P(Training, JoinsUpdatesThatReadDifferentRates) {
  const AdamWTensors a = flat_state();
  const AdamWTensors b = flat_state();
  const Tensor before = copy(b.p);
  const Tensor rates = make({2}, {0.1, 0});
  capture(device(), [&] {
    adamw_update(std::array{a}, {.lr = rates.slice(0, 0, 1), .step = 2});
    adamw_update(std::array{b}, {.lr = rates.slice(0, 1, 2), .step = 2});
  }).run();
  EXPECT_FALSE(same_bits(a.p, before));
  EXPECT_TRUE(same_bits(b.p, before));
}

TEST_P(Training, ChangesNoParameterIfAnyIsRefused) {
  const AdamWTensors good = flat_state();
  const Tensor before = copy(good.p);
  AdamWTensors bad = flat_state();
  bad.v = bad.m;
  EXPECT_REFUSED("v must not overlap m", adamw_update(std::array{good, bad}, kStep));
  EXPECT_FAILS(out_of_range, "counts from 1",
               adamw_update(std::array{good}, {.lr = 0.1, .step = indices(device(), {0})}),
               device().synchronize());
  EXPECT_TRUE(same_bits(good.p, before));
}

TEST_P(Training, ReportsIndicesOutOfRange) {
  const Tensor x = make({2, 32}, {1});
  for (const std::int64_t bad : {std::int64_t{-1}, std::int64_t{32}, std::int64_t{1} << 32}) {
    const Tensor ids = indices(device(), {0, bad});
    EXPECT_FAILS(out_of_range, "target", values_of(cross_entropy_with_grad(x, ids).loss));
    EXPECT_FAILS(out_of_range, "embedding_backward", values_of(embedding_backward(x, ids, {32})));
  }
}

TEST_P(Training, SumsHalvesInF32) {
  const Tensor ones = make({4096, 32}, {1}, DType::bf16);
  const Tensor zeros = indices(device(), std::vector<std::int64_t>(4096, 0));
  EXPECT_TRUE(holds(embedding_backward(ones, zeros, {1}), {4096}));
  const Tensor x = make(ones.shape(), {1, 3}, DType::bf16);
  const NormGradients norm = layer_norm_backward(ones, x, make({32}, {1}, DType::bf16));
  EXPECT_TRUE(holds(norm.dweight, {-4096, 4096}));
  EXPECT_TRUE(holds(norm.dbias, {4096}));
  EXPECT_TRUE(
      holds(cross_entropy(ones, zeros, {.out_dtype = DType::f32}), {std::log(32.0F)}, 1e-5));
  EXPECT_TRUE(holds(amax_to_shape_backward(make({}, {131072}, DType::bf16), ones), {1}));
}

TEST(TrainingOnTheCpu, GivesTheSameBitsOnAnyNumberOfThreads) {
  const auto dweight_on = [](int threads) {
    const Device device = Device::open("cpu", {.threads = threads});
    const Tensor x = random_floats(device, {700, 96}, 1);
    return rms_norm_backward(random_floats(device, x.shape(), 2), x, random_floats(device, {96}, 3))
        .dweight;
  };
  EXPECT_TRUE(same_bits(dweight_on(1), dweight_on(5)));
}

TEST(TrainingOnTheCpu, NamesWhatIsWrongWithACall) {
  const auto make = [](const Dims& shape, DType dtype = DType::f32) {
    return floats(cpu(), shape, {1}, dtype);
  };
  const Tensor x = make({2, 3});
  const Tensor ids = indices(cpu(), {0, 1});
  EXPECT_REFUSED("logits must be [rows, classes]", cross_entropy(make({2}), ids));
  EXPECT_REFUSED("target must have the shape [3]", cross_entropy(make({3, 3}), ids));
  EXPECT_REFUSED("target must have one of the dtypes", cross_entropy(x, make({2})));
  EXPECT_REFUSED("out_dtype must be f32", cross_entropy(x, ids, {.out_dtype = DType::f16}));
  EXPECT_REFUSED("an option of cross_entropy_with_grad",
                 cross_entropy(x, ids, {.grad_scale = 2.0}));
  EXPECT_REFUSED("grad_scale must have one element",
                 cross_entropy_with_grad(x, ids, {.grad_scale = x}));
  EXPECT_REFUSED("g must have the shape", softmax_backward(make({3}), x));
  EXPECT_REFUSED("weight must have the shape [3]", rms_norm_backward(x, x, make({2})));
  EXPECT_REFUSED("residual must have one of the dtypes",
                 rms_norm_backward(x, x, {}, {.residual = make({2, 3}, DType::f16)}));
  EXPECT_REFUSED("the output is undefined",
                 layer_norm_backward_into({x, make({3})}, x, x, make({3})));
  EXPECT_REFUSED("`n` is required", pow_int_backward(x, x, {}));
  EXPECT_REFUSED("does not broadcast", amax_to_shape_backward(make({2}), x));
  EXPECT_REFUSED("wider than axis 1", pad_backward(x, {{{0, 0}, {2, 2}}, PadMode::constant}));
  EXPECT_REFUSED("reflect needs pads below", pad_backward(x, {{{0, 0}, {1, 1}}, PadMode::reflect}));
  EXPECT_REFUSED("`vocab` is required", embedding_backward(x, ids, {}));
  EXPECT_REFUSED("ids must have the shape [3]", embedding_backward(make({3, 3}), ids, {4}));

  const auto update = [&](const AdamWOptions& options, const Tensor& rounded = {}) {
    adamw_update(std::array{AdamWTensors{x, make({2, 3}), make({2, 3}), make({2, 3}), rounded}},
                 options);
  };
  EXPECT_REFUSED("`lr` is required", update({.step = 1}));
  EXPECT_REFUSED("step counts from 1", update({.lr = 1.0, .step = std::int64_t{0}}));
  EXPECT_REFUSED("beta2 must be at least 0 and below 1",
                 update({.lr = 1.0, .beta2 = 1, .step = 1}));
  EXPECT_REFUSED("lr must have one element", update({.lr = make({2}), .step = 1}));
  EXPECT_REFUSED("rounded must have the shape", update(kStep, make({6}, DType::f16)));
}

}  // namespace
}  // namespace stoker::test
