#include <algorithm>
#include <cmath>

#include "ops/kit.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::ops {
namespace {

Exact cast_value(Exact value, DType from, const CastOptions& options) {
  const DType to = *options.to;
  if (from == to) return value;
  if (is_integer(from) && is_integer(to)) return wrap_to(to, static_cast<WideInteger>(value));
  if (is_half(to) || to == DType::f8e4m3) value = round_to(DType::f32, value);
  if (to == DType::f8e4m3 && options.saturate && !std::isnan(value)) {
    value = std::clamp(value, lowest_value(to), highest_value(to));
  }
  return round_to(to, value);
}

Samples cast_samples(const Signature& dtypes) {
  const DType from = dtypes[0];
  const DType to = dtypes[1];
  std::vector<Exact> edges = special_values(from);
  for (const Exact edge : special_values(to)) {
    // Each edge of the target, and what rounds or truncates to either side of it.
    edges.insert(edges.end(), {edge, edge / 2, edge * 1.5L, edge * 1.001L, edge * 1.04L, edge + 1});
  }
  edges.insert(edges.end(), {0.5, -0.9, 2.5, 257, 259, 464, 465, 2049, 2051, 16777217, 16842753});
  Samples samples{sample({batched(random_input(from, {3, 45}, 50))}, CastOptions{to}),
                  sample({fixed_input(from, {std::ssize(edges)}, edges)}, CastOptions{to}),
                  sample({random_input(from, {0})}, CastOptions{to})};
  if (to == DType::f8e4m3) samples.push_back(sample(samples[1].inputs, CastOptions{to, true}));
  return samples;
}

Operator cast() {
  std::vector<Signature> pairs;
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) pairs.push_back({from, to});
  }
  return {
      .name = "cast",
      .summary = "The values in another dtype",
      .inputs = {{"x"}},
      .parameters = {parameter("to", &CastOptions::to),
                     parameter("saturate", &CastOptions::saturate)},
      .make_options = make_options<CastOptions>,
      .signatures = pairs,
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            const auto& options = call.options<CastOptions>();
            require(options.to.has_value(), "the option `to` is required");
            require(!options.saturate || options.to == DType::f8e4m3,
                    "`saturate` applies to f8e4m3 only, got {}", *options.to);
            outputs[0] = {*options.to, call.input(0).shape()};
          },
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            std::ranges::transform(inputs[0].values, outputs[0].values.begin(), [&](Exact value) {
              return cast_value(value, inputs[0].dtype, options_of<CastOptions>(options));
            });
          },
      .samples = cast_samples,
      .benchmarks = [](const Signature& dtypes) -> Samples {
        if (dtypes[0] == dtypes[1] || !is_float(dtypes[0]) || !is_float(dtypes[1])) return {};
        return {sample({random_input(dtypes[0], {4096, 4096})}, CastOptions{dtypes[1]})};
      },
  };
}

}  // namespace

std::vector<Operator> cast_operators() { return {cast()}; }

}  // namespace stoker::ops
