// The gradients of attention. Their records, and their samples, are made from the forward's.
#include <functional>
#include <memory>

#include "ops/attention_samples.hpp"

namespace stoker::ops {
namespace {

void infer(const decltype(Operator::infer)& infer_forward, const Call& call,
           std::span<TensorSpec> outputs) {
  std::array<TensorSpec, 2> forward;
  infer_forward(call, forward);
  const AttentionCall a(call);
  require(a.y.defined() == a.lse.defined(), "y and lse must be given together, or not at all");
  for (const auto& [name, input, spec] :
       {std::tuple{"g", &a.g, forward[0]}, {"y", &a.y, forward[0]}, {"lse", &a.lse, forward[1]}}) {
    expect_shape(name, *input, spec.shape);
    expect_dtype(name, *input, std::array{spec.dtype});
  }
  outputs[0] = {a.q.dtype(), a.q.shape()};
  outputs[1] = {a.k.dtype(), a.k.shape()};
  outputs[2] = {a.v.dtype(), a.v.shape()};
}

SampleInput like_output(const Sample& forward) {
  const SampleInput& q = forward.inputs[0];
  SampleInput values = random_input(q.dtype, q.shape);
  values.shape[-1] = forward.inputs[2].shape[-1];
  values.batched = q.batched;
  return values;
}

Sample gradient_of(Sample forward) {
  forward.inputs.insert(forward.inputs.begin(), like_output(forward));
  return forward;
}

/// The forward's inputs and results, drawn and computed when the first value is asked for.
class SolvedForward {
 public:
  explicit SolvedForward(Sample sample) : sample_(std::move(sample)) {}

  Exact value(std::size_t operand, std::int64_t index) {
    if (arrays_.empty()) solve();
    return arrays_[operand].values[index];
  }

 private:
  void solve() {
    Random random(3);
    for (const SampleInput& input : sample_.inputs) {
      Array& array = arrays_.emplace_back(Array{input.dtype, input.shape});
      for (std::int64_t i = 0; input.draw && i < element_count(input.shape); ++i) {
        array.values.push_back(round_to(input.dtype, input.draw(random, i)));
      }
    }
    const Dims y = like_output(sample_).shape;
    for (const Dims& shape : {y, leading(y, 3)}) {
      arrays_.push_back({.shape = shape, .values = std::vector<Exact>(element_count(shape))});
    }
    attention_reference(AttentionForm::general, arrays_, sample_.options.get(),
                        std::span(arrays_).last(2));
  }

  Sample sample_;
  std::vector<Array> arrays_;
};

/// With a y and an lse that suit no q, k and v, which is enough for timing.
Sample with_any_results(Sample forward) {
  const SampleInput y = like_output(forward);
  forward.inputs.push_back(y);
  forward.inputs.push_back(batched(fixed_input(DType::f32, leading(y.shape, 3), {8})));
  return forward;
}

Sample with_results(const Sample& forward) {
  const auto solved = std::make_shared<SolvedForward>(forward);
  Sample whole = with_any_results(forward);
  for (std::size_t operand = 0; operand < whole.inputs.size(); ++operand) {
    auto& draw = whole.inputs[operand].draw;
    if (draw) draw = [=](Random&, std::int64_t index) { return solved->value(operand, index); };
  }
  return whole;
}

Samples general_samples(const Signature& t) {
  const SampleInput slopes = fixed_input(DType::f32, {2}, {0.25, 0.0625});
  const SampleInput bias = fixed_input(t[0], {2, 19, 70}, {0, 1, -kInfinity, -2, 0.5, 0, 0});
  const SampleInput lengths = batched(fixed_input(DType::i32, {2}, {66, 12}));
  // The first row sees nothing, and no row sees the last keys.
  const SampleInput corner{DType::boolean, {9, 30}, [](Random&, std::int64_t index) -> Exact {
                             return index >= 30 && index % 30 < 20 ? 1 : 0;
                           }};
  // The first two span several of the largest tiles, of which some lie wholly inside the window.
  Samples samples{
      with_results(attention_sample(t, {1, 2, 1, 70, 170, 64, 64}, {.causal = true})),
      attention_sample(t, {1, 2, 1, 66, 134, 128, 128}, {.causal = true}),
      with_results(
          attention_sample(t, {2, 6, 2, 5, 150, 72, 40}, {.window_left = 50, .kv_len = 120})),
      attention_sample(t, {2, 3, 3, 9, 21, 7, 11},
                       {.scale = 0.3, .window_right = 2, .q_offset = -4}),
      with_results(
          poisoned(attention_sample(t, {2, 2, 1, 19, 70, 64, 64}, {.causal = true, .softcap = 5},
                                    {slopes, bias, lengths}),
                   66)),
      poisoned(attention_sample(t, {1, 1, 1, 9, 30, 64, 64}, {}, {{{}, corner, {}}}), 20),
      attention_sample(t, {1, 1, 1, 5, 9, 192, 136}, {.kv_len = 8}),
      attention_sample(t, {1, 2, 1, 3, 0, 8, 8}, {}),
      attention_sample(t, {1, 2, 1, 0, 5, 8, 8}, {}),
      with_results(attention_sample(t, {1, 1, 1, 40, 40, 64, 64}, {.causal = true})),
      attention_sample(t, {1, 1, 1, 20, 20, 64, 64}, {.causal = true}),
  };
  std::ranges::transform(samples, samples.begin(), gradient_of);
  SampleInput& g = samples.back().inputs[0];
  g = with_value(g, 7 * 64 + 3, kNan);
  return samples;
}

Samples general_benchmarks(const Signature& t) {
  const auto causal = [&](const Dims& sizes) {
    return gradient_of(with_any_results(attention_sample(t, sizes, {.causal = true})));
  };
  return {causal({2, 9, 3, 256, 256, 64, 64}), causal({1, 16, 16, 1024, 1024, 64, 64})};
}

Samples gradients_of(const decltype(Operator::samples)& forward, const Signature& t) {
  Samples samples = forward(t);
  std::ranges::transform(samples, samples.begin(), gradient_of);
  return samples;
}

}  // namespace

Operator attention_backward_record(const Operator& forward) {
  const bool general = forward.name == kAttentionNames[0];
  Operator op = forward;
  op.name += "_backward";
  op.inputs.insert(op.inputs.begin(), {.name = "g", .keyed = false});
  op.outputs = {"dq", "dk", "dv"};
  op.outputs_asked = nullptr;
  op.infer = std::bind_front(infer, forward.infer);
  // Five products, where the forward has two.
  op.cost = [cost = forward.cost](const Call& call) -> Cost {
    return {2.5 * cost(call).flops, bytes_moved(call)};
  };
  op.actual_cost = nullptr;
  op.reference = std::bind_front(attention_backward_reference,
                                 general ? AttentionForm::general : AttentionForm::causal);
  if (!general) {
    op.summary = "The gradients of causal_attention";
    op.samples = std::bind_front(gradients_of, forward.samples);
    op.benchmarks = std::bind_front(gradients_of, forward.benchmarks);
    return op;
  }
  op.summary = "The gradients of attention. Its `y` and `lse`, if given, save a GPU some work";
  for (const char* name : {"y", "lse"}) {
    op.inputs.push_back({.name = name, .keyed = false, .optional = true});
  }
  std::erase_if(op.parameters, [](const auto& field) { return field.name == "return_lse"; });
  op.samples = general_samples;
  op.benchmarks = general_benchmarks;
  return op;
}

}  // namespace stoker::ops
