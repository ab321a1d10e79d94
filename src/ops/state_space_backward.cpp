#include "ops/state_space_backward.hpp"

#include <cmath>

#include "ops/backward_of.hpp"
#include "stoker/ops/state_space.hpp"

namespace stoker::ops {
namespace {

using Index = std::int64_t;

Exact logistic(Exact x) { return 1 / (1 + std::exp(-x)); }

void reference_conv(Inputs inputs, const void* options, Outputs outputs) {
  const Array& g = inputs[0];
  const Array& w = inputs[2];
  const Index steps = g.shape[2];
  const Index taps = w.shape[1];
  for (Index i = 0; i < std::ssize(g.values); ++i) {
    const Index row = i / steps;
    const Index channel = row % g.shape[1];
    // Tap k meets x, which is input 1, or else the history, which is input 4.
    const auto source = [&](Index k) -> std::pair<std::size_t, Index> {
      const Index back = taps - 1 - k;
      return i % steps >= back ? std::pair{1, i - back}
                               : std::pair{4, row * (taps - 1) + i % steps + k};
    };
    const auto met = [&](Index k) {
      const auto [input, at] = source(k);
      return given(inputs[input]) ? inputs[input].values[at] : 0;
    };
    Exact slope = g.values[i];
    if (options_of<CausalConv1dOptions>(options).silu) {
      Exact sum = given(inputs[3]) ? inputs[3].values[channel] : 0;
      for (Index k = 0; k < taps; ++k) sum += w.values[channel * taps + k] * met(k);
      slope *= logistic(sum) * (1 + sum * logistic(-sum));
    }
    if (outputs.size() > 2) outputs[2].values[channel] += slope;
    for (Index k = 0; k < taps; ++k) {
      outputs[1].values[channel * taps + k] += slope * met(k);
      const auto [input, at] = source(k);
      if (given(inputs[input]))
        outputs[input - 1].values[at] += slope * w.values[channel * taps + k];
    }
  }
}

/// Follows one state of one channel through all steps and back, keeping every value that it took.
void reference_scan(Inputs inputs, bool softplus, Outputs outputs) {
  enum Operand : std::uint8_t { x, dt, a, b, c, h0, gh };
  const auto value = [&](Operand name, Index at) {
    return given(inputs[1 + name]) ? inputs[1 + name].values[at] : 0;
  };
  const Dims& shape = inputs[0].shape;
  const bool selective = shape.size() == 3;
  const Index steps = shape[1];
  const Index run_length = selective ? 1 : shape[3];  // The channels that share a dt.
  const Index width = shape[2] * run_length;
  const Index groups = selective ? 1 : inputs[1 + b].shape[2];
  const Index states = inputs[1 + b].shape[-1];
  struct Step {
    Index in_x, in_b;
    Exact delta, decay, before, after;
  };
  std::vector<Step> trail(steps);
  for (Index own = 0; own < shape[0] * width * states; ++own) {
    const Index channel = own / states % width;
    const Index in_a = selective ? own % (width * states) : channel / run_length;
    Exact h = value(h0, own);
    for (Index token = own / states / width * steps; Step & step : trail) {
      step.in_x = token * width + channel;
      step.in_b = (token++ * groups + channel / (width / groups)) * states + own % states;
      step.delta = value(dt, step.in_x / run_length);
      if (softplus && step.delta < 64) step.delta = std::log1p(std::exp(step.delta));
      step.decay = std::exp(step.delta * value(a, in_a));
      step.before = h;
      step.after = h = step.decay * h + step.delta * value(b, step.in_b) * value(x, step.in_x);
    }
    Exact q = value(gh, own);
    for (Index t = steps - 1; t >= 0; --t) {
      const auto [in_x, in_b, delta, decay, before, after] = trail[t];
      const Exact g = inputs[0].values[in_x];
      q += g * value(c, in_b);
      outputs[x].values[in_x] += q * delta * value(b, in_b);
      outputs[dt].values[in_x / run_length] +=
          q * (value(b, in_b) * value(x, in_x) + value(a, in_a) * decay * before) *
          (softplus ? logistic(value(dt, in_x)) : 1);
      outputs[a].values[in_a] += q * delta * decay * before;
      outputs[b].values[in_b] += q * delta * value(x, in_x);
      outputs[c].values[in_b] += g * after;
      q *= decay;
    }
    if (outputs.size() > h0) outputs[h0].values[own] = q;
  }
}

/// The forward's samples, in which y has the shape of x. A scan with an h0 also gets a gh.
std::function<Samples(const Signature&)> from_forward(
    std::function<Samples(const Signature&)> forward) {
  return [forward = std::move(forward)](const Signature& dtypes) {
    constexpr std::size_t kScanInputs = 7;
    Samples all =
        with_gradients(forward(dtypes), [](const Sample& one) { return one.inputs[0].shape; });
    for (Sample& one : all) {
      if (one.inputs.size() == kScanInputs) one.inputs.push_back(one.inputs.back());
    }
    return all;
  };
}

/// ssd_scan on whole vectors of states, with a NaN in g that must reach earlier steps only, and one
/// in x that must reach later ones. Each has a head and a group to itself.
Sample poisoned_heads(Sample ssd) {
  const DType dtype = ssd.inputs[0].dtype;
  const SampleInput x = random_input(dtype, {1, 75, 3, 5});
  ssd.inputs[0] = with_value(x, 40 * 15 + 1, kNan);
  ssd.inputs[1] = with_value(x, 45 * 15 + 7, kNan);
  ssd.inputs[2].shape = {1, 75, 3};
  ssd.inputs[3].shape = {3};
  ssd.inputs[4] = ssd.inputs[5] = random_input(dtype, {1, 75, 3, 32});
  ssd.inputs[6] = ssd.inputs[7] = random_input(dtype, {1, 3, 5, 32});
  return ssd;
}

Operator conv_backward(const Operator& forward) {
  Operator op = backward_of(forward, "The gradients of the inputs of causal_conv1d", 3);
  op.reference = reference_conv;
  op.infer = [infer = op.infer](const Call& call, std::span<TensorSpec> outputs) {
    infer(call, outputs);
    // dhistory comes after dbias, which is therefore made even where there is no bias.
    if (outputs.size() > 2) outputs[2].shape = {call.input(1).shape()[1]};
  };
  return op;
}

Operator scan_backward(const Operator& forward) {
  Operator op = backward_of(
      forward,
      text("The gradients of the inputs of {}, from those of y and the final h", forward.name), 4);
  op.reference = [](Inputs inputs, const void* options, Outputs outputs) {
    const bool selective = inputs[0].shape.size() == 3;
    reference_scan(inputs, selective && options_of<SelectiveScanOptions>(options).softplus,
                   outputs);
  };
  return op;
}

}  // namespace

CausalConvBackwardCall::CausalConvBackwardCall(const Call& call)
    : g(call.input(0)),
      x(call.input(1)),
      w(call.input(2)),
      bias(call.input(3)),
      history(call.input(4)),
      dx(call.output(0)),
      dw(call.output(1)),
      dbias(output_if_made(call, 2)),
      dhistory(output_if_made(call, 3)),
      silu(call.options<CausalConv1dOptions>().silu) {}

ScanBackwardCall::ScanBackwardCall(const Call& call)
    : g(call.input(0)),
      x(call.input(1)),
      dt(call.input(2)),
      a(call.input(3)),
      b(call.input(4)),
      c(call.input(5)),
      h0(call.input(6)),
      gh(call.input(7)),
      dx(call.output(0)),
      ddt(call.output(1)),
      da(call.output(2)),
      db(call.output(3)),
      dc(call.output(4)),
      dh0(output_if_made(call, 5)),
      selective(x.rank() == 3),
      softplus(selective && call.options<SelectiveScanOptions>().softplus) {}

std::vector<Operator> state_space_backward_operators() {
  std::vector<Operator> all;
  for (const Operator& forward : state_space_operators()) {
    Operator& op = all.emplace_back(forward.name == "causal_conv1d" ? conv_backward(forward)
                                                                    : scan_backward(forward));
    op.samples = [name = forward.name,
                  all_of = from_forward(forward.samples)](const Signature& dtypes) {
      Samples samples = all_of(dtypes);
      if (name == "ssd_scan") samples.push_back(poisoned_heads(samples[1]));
      return samples;
    };
    // The forward's other benchmark is a step of decoding.
    op.benchmarks = [all_of = from_forward(forward.benchmarks)](const Signature& dtypes) {
      return Samples{all_of(dtypes).front()};
    };
  }
  return all;
}

}  // namespace stoker::ops
