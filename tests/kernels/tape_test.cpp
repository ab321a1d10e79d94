#include "stoker/tape.hpp"

#include <future>

#include "kernels/support.hpp"
#include "stoker/experimental/gradient.hpp"

namespace stoker::test {
namespace {

using Taping = OnEachDevice;
STOKER_ON_EACH_DEVICE(Taping);

Tensor total(const Tensor& x) { return sum_to_shape(x, {Dims{}}); }

TEST(Tape, EveryOperatorHasARuleOrTheReasonWhyNot) {
  for (const experimental::Operator* op : experimental::table().operators()) {
    if (!is_built_in(op->name)) continue;
    EXPECT_NE(op->gradient || op->formula, !op->why_no_gradient.empty()) << op->name;
  }
}

TEST_P(Taping, SlicesOfAProductCostNoZerosCopiesOrAdditions) {
  const Tensor x = floats(device(), {4, 8}, {0});
  const Tensor w = floats(device(), {6, 8}, {1});
  const Tensor g = floats(device(), {4, 3}, {1});
  const Tensor dw = unwritten(device(), {6, 8});
  const Plan step = capture(device(), [&] {
    Tape tape;
    tape.watch(w, {.gradient = dw});
    const Tensor both = matmul(x, w.transpose(0, 1));
    tape.backward(mul(both.slice(1, 0, 3), both.slice(1, 3, 6)), g);
  });
  EXPECT_EQ(step.launches(), 2U + 3U);
  fill(x, {0.5});
  step.run();
  EXPECT_TRUE(holds(dw, {8}));
}

TEST_P(Taping, AccumulatesTheGradientOfHalvesInF32) {
  const Tensor flat = floats(device(), {12}, {1}, DType::bf16);
  const Tensor sums = floats(device(), {12}, {4096});
  const auto part = [](const Tensor& all, std::int64_t i) {
    return all.slice(0, 4 * i, 4 * i + 4).reshape({2, 2});
  };
  Tape tape;
  for (const std::int64_t i : {0, 1, 2}) {
    tape.watch(part(flat, i), {.gradient = part(sums, i), .accumulate = true});
  }
  tape.backward(
      total(matmul(embedding(part(flat, 0), indices(device(), {1, 1, 1})), part(flat, 1))));
  EXPECT_TRUE(
      holds(sums, {4096, 4096, 4102, 4102, 4099, 4099, 4099, 4099, 4096, 4096, 4096, 4096}));
}

TEST(Tape, WritesGradientsOfAnyLayoutAndDtype) {
  const Tensor matrix = counting(cpu(), {2, 4});
  const Tensor gapped = matrix.slice(1, 1, 3);
  const Tensor reversed = counting(cpu(), {3}).as_strided({3}, {-1}, 2);
  const Tensor turned = unwritten(cpu(), {2, 2}, DType::f16).transpose(0, 1);
  Tape tape;
  tape.watch(gapped, {.gradient = turned});
  tape.watch(reversed);
  tape.backward(add(total(square(gapped)), total(square(reversed))));
  EXPECT_TRUE(holds(turned, {2, 4, 10, 12}));
  EXPECT_TRUE(holds(tape.gradient(reversed), {4, 2, 0}));
}

TEST(Tape, NoGradientPassesAtABoundOfClamp) {
  const Tensor x = floats(cpu(), {5}, {-2, -1, 0, 1, 2});
  Tape tape;
  tape.watch(x);
  tape.backward(total(clamp(x, {-1, 1})));
  EXPECT_TRUE(holds(tape.gradient(x), {0, 0, 1, 0, 0}));
}

TEST(Tape, GivesEachWatchedTensorAGradientOfItsOwn) {
  const Tensor a = floats(cpu(), {2}, {1});
  const Tensor b = floats(cpu(), {2}, {1});
  const Tensor g = floats(cpu(), {2}, {3});
  Tape tape;
  tape.watch(a);
  tape.watch(b);
  tape.backward(add(a, b), g);
  fill(tape.gradient(a), {0});
  EXPECT_TRUE(holds(tape.gradient(b), {3}));
  EXPECT_TRUE(holds(g, {3}));
}

TEST(Tape, TellsOfEachGradientOnceItIsComplete) {
  const std::vector weights{floats(cpu(), {1}, {2}), floats(cpu(), {1}, {3}),
                            floats(cpu(), {1}, {5})};
  Floats told;
  Tape tape;
  for (const Tensor& w : weights) {
    tape.watch(w, {.on_complete = [&](const Tensor& g) {
                 told.push_back(values_of(g)[0]);
                 fill(w, {kNan});
               }});
  }
  tape.backward(mul(mul(square(weights[0]), weights[1]), weights[0]));
  EXPECT_EQ(told, (Floats{0, 8, 36}));
}

TEST(Tape, KeepsOnlyWhatTheBackwardPassStillNeeds) {
  constexpr std::size_t kBytes = 4096;
  constexpr std::size_t kLayers = 8;
  constexpr std::size_t kScalars = 8;  // The loss and its gradient.
  Ledger ledger;
  const Device counted = ledger.open(cpu());
  const Tensor x = floats(counted, {kBytes / 4}, {1});
  const auto step = [&] {
    Tape tape;
    tape.watch(x, {.on_complete = [&](const Tensor&) {
                 EXPECT_LE(ledger.bytes_held, 2 * kBytes + kScalars);
               }});
    const Tensor loss = [&] {
      Tensor y = x;
      for (std::size_t i = 0; i < kLayers; ++i) y = softmax(neg(y));
      return total(y);
    }();
    EXPECT_LE(ledger.bytes_held, (1 + kLayers) * kBytes + kScalars);
    tape.backward(loss);
  };
  step();
  EXPECT_LE(capture(counted, step).temporary_bytes(), (kLayers + 3) * kBytes);
}

TEST_P(Taping, RecomputesInPlaceOfKeeping) {
  constexpr std::size_t kBytes = 4096;
  constexpr std::size_t kLayers = 8;
  const Tensor x = random_floats(device(), {32, 1, 32}, 1);
  const auto step = [&](bool recomputes) {
    Tape tape;
    tape.watch(x);
    Tensor y = x;
    for (std::size_t i = 0; i < kLayers; ++i) {
      const Tensor q = rms_norm(y);
      if (recomputes) tape.recompute(q, [y](const Tensor& out) { rms_norm_into(out, y); });
      // From here on, the function would give stale values.
      if (i == 0) neg_into(q, q);
      y = causal_attention(q, q, x);
    }
    tape.backward(y, x);
    return tape.gradient(x);
  };
  Tensor replayed;
  const Plan lean = capture(device(), [&] { replayed = step(true); });
  lean.run();
  EXPECT_TRUE(same_bits(replayed, step(false)));
  EXPECT_TRUE(same_bits(replayed, step(true)));
  const Plan plain = capture(device(), [&] { step(false); });
  EXPECT_LE(lean.temporary_bytes() + kLayers / 2 * kBytes, plain.temporary_bytes());
}

TEST(Tape, RefusesToLoseWhatItNeedsAndChangesNothing) {
  const Tensor x = floats(cpu(), {2, 2}, {1, 2});
  const Tensor factor = floats(cpu(), {2, 1}, {3});
  const Floats ones{1, 1};
  Tape tape;
  tape.watch(x);
  const Tensor y = copy(x);
  const Tensor left = y.slice(1, 0, 1);
  const Tensor right = y.slice(1, 1, 2);
  const Tensor z = mul(square(left), factor);
  EXPECT_REFUSED("a tensor that the tape watches", add_into(x, x, x));
  EXPECT_REFUSED("keeps for the gradient of square", neg_into(y, y));
  EXPECT_REFUSED("keeps for the gradient of mul", fill(factor, {0}));
  EXPECT_REFUSED("keeps for the gradient of mul", factor.write(std::as_bytes(std::span(ones))));
  EXPECT_REFUSED("an input that its gradient needs", exp_into(right, right));
  neg_into(right, right);
  tape.backward(total(add(z, right)));
  EXPECT_TRUE(holds(tape.gradient(x), {6, -1}));
}

TEST(Tape, RefusesAGradientThatWouldOverwriteAnOperand) {
  const Tensor x = counting(cpu(), {4});
  const Tensor dx = counting(cpu(), {4});
  Tape tape;
  tape.watch(x, {.gradient = dx});
  EXPECT_REFUSED("overlaps another's `gradient`", tape.watch(dx));
  EXPECT_REFUSED("or its gradient", tape.watch(counting(cpu(), {4}), {.gradient = dx}));
  EXPECT_REFUSED("g overlaps", tape.backward(neg(x), dx));
  EXPECT_REFUSED("that the gradient of mul needs", tape.backward(total(mul(x, dx))));
}

TEST(Tape, RefusesWhatCannotBeWatched) {
  const Tensor x = counting(cpu(), {4});
  Tape tape;
  EXPECT_REFUSED("undefined", tape.watch({}));
  EXPECT_REFUSED("must be a float", tape.watch(indices(cpu(), {1})));
  EXPECT_REFUSED("may share memory", tape.watch(x.broadcast_to({2, 4})));
  EXPECT_REFUSED("needs a `gradient`", tape.watch(x, {.accumulate = true}));
  EXPECT_REFUSED("must be [4]", tape.watch(x, {.gradient = counting(cpu(), {3})}));
  EXPECT_REFUSED("overlaps the tensor", tape.watch(x, {.gradient = x}));
  const Tensor half = x.slice(0, 0, 2);
  tape.watch(half);
  EXPECT_REFUSED("watched already", tape.watch(x));
  EXPECT_REFUSED("a result of watched tensors", tape.watch(neg(half)));
  EXPECT_REFUSED("kept anyway", tape.recompute(half, [](const Tensor&) {}));
  EXPECT_REFUSED("whole of its buffer", tape.recompute(neg(half).slice(0, 0, 1), [](auto&) {}));
  EXPECT_REFUSED("only partly", neg(x));
}

TEST(Tape, RefusesStepsOutOfOrder) {
  const Tensor x = counting(cpu(), {4});
  Tape tape;
  EXPECT_REFUSED("has a tape already", Tape());
  EXPECT_REFUSED("no tensor is watched", tape.backward(total(x)));
  const Tensor too_early = total(x);
  tape.watch(x);
  EXPECT_REFUSED("does not come of any watched", tape.backward(too_early));
  EXPECT_REFUSED("must have one element", tape.backward(x));
  EXPECT_REFUSED("g must be [4]", tape.backward(x, too_early));
  EXPECT_REFUSED("has not computed it", tape.gradient(x));
  EXPECT_REFUSED("not paused", tape.resume());
  EXPECT_REFUSED("wholly within one capture", capture(cpu(), [&] { neg(x); }));
  std::async(std::launch::async, [&] {
    EXPECT_REFUSED("another thread", tape.backward(total(x)));
    EXPECT_NO_THROW(Tape());
  }).get();
  tape.backward(total(x));
  EXPECT_REFUSED("has ended", tape.backward(total(x)));
  EXPECT_REFUSED("was not watched", tape.gradient(too_early));
}

TEST(Tape, NamesAnOperatorThatHasNoGradient) {
  const Tensor x = counting(cpu(), {1, 1, 2, 32});
  Tape tape;
  tape.watch(x);
  EXPECT_REFUSED("mask has no gradient", attention(x, x, x, {.mask = x.slice(3, 0, 2)}));
  const Tensor scales = quantize_nf4(x, {.block_size = 32}).absmax;
  EXPECT_REFUSED("the gradient of quantize: there is none. Its results are codes",
                 tape.backward(total(scales)));
}

TEST(Tape, TakesTheRuleOfAnOperatorThatWasAdded) {
  experimental::Operator record = doubling();
  record.gradient = [](experimental::Forward&) {
    return [](experimental::Backward& back) { add_into(back.destination(0), back.g(), back.g()); };
  };
  const experimental::Operator& op = experimental::table().add(record);
  experimental::table().add(doubling_row(op, "plain"));
  const Tensor x = counting(cpu(), {2, 2});
  const Tensor turned = x.transpose(0, 1);
  Tape tape;
  tape.watch(x);
  Tensor y;
  dispatch(op, std::array{&turned}, {&y, 1});
  tape.backward(y, counting(cpu(), {2, 2}));
  EXPECT_TRUE(holds(tape.gradient(x), {0, 4, 2, 6}));
}

}  // namespace
}  // namespace stoker::test
