#include "ops/quant.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

Format format_option(const void* options) { return *options_of<QuantOptions>(options).format; }

void infer_quantize(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& x = call.input(0);
  const Format format = format_of(x, call.options<QuantOptions>().format);
  const auto [weights, bytes] = block_size(format);
  require(x.rank() >= 1 && x.shape()[-1] % weights == 0,
          "{} needs rows that are a multiple of {} long, got {}", format, weights, x.shape());
  outputs[0] = {DType::u8, x.shape()};
  outputs[0].shape[-1] = x.shape()[-1] / weights * bytes;
}

/// The values that a group would be rounded to with no search: they just span it.
std::vector<Exact> plain_levels(std::span<const Exact> group, const quant::Layout& layout) {
  const auto [lowest, highest] = std::ranges::minmax(group);
  const Exact extreme = -lowest > highest ? lowest : highest;
  const int least = std::max(layout.has_book() ? layout.book[0] : layout.codes.lowest(), -127);
  Exact origin = 0;
  Exact step = 0;
  if (layout.affine) {
    origin = layout.has_steps() ? std::min<Exact>(lowest, 0) : lowest;
    step = (highest - origin) / layout.codes.highest();
  } else if (layout.d_type == quant::ScaleType::power_of_two) {
    step = std::exp2(std::floor(std::log2(std::abs(extreme))) - 3);
  } else {
    step = extreme / least;
  }
  std::vector<Exact> levels;
  for (int code = layout.codes.lowest(); code <= layout.codes.highest(); ++code) {
    levels.push_back(origin + step * (layout.has_book() ? layout.book[code] : code));
  }
  return levels;
}

Exact plain_rounding_error(std::span<const Exact> group, const quant::Layout& layout) {
  const std::vector<Exact> levels = plain_levels(group, layout);
  Exact error = 0;
  for (const Exact x : group) {
    const auto distance = [x](Exact level) { return std::abs(level - x); };
    error += std::pow(distance(std::ranges::min(levels, {}, distance)), 2);
  }
  return error;
}

/// An encoding may be 2% worse than plain rounding, which is what the simple formats are defined
/// by.
double judge_quantize(Inputs inputs, const void* options, const Array& actual) {
  const Format format = format_option(options);
  const std::vector<Exact>& x = inputs[0].values;
  const Array decoded = decode(actual, format);
  const quant::Layout& layout = layout_of(format);
  const std::size_t group = layout.has_steps() ? layout.group : layout.weights;
  Exact error = 0;
  Exact plain_error = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    error += std::pow(decoded.values[i] - x[i], 2);
    if (i % group == 0) plain_error += plain_rounding_error({&x[i], group}, layout);
  }
  return error == 0 ? 0 : static_cast<double>(std::sqrt(error / plain_error) / 1.02);
}

template <class Make>
Samples for_each_format(std::span<const Format> formats, Make make) {
  Samples samples;
  for (const Format format : formats) {
    for (Sample& made : make(format)) samples.push_back(std::move(made));
  }
  return samples;
}

Operator quantize() {
  return {
      .name = "quantize",
      .summary = "Encodes rows of floats as blocks of a quantised format",
      .inputs = {{"x"}},
      .outputs = {"w"},
      .parameters = {parameter("format", &QuantOptions::format)},
      .make_options = make_options<QuantOptions>,
      .signatures = uniform_signatures(kFloats, 1, DType::u8),
      .infer = infer_quantize,
      .judge = judge_quantize,
      .samples =
          [](const Signature& t) {
            return for_each_format(formats_sampled(t[0], kFloats), [&](Format format) -> Samples {
              return {sample({batched(random_input(t[0], {3, 2, 768}))}, QuantOptions{format}),
                      sample({fixed_input(t[0], {256}, {0})}, QuantOptions{format}),
                      sample({random_input(t[0], {0, 256})}, QuantOptions{format})};
            });
          },
      .benchmarks =
          [](const Signature& t) {
            return for_each_format(kFormats, [&](Format format) -> Samples {
              return {sample({random_input(t[0], {1024, 4096})}, QuantOptions{format})};
            });
          },
  };
}

