// The products with a quantised weight.
#include <algorithm>
#include <cmath>

#include "ops/kit.hpp"
#include "ops/nf4.hpp"
#include "ops/quant.hpp"

namespace stoker::ops {
namespace {

Format format_option(const void* options) { return *options_of<QuantOptions>(options).format; }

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
  Samples samples;
  for (const Format format : formats) {
    for (const Dims& shape : shapes) {
      Dims x = leading(shape, shape.size() - 1);
      x[-1] = round_up(x[-1], block_size(format).weights);
      samples.push_back(
          sample({batched(random_input(dtype, x)), quantised_input(format, shape[-1], x[-1])},
                 QuantOptions{format}));
    }
  }
  return samples;
}

std::vector<Signature> product_signatures() {
  std::vector<Signature> signatures;
  for (const DType dtype : kFloats.last(3)) signatures.push_back({dtype, DType::u8, dtype});
  return signatures;
}

void infer_product(const Call& call, std::span<TensorSpec> outputs) {
  const QuantMatmulCall product(call);
  if (product.format == Format::nf4) check_nf4_operands(call, Format::nf4);
  outputs[0] = {product.x.dtype(), product.x.shape()};
  outputs[0].shape[-1] = product.n;
}

Operator matmul_quant() {
  return {
      .name = "matmul_quant",
      .summary = "x times the transpose of a quantised weight",
      .inputs = {{"x"}, {.name = "w", .packable = true}},
      .parameters = {parameter("format", &QuantOptions::format)},
      .make_options = make_options<QuantOptions>,
      .signatures = product_signatures(),
      .infer = infer_product,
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
                {{3, 32, 5}, {1, 4384, 35}, {5, 576, 48}, {2, 19, 288, 67}, {2, 0, 3}, {0, 32, 4}});
            for (Sample& each : samples) {
              // Rounding to 8 bits must neither lose a NaN nor divide a block of zeros by its
              // maximum.
              SampleInput& x = each.inputs[0];
              if (x.shape[0] != 3) continue;
              x.draw = [width = x.shape[1]](Random& random, std::int64_t i) -> Exact {
                return i == 7 ? kNan : i / width == 1 ? 0 : random.normal();
              };
            }
            // More rows than a large GPU takes in one round.
            samples.push_back(matmul_samples(std::array{Format::q4_0}, t[0], {{1, 64, 4301}})[0]);
            return samples;
          },
      .benchmarks =
          [](const Signature& t) {
            return matmul_samples(kFormats, t[0], {{1, 4096, 14336}, {512, 4096, 4096}});
          },
  };
}

/// `shape` is x's, then N.
Sample nf4_sample(DType dtype, const Dims& shape, const Nf4Options& options) {
  const auto [codes, absmax] = nf4_inputs(shape[-1], shape[-2], *options.block_size);
  return sample({batched(random_input(dtype, leading(shape, shape.size() - 1))), codes, absmax},
                options);
}

Operator matmul_nf4() {
  return {
      .name = "matmul_nf4",
      .summary =
          "x times the transpose of a weight of NF4 codes, scaled by `absmax` for each "
          "`block_size` of them",
      .inputs = {{"x"}, {.name = "w", .packable = true}, {.name = "absmax", .keyed = false}},
      .parameters = {parameter("block_size", &Nf4Options::block_size),
                     parameter("low_first", &Nf4Options::low_first)},
      .make_options = make_options<Nf4Options>,
      .signatures = product_signatures(),
      .infer = infer_product,
      .cost = product_cost,
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            const Array w =
                decode_nf4(inputs[1], inputs[2], options_of<Nf4Options>(options).low_first);
            outputs[0].values = sum_products(inputs[0], w, std::multiplies{});
          },
      .error_limit = summation_bound,
      .samples =
          [](const Signature& t) {
            Samples samples{nf4_sample(t[0], {1, 1344, 83}, {64}),
                            nf4_sample(t[0], {5, 512, 13}, {256, true}),
                            nf4_sample(t[0], {2, 19, 288, 107}, {96}),
                            nf4_sample(t[0], {3, 70, 5}, {7}),
                            nf4_sample(t[0], {2, 0, 3}, {64}),
                            nf4_sample(t[0], {0, 64, 4}, {64})};
            samples[1].inputs[0] = with_value(samples[1].inputs[0], 7, kNan);
            return samples;
          },
      .benchmarks = [](const Signature& t) -> Samples {
        return {nf4_sample(t[0], {1, 4096, 14336}, {64}),
                nf4_sample(t[0], {512, 4096, 4096}, {64})};
      },
  };
}

/// Only matmul_nf4 has a third input.
Format checked_format(const Call& call) {
  if (call.inputs.size() > 2) return format_of(call.input(1), Format::nf4);
  const Format format = format_of(call.input(1), call.options<QuantOptions>().format);
  require(format != Format::nf4, "nf4 needs its scales; use matmul_nf4");
  return format;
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

QuantMatmulCall::QuantMatmulCall(const Call& call)
    : x(call.input(0)),
      w(call.input(1)),
      format(checked_format(call)),
      k(checked_depth(x, w, format)),
      m(element_count(leading(x.shape(), x.rank() - 1))),
      n(w.shape()[0]) {}

std::vector<Operator> quant_matmul_operators() { return {matmul_quant(), matmul_nf4()}; }

}  // namespace stoker::ops
