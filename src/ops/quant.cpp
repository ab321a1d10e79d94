#include "ops/quant.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kit.hpp"
#include "ops/nf4.hpp"

namespace stoker::ops {
namespace {

void infer_quantize(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& x = call.input(0);
  const Format format = format_of(x, call.options<QuantizeOptions>().format);
  check_nf4_operands(call, format);
  const auto [weights, bytes] = block_size(format);
  require(x.rank() >= 1 && x.shape()[-1] % weights == 0,
          "{} needs rows that are a multiple of {} long, got {}", format, weights, x.shape());
  outputs[0] = {DType::u8, x.shape()};
  outputs[0].shape[-1] = x.shape()[-1] / weights * bytes;
  if (format != Format::nf4) return;
  outputs[1] = {DType::f32, x.shape()};
  outputs[1].shape[-1] /= *call.options<QuantizeOptions>().block_size;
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
  const auto& given = options_of<QuantizeOptions>(options);
  const Format format = *given.format;
  if (format == Format::nf4)
    return judge_nf4(inputs[0], *given.block_size, given.low_first, actual);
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

Samples quantize_samples(const Signature& t) {
  Samples samples;
  const auto add = [&](const QuantizeOptions& options, std::int64_t width) {
    samples.push_back(sample({batched(random_input(t[0], {3, 2, 3 * width}))}, options));
    samples.push_back(sample({fixed_input(t[0], {width}, {0})}, options));
    samples.push_back(sample({random_input(t[0], {0, width})}, options));
  };
  for (const Format format : formats_sampled(t[0], kFloats)) add({format}, 256);
  add({Format::nf4, 64}, 384);
  add({Format::nf4, 3, true}, 378);
  return samples;
}

Operator quantize() {
  return {
      .name = "quantize",
      .summary =
          "Encodes rows of floats as blocks of a quantised format; nf4's codes come with "
          "the largest magnitude of each `block_size` weights",
      .inputs = {{"x"}},
      .outputs = {"w", "absmax"},
      .outputs_asked = [](const Call& call) -> std::size_t {
        return call.options<QuantizeOptions>().format == Format::nf4 ? 2 : 1;
      },
      .parameters = {parameter("format", &QuantizeOptions::format),
                     parameter("block_size", &QuantizeOptions::block_size),
                     parameter("low_first", &QuantizeOptions::low_first)},
      .make_options = make_options<QuantizeOptions>,
      .signatures = uniform_signatures(kFloats, 1, DType::u8),
      .infer = infer_quantize,
      .judge = judge_quantize,
      .samples = quantize_samples,
      .benchmarks =
          [](const Signature& t) {
            const SampleInput x = random_input(t[0], {1024, 4096});
            Samples samples;
            for (const Format format : kFormats)
              samples.push_back(sample({x}, QuantizeOptions{format}));
            samples.push_back(sample({x}, QuantizeOptions{Format::nf4, 64}));
            return samples;
          },
  };
}

Sample nf4_sample(DType to, const Dims& shape, std::int64_t block_size, bool low_first = false) {
  const auto [codes, absmax] = nf4_inputs(shape[0], shape[1], block_size);
  return sample({batched(codes), batched(absmax)},
                DequantizeOptions{Format::nf4, to, {}, block_size, low_first});
}

Samples dequantize_samples(std::span<const Format> formats, DType to,
                           std::initializer_list<Dims> shapes) {
  Samples samples;
  for (const Dims& shape : shapes) {
    for (const Format format : formats) {
      samples.push_back(sample({batched(quantised_input(format, shape[0], shape[1]))},
                               DequantizeOptions{format, to}));
    }
    samples.push_back(nf4_sample(to, {shape[0], round_up(shape[1], 64)}, 64));
  }
  return samples;
}

Operator dequantize() {
  std::vector<Signature> signatures;
  for (const DType to : kFloats) signatures.push_back({DType::u8, to});
  return {
      .name = "dequantize",
      .summary =
          "Decodes blocks of a quantised format, exactly in f32; nf4 takes `absmax` and "
          "`block_size`",
      .inputs = {{"w"}, {.name = "absmax", .keyed = false, .optional = true}},
      .parameters = {parameter("format", &DequantizeOptions::format),
                     parameter("to", &DequantizeOptions::to),
                     parameter("block_size", &DequantizeOptions::block_size),
                     parameter("low_first", &DequantizeOptions::low_first)},
      .make_options = make_options<DequantizeOptions>,
      .signatures = signatures,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            const Tensor& w = call.input(0);
            const auto& options = call.options<DequantizeOptions>();
            const std::int64_t width = decoded_width(w, format_of(w, options.format));
            check_nf4_operands(call, options.format);
            outputs[0] = {options.to, w.shape()};
            outputs[0].shape[-1] = width;
          },
      .reference =
          [](Inputs inputs, const void* erased, Outputs outputs) {
            const auto& options = options_of<DequantizeOptions>(erased);
            outputs[0].values = options.format == Format::nf4
                                    ? decode_nf4(inputs[0], inputs[1], options.low_first).values
                                    : decode(inputs[0], *options.format).values;
          },
      .samples =
          [](const Signature& t) {
            Samples samples =
                dequantize_samples(formats_sampled(t[1], kFloats), t[1], {{5, 700}, {0, 32}});
            samples.push_back(nf4_sample(t[1], {3, 1152}, 96, true));
            samples.push_back(nf4_sample(t[1], {3, 1110}, 37, true));
            return samples;
          },
      .benchmarks =
          [](const Signature& t) { return dequantize_samples(kFormats, t[1], {{4096, 4096}}); },
  };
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

std::vector<Operator> quant_operators() { return {quantize(), dequantize()}; }

}  // namespace stoker::ops
