#include "ops/nf4.hpp"

#include <algorithm>
#include <cmath>

#include "core/left_out.hpp"
#include "ops/kit.hpp"
#include "ops/quant/nf4.hpp"
#include "stoker/ops/movement.hpp"
#include "stoker/ops/quant.hpp"

namespace stoker::ops {
namespace {

/// The options of these operators differ, but for their NF4 fields.
Nf4Options nf4_options(const Call& call) {
  const auto fields = [](const auto& options) {
    return Nf4Options{options.block_size, options.low_first};
  };
  const std::string& op = call.op->name;
  if (op == "quantize") return fields(call.options<QuantizeOptions>());
  if (op == "dequantize") return fields(call.options<DequantizeOptions>());
  if (op == "embedding") return fields(call.options<EmbeddingOptions>());
  return call.options<Nf4Options>();
}

bool encodes(const Call& call) { return call.inputs.size() == 1; }

const Tensor& absmax_of(const Call& call) {
  if (!encodes(call)) return *call.inputs.back();
  return call.outputs.size() == 2 ? call.output(1) : left_out();
}

const Tensor& matrix_of(const Call& call) {
  return call.input(call.op->name == "matmul_nf4" ? 1 : 0);
}

Array largest_magnitudes(const Array& x, std::int64_t block_size) {
  Array absmax{DType::f32, x.shape};
  absmax.shape[-1] /= block_size;
  absmax.values.resize(x.values.size() / block_size);
  for (std::int64_t i = 0; i < std::ssize(x.values); ++i) {
    Exact& largest = absmax.values[i / block_size];
    largest = std::max(largest, round_to(DType::f32, std::abs(x.values[i])));
  }
  return absmax;
}

}  // namespace

Nf4Scales::Nf4Scales(const Call& call)
    : absmax(absmax_of(call)), width(matrix_of(call).shape()[-1] * (encodes(call) ? 1 : 2)) {
  const Nf4Options options = nf4_options(call);
  block_size = *options.block_size;
  low_first = options.low_first;
}

void check_nf4_operands(const Call& call, std::optional<Format> format) {
  const Nf4Options options = nf4_options(call);
  const Tensor& absmax = absmax_of(call);
  if (format != Format::nf4) {
    require(!options.block_size && !options.low_first && !absmax.defined(),
            "only nf4 takes `absmax`, `block_size` and `low_first`");
    return;
  }
  const Tensor& matrix = matrix_of(call);
  require(options.block_size.has_value(), "nf4 needs the option `block_size`");
  require(*options.block_size > 0, "block_size must be positive, got {}", *options.block_size);
  require(matrix.rank() >= 1, "nf4 needs rows, got the shape {}", matrix.shape());
  const Nf4Scales scales(call);
  require(scales.width % 2 == 0 && scales.width % scales.block_size == 0,
          "nf4 needs rows that are even and a multiple of block_size, {}, got {} weights",
          scales.block_size, scales.width);
  if (encodes(call)) return;
  require(absmax.defined(), "nf4 needs the input `absmax`");
  Dims shape = matrix.shape();
  shape[-1] = scales.width / scales.block_size;
  expect_dtype("absmax", absmax, std::array{DType::f32});
  expect_shape("absmax", absmax, shape);
}

std::array<SampleInput, 2> nf4_inputs(std::int64_t rows, std::int64_t width,
                                      std::int64_t block_size) {
  SampleInput codes = random_input(DType::u8, {rows, width / 2});
  codes.format = Format::nf4;
  return {
      codes,
      {DType::f32, {rows, width / block_size}, [](Random& random, std::int64_t /*index*/) -> Exact {
         return 0.02 + 0.1 * random.uniform();
       }}};
}

Array decode_nf4(const Array& codes, const Array& absmax, bool low_first) {
  Array decoded{DType::f32, codes.shape};
  decoded.shape[-1] *= 2;
  for (std::size_t k = 0; k < 2 * codes.values.size(); ++k) {
    const auto byte = static_cast<int>(codes.values[k / 2]);
    const int code = k % 2 == (low_first ? 1 : 0) ? byte / 16 : byte % 16;
    const Exact scale = absmax.values[k / (decoded.shape[-1] / absmax.shape[-1])];
    decoded.values.push_back(round_to(DType::f32, quant::kNf4Book[code] * scale));
  }
  return decoded;
}

double judge_nf4(const Array& x, std::int64_t block_size, bool low_first, const Array& actual) {
  const Array absmax = largest_magnitudes(x, block_size);
  if (actual.dtype == DType::f32) return actual.values == absmax.values ? 0 : HUGE_VAL;
  const Array decoded = decode_nf4(actual, absmax, low_first);
  double worst = 0;
  for (std::int64_t i = 0; i < std::ssize(x.values); ++i) {
    const Exact scale = absmax.values[i / block_size];
    const auto distance = [&](float entry) { return std::abs(entry * scale - x.values[i]); };
    const Exact least = distance(std::ranges::min(quant::kNf4Book, {}, distance));
    // Near a tie, either neighbour will do.
    const Exact excess = std::abs(decoded.values[i] - x.values[i]) - least;
    if (excess > 0) worst = std::max(worst, static_cast<double>(excess / (1e-6 * scale)));
  }
  return worst;
}

}  // namespace stoker::ops