Samples dequantize_samples(std::span<const Format> formats, DType to,
                           std::initializer_list<Dims> shapes) {
  return for_each_format(formats, [&](Format format) {
    Samples samples;
    for (const Dims& shape : shapes) {
      samples.push_back(sample({batched(quantised_input(format, shape[0], shape[1]))},
                               DequantizeOptions{format, to}));
    }
    return samples;
  });
}

Operator dequantize() {
  std::vector<Signature> signatures;
  for (const DType to : kFloats) signatures.push_back({DType::u8, to});
  return {
      .name = "dequantize",
      .summary = "Decodes blocks of a quantised format, exactly in f32",
      .inputs = {{"w"}},
      .parameters = {parameter("format", &DequantizeOptions::format),
                     parameter("to", &DequantizeOptions::to)},
      .make_options = make_options<DequantizeOptions>,
      .signatures = signatures,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            const Tensor& w = call.input(0);
            const auto& options = call.options<DequantizeOptions>();
            const std::int64_t width = decoded_width(w, format_of(w, options.format));
            outputs[0] = {options.to, w.shape()};
            outputs[0].shape[-1] = width;
          },
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            outputs[0].values =
                decode(inputs[0], *options_of<DequantizeOptions>(options).format).values;
          },
      .samples =
          [](const Signature& t) {
            return dequantize_samples(formats_sampled(t[1], kFloats), t[1], {{5, 700}, {0, 32}});
          },
      .benchmarks =
          [](const Signature& t) { return dequantize_samples(kFormats, t[1], {{4096, 4096}}); },
  };
}

/// `term(x, w)` summed over K, for each row of `x` and each of the decoded `w`.
template <class Term>
std::vector<Exact> sum_products(const Array& x, const Array& w, Term term) {
  const std::int64_t rows = element_count(leading(x.shape, x.shape.size() - 1));
  const std::int64_t depth = w.shape[1];
  std::vector<Exact> sums;
  for (std::int64_t m = 0; m < rows; ++m) {
    for (std::int64_t n = 0; n < w.shape[0]; ++n) {
      Exact sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) {
        sum += term(x.values[m * depth + k], w.values[n * depth + k]);
      }
      sums.push_back(sum);
    }
  }
  return sums;
}

std::vector<Exact> rounding_allowance(Inputs inputs, const void* options) {
  const Format format = format_option(options);
  const std::int64_t block = block_size(format).weights;
  Array maxima = inputs[0];
  for (auto first = maxima.values.begin(); first != maxima.values.end(); first += block) {
    Exact largest = 0;
    std::for_each_n(first, block, [&](Exact x) { largest = std::max(largest, std::abs(x)); });
    std::fill_n(first, block, largest);
  }
  return sum_products(maxima, decode(inputs[1], format),
                      [](Exact largest, Exact w) { return std::abs(w) * largest / 254; });
}

/// Each of `shapes` is x's leading axes, then the least K, then N.
Samples matmul_samples(std::span<const Format> formats, DType dtype,
                       std::initializer_list<Dims> shapes) {
  return for_each_format(formats, [&](Format format) {
    Samples samples;
    for (const Dims& shape : shapes) {
      Dims x = leading(shape, shape.size() - 1);
      x[-1] = round_up(x[-1], block_size(format).weights);
      samples.push_back(
          sample({batched(random_input(dtype, x)), quantised_input(format, shape[-1], x[-1])},
                 QuantOptions{format}));
    }
    return samples;
  });
}

