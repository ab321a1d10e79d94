// matmul, matmul_bias and matmul_quant of a few rows.
#include "backends/vulkan/matvec.hpp"

#include <algorithm>

#include "backends/vulkan/families.hpp"
#include "ops/quant.hpp"
#include "stoker/ops/matmul.hpp"

namespace stoker::vulkan {
namespace {

/// Of one copy of a format's book.
constexpr Index kBookBytes = 1024;
/// Between the halves of x's codes.
constexpr Index kPaddingBytes = 128;
/// That a large GPU runs at once, with up to 128 registers each.
constexpr Index kResidentThreads = 65536;
/// Fewer do not repay a pipeline for their own length of row.
constexpr Index kFewWeights = Index{1} << 18;

/// The groups of x that a workgroup keeps for a token: few sizes, so that there are few pipelines.
Index capacity_for(Index k) { return round_up(k / 32, 128); }

/// A subgroup keeps lines of four steps and a little more: two of terms, and one of units.
Index ordering_bytes(int threads, int subgroup) {
  return Index{48} * (threads + threads / subgroup);
}

}  // namespace

Index matvec_teams(const Adapter& adapter, int threads, Index turns, Index resident) {
  const Index most = ceil_div(turns, threads / adapter.subgroup_size);
  return std::min(most, round_up(ceil_div(turns, threads), resident));
}

void define_matvec_rows(Shader& shader, const Adapter& adapter, Index weights, Index groups,
                        Index most_steps) {
  shader.define("STEPS", std::clamp<Index>(groups / adapter.subgroup_size, 1, most_steps));
  shader.setting("ROW_GROUPS", groups, weights < kFewWeights);
}

Matvec::Matvec(const Call& call, bool in_order, Index reserved_bytes)
    : call_(call),
      adapter_(gpu_of(call).adapter),
      x_(call.input(0)),
      weight_(call.input(1)),
      k_(x_.shape()[-1]),
      n_(call.output().shape()[-1]),
      m_(element_count(leading(x_.shape(), x_.rank() - 1))),
      in_order_(in_order),
      reserved_bytes_(reserved_bytes),
      together_(m_ > 1 ? 4 : 1) {
  if (weight_.dtype() == DType::u8) format_ = ops::QuantMatmulCall(call).format;
  // Plain blocks are read byte by byte, so that one group at a time is enough.
  rows_ = format_ && !experimental::packing_of(weight_) ? 1 : 2;
  const auto too_many = [&] {
    return spare_bytes(together_) < book_bytes() ||
           (in_order && together_ * rows_ > adapter_.subgroup_size);
  };
  while (together_ > 1 && too_many()) together_ /= 2;
  // Each workgroup rounds x for itself, so there are only as many as fill a large GPU. The
  // narrowest groups take so few registers that more fit. Of the others, one to a core is best.
  const bool narrow = format_ && gpu::group_bytes(*format_) <= 10;
  if (format_ && !narrow && m_ == 1 && adapter_.max_threads >= 512 && !adapter_.info.software) {
    threads_ *= 2;
    if (spare_bytes(1) < 16 * book_bytes()) threads_ /= 2;
  }
  const Index resident = narrow ? 384 : kResidentThreads / threads_;
  teams_ = matvec_teams(adapter_, threads_, ceil_div(n_, rows_), resident);
}

Index Matvec::spare_bytes(Index tokens) const {
  const Index each = (format_ ? 40 * capacity_for(k_) : 0) +
                     (in_order_ ? ordering_bytes(threads_, adapter_.subgroup_size) : 0);
  return adapter_.max_shared_bytes - reserved_bytes_ - kPaddingBytes - tokens * each;
}

Index Matvec::book_bytes() const {
  return format_ && ops::layout_of(*format_).has_book() ? kBookBytes : 0;
}

Decline Matvec::declines() const {
  if (!format_ && call_.options<MatmulOptions>().epilogue.defined()) return "it has no epilogue";
  if (x_.is_dense() && !gpu::aligned(x_.data(), 16)) return "x is not aligned to 16 bytes";
  if (!fits()) return "a row of x overflows shared memory";
  if (k_ == 0 || std::max({m_, n_, k_}) >= Index{1} << 29) return "an extent is 0 or above 2^29";
  if (format_) return nullptr;
  const gpu::MatrixStrides strides = gpu::matrix_strides(weight_);
  if (weight_.rank() > 2 || strides.row != 1) return "b is not one matrix with dense columns";
  if (k_ % 8 != 0 || strides.column % 8 != 0 || !gpu::aligned(weight_.data(), 16)) {
    return "b does not come in aligned runs of 8";
  }
  return x_.is_dense() && call_.output().is_dense() ? nullptr : "a or the output is not dense";
}

void Matvec::bind_weight(Shader& shader) const {
  if (!format_) {
    shader.reads("WEIGHTS", weight_).index("row_stride", gpu::matrix_strides(weight_).column);
    shader.integer("weight_rows", n_);
    return;
  }
  int books = book_bytes() > 0 ? adapter_.subgroup_size : 1;
  while (books > 32 || spare_bytes(together_) < books * book_bytes()) books /= 2;
  shader.define("CAPACITY", capacity_for(k_)).define("BOOK_COPIES", books);
  shader.define("INTEGER_DOT", adapter_.has_integer_dot).reads_quantised(weight_, *format_);
}

Shader Matvec::shader(bool may_flush) const {
  const bool wide = format_ ? gpu::group_bytes(*format_) > 20 : weight_.dtype() == DType::f32;
  const bool gathers = format_ && !experimental::packing_of(weight_);
  Shader shader(call_, "matvec.comp", {.threads = threads_, .may_flush = may_flush});
  shader.define("TOKENS", together_).define("ROWS", rows_).define("IN_ORDER", in_order_);
  define_matvec_rows(shader, adapter_, n_ * k_, k_ / (format_ ? 32 : 8),
                     gathers ? 1
                     : wide  ? 2
                             : 4);
  shader.setting("ONE_TOKEN", m_ == 1 ? 1 : 0);
  if (in_order_) shader.meets_in_subgroups();
  bind_weight(shader);
  if (call_.op->name == "matmul_bias") {
    shader.reads("BIAS_ROW", call_.input(2)).index("bias_stride", call_.input(2).strides()[0]);
  }
  shader.reads("X", x_).writes("Y", call_.output()).index("tokens", m_).integer("teams", teams_);
  return shader;
}

Index Matvec::workgroups() const { return teams_ * ceil_div(m_, together_); }

void add_matvec_rows(Table& table) {
  for (const std::string_view op : {"matmul", "matmul_bias", "matmul_quant"}) {
    const bool quantised = op == "matmul_quant";
    const experimental::ErrorBound rounding{.rounds_activations = quantised};
    const experimental::Kernel row{
        .op = std::string(op),
        .backend = Backend::vulkan,
        .name = quantised ? "matvec_int8" : "matvec",
        .guarantee = experimental::Guarantee{quantised ? Precision::standard : Precision::strict,
                                             true, true, rounding},
        .layouts = quantised ? Layouts::dense : Layouts::strided,
        .efficiency = {quantised ? 0.5 : 0.15, 0.9},
        .supports = [](const Call& call) { return Matvec(call).declines(); },
        .run =
            [](const Call& call) {
              const Matvec matvec(call);
              matvec.shader().dispatch(matvec.workgroups());
            }};
    gpu::add_plain_and_packed(
        table, row, [](const Signature& t) { return is_float(t[0]) && t[0] != DType::f64; });
  }
}

}  // namespace stoker::vulkan
