// Rows that fetch, encode and decode weights.
#include "backends/cuda/families.hpp"
#include "backends/cuda/movement.hpp"
#include "backends/cuda/packing.hpp"
#include "ops/quant.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cuda {
namespace {

/// `ids` is dense, so any rank reads as a vector.
Scalars flat_ids(const Tensor& ids) { return {ids.data(), 1, static_cast<Type>(ids.dtype())}; }

void run_embedding(const Call& call) {
  const Tensor& table = call.input(0);
  const std::optional<Format> format =
      ops::format_if_any(table, call.options<EmbeddingOptions>().format);
  if (!format) {
    const auto [row, column] = gpu::matrix_strides(table);
    launch_move(call, ops::plan_embedding(call, row, column));
    return;
  }
  launch_decode(call, {call, table, *format}, call.output().dtype(),
                {.out = call.output().data(),
                 .ids = flat_ids(call.input(1)),
                 .count = call.input(1).numel()});
}

void run_dequantize(const Call& call) {
  const QuantWeight weight(call, call.input(0), *call.options<DequantizeOptions>().format);
  launch_decode(call, weight, call.output().dtype(),
                {.out = call.output().data(), .count = weight.matrix.rows});
}

void quantize_nf4(const Call& call) {
  const Tensor& x = call.input(0);
  const Nf4EncodeArguments args{call.output().data(), x.data(), x.numel(), nf4_scales(call)};
  launch(call, program("nf4.cu", "nf4_absmax", x.dtype()),
         Grid::covering(8 * call.output(1).numel()), args);
  launch(call, program("nf4.cu", "nf4_codes", x.dtype()), Grid::covering(x.numel() / 2), args);
}

void run_quantize(const Call& call) {
  const Tensor& x = call.input(0);
  const Format format = *call.options<QuantizeOptions>().format;
  if (format == Format::nf4) {
    quantize_nf4(call);
    return;
  }
  const Index blocks = x.numel() / block_size(format).weights;
  launch(call, program("quant.cu", "quantize", static_cast<int>(format), x.dtype()),
         {ceil_div(blocks, 64), 64}, EncodeArguments{call.output().data(), x.data(), blocks});
}

}  // namespace

void add_lookup_rows(Table& table) {
  const auto row = [](const char* op, const char* name, bool packed, void (*run)(const Call&)) {
    return experimental::Kernel{.op = op,
                                .backend = Backend::cuda,
                                .name = name,
                                .guarantee = kExacting,
                                .packed = packed,
                                .efficiency = {0.5, 0.6},
                                .run = run};
  };
  add_rows(table, row("embedding", "gather", false, run_embedding), ops::decodes_table);
  add_rows(table, row("embedding", "gather_packed", true, run_embedding),
           [](const Signature& dtypes) { return is_float(dtypes[1]); });
  add_rows(table, row("dequantize", "groups", false, run_dequantize));
  add_rows(table, row("quantize", "thread_per_block", false, run_quantize));
}

}  // namespace stoker::cuda
