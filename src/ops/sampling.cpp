#include "ops/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/kit.hpp"
#include "ops/ranking_samples.hpp"

namespace stoker::ops {
namespace {

/// The positions in `line` from the largest value down: NaN first, ties by lowest position.
std::vector<std::int64_t> ranking(const Array& x, const std::vector<std::int64_t>& line) {
  std::vector<std::int64_t> order(line.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::int64_t i, std::int64_t j) {
    const Exact a = x.values[line[i]];
    const Exact b = x.values[line[j]];
    return a > b || (std::isnan(a) && !std::isnan(b));
  });
  return order;
}

void infer_topk(const Call& call, std::span<TensorSpec> outputs) {
  const auto& options = call.options<TopkOptions>();
  Dims shape = call.input(0).shape();
  const int axis = resolve_axis(options.dim, shape);
  require(options.k >= 0 && options.k <= shape[axis], "k must lie in [0, {}], got {}", shape[axis],
          options.k);
  shape[axis] = options.k;
  outputs[0] = {call.input(0).dtype(), shape};
  outputs[1] = {DType::i64, shape};
}

void reference_topk(Inputs inputs, const void* options, Outputs outputs) {
  const Array& x = inputs[0];
  const int axis = resolve_axis(options_of<TopkOptions>(options).dim, x.shape);
  const auto sources = lines_along(axis, x.shape);
  const auto targets = lines_along(axis, outputs[0].shape);
  for (std::size_t line = 0; line < targets.size(); ++line) {
    const std::vector<std::int64_t> order = ranking(x, sources[line]);
    for (std::size_t i = 0; i < targets[line].size(); ++i) {
      outputs[0].values[targets[line][i]] = x.values[sources[line][order[i]]];
      outputs[1].values[targets[line][i]] = static_cast<Exact>(order[i]);
    }
  }
}

Operator topk() {
  return {
      .name = "topk",
      .summary = "The k largest elements along one axis, descending, and their indices",
      .inputs = {{"x"}},
      .outputs = {"values", "indices"},
      .parameters = {parameter("k", &TopkOptions::k), parameter("dim", &TopkOptions::dim)},
      .make_options = make_options<TopkOptions>,
      .signatures = uniform_signatures(kNumbers, 2),
      .infer = infer_topk,
      .reference = reference_topk,
      .samples = [](const Signature& dtypes) -> Samples {
        const DType t = dtypes[0];
        return {sample({batched(random_input(t, {3, 5001}))}, TopkOptions{40}),
                sample({random_input(t, {2500})}, TopkOptions{2500}),
                sample({tied_input(t, {4, 300})}, TopkOptions{250}),
                sample({special_input(t, 25)}, TopkOptions{19}),
                sample({random_input(t, {3, 17, 5})}, TopkOptions{4, 1}),
                sample({random_input(t, {3, 4})}, TopkOptions{0})};
      },
      .benchmarks = [](const Signature& t) -> Samples {
        return {sample({random_input(t[0], {1, 128256})}, TopkOptions{40})};
      },
  };
}

void infer_sample(const Call& call, std::span<TensorSpec> outputs) {
  const SampleCall draw(call);
  const auto& options = call.options<SampleOptions>();
  const Dims& shape = draw.logits.shape();
  require(shape.size() == 2 && shape[1] > 0, "logits must be [B, V] with V > 0, got {}", shape);
  for (std::size_t i = 1; i < call.inputs.size(); ++i) {
    const std::string& name = call.op->inputs[i].name;
    expect_shape(name, call.input(i), {shape[0]});
    expect_dtype(name, call.input(i), name == "top_k" ? kIndices : kFloats);
  }
  const SampleOptions defaults;
  expect_one_form("temperature", call.input(2), options.temperature.scalar,
                  defaults.temperature.scalar);
  expect_one_form("top_k", call.input(3), options.top_k.scalar, defaults.top_k.scalar);
  expect_one_form("top_p", call.input(4), options.top_p.scalar, defaults.top_p.scalar);
  require(draw.temperature.value >= 0, "temperature must not be negative, got {}",
          draw.temperature.value);
  require(draw.top_k.value >= 0, "top_k must not be negative, got {}", draw.top_k.value);
  require(draw.top_p.value > 0 && draw.top_p.value <= 1, "top_p must lie in (0, 1], got {}",
          draw.top_p.value);
  outputs[0] = {DType::i64, {shape[0]}};
}

std::int64_t draw_token(const Array& logits, const std::vector<std::int64_t>& row, Exact uniform,
                        Exact temperature, Exact top_k, Exact top_p) {
  std::vector<std::int64_t> kept = ranking(logits, row);
  const Exact largest = logits.values[row[kept[0]]];
  if (temperature == 0 || !std::isfinite(largest)) return kept[0];
  const auto weight = [&](std::int64_t token) {
    return std::exp((logits.values[row[token]] - largest) / temperature);
  };
  const auto total = [&] {
    return std::transform_reduce(kept.begin(), kept.end(), Exact{0}, std::plus{}, weight);
  };

  if (top_k > 0) kept.resize(std::min(kept.size(), static_cast<std::size_t>(top_k)));
  std::size_t count = 0;
  for (Exact missing = top_p * total(); count < kept.size() && missing > 0; ++count) {
    missing -= weight(kept[count]);
  }
  kept.resize(count);

  std::ranges::sort(kept);
  Exact remaining = uniform * total();
  for (const std::int64_t token : kept) {
    remaining -= weight(token);
    if (remaining < 0) return token;
  }
  return kept.back();
}

void reference_sample(Inputs inputs, const void* erased, Outputs outputs) {
  const auto& options = options_of<SampleOptions>(erased);
  const auto rows = lines_along(1, inputs[0].shape);
  for (std::size_t b = 0; b < rows.size(); ++b) {
    const auto setting = [&](const Array& per_row, const auto& option) {
      return given(per_row) ? per_row.values[b] : static_cast<Exact>(*option.scalar);
    };
    outputs[0].values[b] = static_cast<Exact>(
        draw_token(inputs[0], rows[b], inputs[1].values[b], setting(inputs[2], options.temperature),
                   setting(inputs[3], options.top_k), setting(inputs[4], options.top_p)));
  }
}

Sample draws(SampleInput logits, const SampleOptions& options,
             const std::vector<SampleInput>& settings = {}) {
  const SampleInput uniform{DType::f32, {logits.shape[0]}, [](Random& random, std::int64_t) {
                              return static_cast<Exact>(random.uniform());
                            }};
  Sample result = sample({batched(std::move(logits)), batched(uniform)}, options);
  for (const SampleInput& setting : settings) result.inputs.push_back(batched(setting));
  return result;
}

Operator sample_operator() {
  const auto setting = [](std::string name) {
    return experimental::Input{.name = std::move(name), .keyed = false, .optional = true};
  };
  return {
      .name = "sample",
      .summary = "Draws a token from each row of logits, after temperature, top-k and top-p",
      .inputs = {{"logits"},
                 {.name = "uniform", .keyed = false},
                 setting("temperature"),
                 setting("top_k"),
                 setting("top_p")},
      .outputs = {"tokens"},
      .parameters = {parameter("temperature", &SampleOptions::temperature),
                     parameter("top_k", &SampleOptions::top_k),
                     parameter("top_p", &SampleOptions::top_p)},
      .make_options = make_options<SampleOptions>,
      .signatures = uniform_signatures(kFloats, 1, DType::i64),
      .infer = infer_sample,
      .reference = reference_sample,
      .samples = [](const Signature& dtypes) -> Samples {
        const DType t = dtypes[0];
        // Peaked rows, so that no draw falls within rounding of the border between two tokens.
        const SampleInput logits = random_input(t, {6, 3001}, 4);
        return {
            draws(logits, {}),
            draws(logits, {.temperature = 0}),
            draws(logits, {.temperature = 0.7, .top_k = 40, .top_p = 0.9}),
            draws(tied_input(t, {8, 50}), {.top_k = 7, .top_p = 0.8}),
            draws(fixed_input(t, {4, 3}, {1, kNan, 2, -kInfinity, 0, 0, 1, kInfinity}), {}),
            draws(logits, {},
                  {fixed_input(DType::f32, {6}, {0, 1.5, 0.5}),
                   fixed_input(DType::i32, {6}, {0, 1, 9000, 25}), fixed_input(t, {6}, {1, 0.5})}),
            draws(random_input(t, {0, 5}), {})};
      },
      .benchmarks = [](const Signature& t) -> Samples {
        return {draws(random_input(t[0], {1, 128256}, 3), {.top_k = 40, .top_p = 0.9})};
      },
  };
}

}  // namespace

std::vector<Operator> sampling_operators() { return {topk(), sample_operator()}; }

}  // namespace stoker::ops
