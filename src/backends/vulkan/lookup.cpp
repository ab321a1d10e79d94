// Rows that fetch, encode and decode weights, and packing.
#include <bit>

#include "backends/gpu/nf4.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/formats.hpp"
#include "backends/vulkan/movement.hpp"
#include "backends/vulkan/shader.hpp"
#include "ops/quant.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::vulkan {
namespace {

void decode_rows(const Call& call, Format format, const Tensor& ids) {
  if (format == Format::nf4 && !gpu::nf4_in_groups(call, call.input(0))) {
    decode_nf4_bytes(call, ids);
    return;
  }
  const Tensor& out = call.output();
  Shader shader(call, "dequantize.comp", {.any_dtypes = true});
  shader.define("ALIGNED", in_runs_of_four(out)).writes("Y", out).reads("IDS", ids);
  shader.reads_quantised(call.input(0), format).may_report(gpu::Fault::embedding);
  shader.index("count", out.numel() / out.shape()[-1]).cover(out.numel() / 4);
}

void run_embedding(const Call& call) {
  const std::optional<Format> format =
      ops::format_if_any(call.input(0), call.options<EmbeddingOptions>().format);
  if (format) {
    decode_rows(call, *format, call.input(1));
  } else {
    const auto [row, column] = gpu::matrix_strides(call.input(0));
    dispatch_move(call, ops::plan_embedding(call, row, column));
  }
}

/// A plain table is moved as bits.
Decline embedding_supports(const Call& call) {
  return call.input(0).dtype() == call.output().dtype() ? nullptr : needs_f64(call);
}

void run_dequantize(const Call& call) {
  decode_rows(call, *call.options<DequantizeOptions>().format, {});
}

void run_quantize(const Call& call) {
  const Tensor& x = call.input(0);
  const Format format = *call.options<QuantizeOptions>().format;
  if (format == Format::nf4) {
    quantize_nf4(call);
    return;
  }
  const Index blocks = x.numel() / block_size(format).weights;
  Shader shader(call, "quantize.comp", {.threads = 64, .any_dtypes = true});
  shader.define("FORMAT", layout_source(format)).writes("Y", call.output()).reads("X", x);
  shader.index("count", blocks).cover(blocks);
}

std::string source_of(const quant::Integers& integers) {
  const auto& [low, high, zero] = integers;
  return text("Integers(Field({}, {}, {}), Field({}, {}, {}), {})", low.at, low.bits, low.run,
              high.at, high.bits, high.run, zero);
}

std::string source_of(const quant::Layout& layout) {
  const auto book = std::bit_cast<std::array<std::uint32_t, 4>>(layout.book);
  return text("Layout({}, {}, {}, {}, {}, {}, uvec4({}u, {}u, {}u, {}u), {}, {}, {}, {}, {})",
              layout.weights, layout.bytes, layout.d_at, static_cast<int>(layout.d_type),
              layout.affine, source_of(layout.codes), book[0], book[1], book[2], book[3],
              layout.group, source_of(layout.steps), layout.sums_at, layout.header_bytes(),
              quant::packed_step_bytes(layout));
}

}  // namespace

const std::string& layout_source(Format format) {
  static const auto sources = [] {
    std::array<std::string, ops::kFormats.size()> all;
    for (std::size_t i = 0; i < all.size(); ++i)
      all[i] = source_of(ops::layout_of(ops::kFormats[i]));
    return all;
  }();
  return sources.at(static_cast<std::size_t>(format));
}

Tensor pack_weight(const Call& call, const Tensor& weight, std::optional<Format> format,
                   void* address) {
  if (!format) {
    const Tensor columns = weight.transpose(0, 1);
    dispatch_cast(call, Tensor::wrap(weight.device(), weight.dtype(), columns.shape(), address),
                  columns);
    return weight;
  }
  if (format == Format::nf4) {
    copy_into(Tensor::wrap(weight.device(), DType::u8, weight.shape(), address), weight);
    return weight;
  }
  Tensor blocks = fits(Layouts::rows, weight) ? weight : copy(weight);
  const auto bytes = static_cast<Index>(gpu::packed_size(weight, format));
  const gpu::QuantRows matrix(blocks, *format);
  Shader shader(call, "pack.comp");
  shader.writes("Y", Tensor::wrap(weight.device(), DType::u8, {bytes}, address));
  shader.reads_quantised(blocks, *format).cover(matrix.rows * matrix.groups);
  return blocks;
}

void add_lookup_rows(Table& table) {
  const auto row = [](const char* op, const char* name, Decline (*supports)(const Call&),
                      void (*run)(const Call&)) {
    return experimental::Kernel{.op = op,
                                .backend = Backend::vulkan,
                                .name = name,
                                .guarantee = kExacting,
                                .efficiency = {0.5, 0.5},
                                .supports = supports,
                                .run = run};
  };
  add_rows(table, row("embedding", "gather", embedding_supports, run_embedding),
           ops::decodes_table);
  experimental::Kernel packed =
      row("embedding", "gather_packed", embedding_supports, run_embedding);
  packed.packed = true;
  add_rows(table, packed, [](const Signature& dtypes) { return is_float(dtypes[1]); });
  add_rows(table, row("dequantize", "groups", needs_f64, run_dequantize));
  add_rows(table, row("quantize", "thread_per_block", needs_f64, run_quantize));
}

}  // namespace stoker::vulkan
