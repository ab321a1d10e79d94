// NF4: its encoder, its decoder for any block size, and its product with a few rows.
#include <algorithm>

#include "backends/gpu/nf4.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/formats.hpp"
#include "backends/vulkan/matvec.hpp"
#include "core/names.hpp"
#include "ops/quant/nf4.hpp"

namespace stoker::vulkan {
namespace {

void run_matvec(const Call& call) {
  const ops::QuantMatmulCall p(call);
  const bool in_words = gpu::nf4_in_words(call);
  const Index together = in_words && p.m > 1 ? 4 : 1;
  const int rows = in_words ? 4 : 1;
  const Adapter& adapter = gpu_of(call).adapter;
  const Index teams = matvec_teams(adapter, 256, ceil_div(p.n, rows), 1024);
  Shader shader(call, "matvec.comp", {.any_dtypes = !in_words});
  shader.define("IN_ORDER", false).define("TOKENS", together).define("ROWS", rows);
  define_matvec_rows(shader, adapter, p.n * p.k, p.k / (in_words ? 8 : 2), in_words ? 4 : 1);
  shader.define("NF4_RUN", in_words ? 8 : 2)
      .define("LOW_FIRST", in_words && ops::Nf4Scales(call).low_first);
  bind_nf4_scales(shader, call).reads("WEIGHTS", p.w).reads("X", p.x).writes("Y", call.output());
  shader.integer("weight_rows", p.n).setting("ONE_TOKEN", p.m == 1 ? 1 : 0);
  shader.index("tokens", p.m).integer("teams", teams).dispatch(teams * ceil_div(p.m, together));
}

}  // namespace

Shader& bind_nf4_scales(Shader& shader, const Call& call, bool written) {
  static const std::string book = text("float[16]({})", join(quant::kNf4Book));
  const ops::Nf4Scales scales(call);
  (written ? shader.writes("ABSMAX", scales.absmax) : shader.reads("ABSMAX", scales.absmax));
  shader.define("NF4_BOOK", book).index("block_size", scales.block_size);
  return shader.integer("block_shift", scales.block_shift())
      .integer("low_first", scales.low_first ? 1 : 0);
}

void quantize_nf4(const Call& call) {
  const Tensor& x = call.input(0);
  const Index blocks = call.output(1).numel();
  Shader scales(call, "nf4.comp", {.threads = 64, .any_dtypes = true});
  bind_nf4_scales(scales, call, true).reads("X", x).index("count", blocks).cover(blocks);
  Shader codes(call, "nf4.comp", {.any_dtypes = true});
  bind_nf4_scales(codes, call).reads("X", x).writes("CODES", call.output());
  codes.index("count", x.numel() / 2).cover(x.numel() / 2);
}

void decode_nf4_bytes(const Call& call, const Tensor& ids) {
  const Tensor& codes = call.input(0);
  const Index bytes = call.output().numel() / 2;
  Shader shader(call, "nf4.comp", {.any_dtypes = true});
  bind_nf4_scales(shader, call)
      .reads("WEIGHTS", codes)
      .reads("IDS", ids)
      .writes("Y", call.output());
  shader.index("row_bytes", codes.shape()[-1]).index("weight_rows", codes.shape()[0]);
  shader.may_report(gpu::Fault::embedding).index("count", bytes).cover(bytes);
}

void add_nf4_rows(Table& table) {
  gpu::add_plain_and_packed(table, {.op = "matmul_nf4",
                                    .backend = Backend::vulkan,
                                    .name = "matvec_book",
                                    .guarantee = kExacting,
                                    .efficiency = {0.1, 0.6},
                                    .supports = gpu::nf4_matvec_supports,
                                    .run = run_matvec});
}

}  // namespace stoker::vulkan