Operator matmul_quant() {
  std::vector<Signature> signatures;
  for (const DType dtype : kFloats.last(3)) signatures.push_back({dtype, DType::u8, dtype});
  return {
      .name = "matmul_quant",
      .summary = "x times the transpose of a quantised weight",
      .inputs = {{"x"}, {.name = "w", .packable = true}},
      .parameters = {parameter("format", &QuantOptions::format)},
      .make_options = make_options<QuantOptions>,
      .signatures = signatures,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            const QuantMatmulCall product(call);
            outputs[0] = {product.x.dtype(), product.x.shape()};
            outputs[0].shape[-1] = product.n;
          },
      .cost = product_cost,
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            outputs[0].values = sum_products(inputs[0], decode(inputs[1], format_option(options)),
                                             std::multiplies{});
          },
      .error_limit =
          [](const Signature& dtypes) {
            return ErrorBound{.relative = summation_bound(dtypes).relative,
                              .rounds_activations = true};
          },
      .rounding_allowance = rounding_allowance,
      .samples =
          [](const Signature& t) {
            Samples samples = matmul_samples(
                formats_sampled(t[0], kFloats.last(3)), t[0],
                {{3, 32, 5}, {1, 1312, 83}, {5, 576, 48}, {2, 19, 288, 67}, {2, 0, 3}, {0, 32, 4}});
            for (Sample& each : samples) {
              // Rounding to 8 bits must neither lose a NaN nor divide a block of zeros by its
              // maximum.
              SampleInput& x = each.inputs[0];
              if (x.shape[0] != 3) continue;
              x.draw = [width = x.shape[1]](Random& random, std::int64_t i) -> Exact {
                return i == 7 ? kNan : i / width == 1 ? 0 : random.normal();
              };
            }
            return samples;
          },
      .benchmarks =
          [](const Signature& t) {
            return matmul_samples(kFormats, t[0], {{1, 4096, 14336}, {512, 4096, 4096}});
          },
  };
}

std::int64_t checked_depth(const Tensor& x, const Tensor& w, Format format) {
  require(w.rank() == 2, "w must be [N, bytes], got {}", w.shape());
  const std::int64_t depth = decoded_width(w, format);
  require(x.rank() >= 1 && x.shape()[-1] == depth,
          "x must be [..., {}] to meet a {} weight of {} bytes a row, got {}", depth, format,
          w.shape()[1], x.shape());
  return depth;
}

}  // namespace

std::vector<Format> formats_sampled(DType dtype, std::span<const DType> dtypes) {
  std::vector<Format> formats;
  for (std::size_t i = 0; i < kFormats.size(); ++i) {
    if (dtypes[i % dtypes.size()] == dtype) formats.push_back(kFormats[i]);
  }
  return formats;
}

std::optional<Format> format_if_any(const Tensor& weight, std::optional<Format> option) {
  require(option != Format::nf4, "nf4 has no kernels");
  const std::optional<experimental::Packing> packing = experimental::packing_of(weight);
  if (!packing) return option;
  if (option && option != packing->format) {
    fail(ErrorCode::invalid_argument, "the format is given as {}, but the weight was packed as {}",
         *option, packing->format ? to_string(*packing->format) : to_string(weight.dtype()));
  }
  return packing->format;
}

Format format_of(const Tensor& weight, std::optional<Format> option) {
  const std::optional<Format> format = format_if_any(weight, option);
  require(format.has_value(), "the option `format` is required");
  return *format;
}

std::int64_t decoded_width(const Tensor& weight, Format format) {
  const auto [weights, bytes] = block_size(format);
  require(weight.dtype() == DType::u8 && weight.rank() >= 1 && weight.shape()[-1] % bytes == 0,
          "a {} weight is u8 with rows of whole {}-byte blocks, got {} {}", format, bytes,
          weight.dtype(), weight.shape());
  return weight.shape()[-1] / bytes * weights;
}

QuantMatmulCall::QuantMatmulCall(const Call& call)
    : x(call.input(0)),
      w(call.input(1)),
      format(format_of(w, call.options<QuantOptions>().format)),
      k(checked_depth(x, w, format)),
      m(element_count(leading(x.shape(), x.rank() - 1))),
      n(w.shape()[0]) {}

std::vector<Operator> quant_operators() { return {quantize(), dequantize(), matmul_quant()}; }

}  // namespace stoker::ops
