// Rows of a table that is quantised or packed.
#include <array>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/matmul/panels.hpp"
#include "backends/cpu/nf4.hpp"
#include "backends/cpu/quantization.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/decode.hpp"
#include "ops/index_map.hpp"
#include "ops/quant.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cpu {
namespace {

/// Calls `fetch(id, line)` to fill each line of the output.
template <class Fetch>
void look_up(const Call& call, const Fetch& fetch) {
  const Tensor& ids = call.input(1);
  const LoopNest id_nest(ids.shape(), {ids.strides()});
  const Lines out(call.output(), -1);
  const std::int64_t vocabulary = call.input(0).shape()[0];
  parallel_for_each(
      threads_of(call), out.count(), grain_for(out.length()), [&](std::int64_t i, int /*worker*/) {
        fetch(checked_index(run_of(ids, id_nest, 0, i), vocabulary, "embedding: id"), out[i]);
      });
}

std::optional<Format> table_format(const Call& call) {
  return ops::format_if_any(call.input(0), call.options<EmbeddingOptions>().format);
}

/// Packing leaves NF4 as it is.
void embed_nf4(const Call& call) {
  const ops::Nf4Scales scales(call);
  const Lines table(call.input(0), -1);
  const Lines absmax(scales.absmax, -1);
  look_up(call, [&](std::int64_t id, const Line& out) {
    dequantize_nf4_line(scales, absmax[id], table[id], out);
  });
}

void embed_plain(const Call& call) {
  const Lines table(call.input(0), -1);
  const std::optional<Format> format = table_format(call);
  if (format == Format::nf4) {
    embed_nf4(call);
    return;
  }
  look_up(call, [&](std::int64_t id, const Line& out) {
    dequantize_line(*format, table[id], out, table.length());
  });
}

Line elements_at(const Panels& table, std::int64_t k, std::int64_t n, std::int64_t stride) {
  return {const_cast<std::byte*>(table.element(k, n)), table.dtype(), stride};
}

void copy_packed_row(const Panels& table, std::int64_t k, const Line& out) {
  for (std::int64_t n = 0; n < table.columns(); n += kPanelColumns) {
    convert(elements_at(table, k, n, table.unit_depth()), out.from(n),
            std::min<std::int64_t>(kPanelColumns, table.columns() - n));
  }
}

void copy_packed_column(const Panels& table, std::int64_t n, const Line& out) {
  const std::int64_t rows = table.unit_depth();
  for (std::int64_t k = 0; k < std::min(rows, table.depth()); ++k) {
    Line every_unit = out.from(k);
    every_unit.stride *= rows;
    convert(elements_at(table, k, n, rows * kPanelColumns), every_unit,
            ceil_div(table.depth() - k, rows));
  }
}

void decode_packed_column(const Panels& table, std::int64_t n, const Line& out) {
  constexpr std::int64_t kDepth = kLongestBlock;
  alignas(kCacheLine) std::array<float, kDepth * kPanelColumns> decoded;
  const PanelDecoder<float> decode = block_decoder(*table.format());
  for (std::int64_t k = 0; k < table.depth(); k += kDepth) {
    const std::int64_t depth = std::min(kDepth, table.depth() - k);
    decode(table.strip({n / kPanelColumns, 0}, k, depth, nullptr).data, depth, decoded.data());
    convert(Line::over(&decoded[n % kPanelColumns], kPanelColumns), out.from(k), depth);
  }
}

void embed_packed(const Call& call) {
  if (table_format(call) == Format::nf4) {
    embed_nf4(call);
    return;
  }
  const Panels table(call.input(0), table_format(call));
  auto* fetch =
      experimental::packing_of(call.input(0))->transposed ? copy_packed_column : copy_packed_row;
  if (table.format()) fetch = decode_packed_column;
  look_up(call, [&](std::int64_t id, const Line& out) { fetch(table, id, out); });
}

}  // namespace

void add_embedding(Table& table) {
  add_rows(table, with_function(exacting_row("embedding", "lines"), embed_plain),
           ops::decodes_table);
  add_rows(table, with_function(weight_row("embedding", "lines", true), embed_packed),
           [](const Signature& dtypes) { return is_float(dtypes.back()); });
}

}  // namespace stoker::cpu
