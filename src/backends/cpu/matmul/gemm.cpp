// The matmuls, and matmul_quant without rounding.
#include "backends/cpu/simd/gemm.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "backends/cpu/families.hpp"
#include "backends/cpu/formula.hpp"
#include "backends/cpu/matmul/blocked.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/strips.hpp"
#include "ops/matmul.hpp"
#include "ops/quant.hpp"

namespace stoker::cpu {
namespace {

using ops::ProductBatch;

/// A call of a matmul, or of matmul_quant, whose rows of x all meet the one weight.
struct Operands {
  explicit Operands(const Call& call)
      : a(call.input(0)),
        b(call.input(1)),
        out(call.output()),
        a_rows(a, -1),
        out_rows(out, -1),
        batch(out_rows.count(), 0, 0) {
    if (call.op->name == "matmul_quant") {
      panels.emplace(b, ops::QuantMatmulCall(call).format);
      return;
    }
    batch = {plain.emplace(call), out};
    if (experimental::packing_of(b)) panels.emplace(b, std::nullopt);
  }

  [[nodiscard]] Line a_row(std::int64_t product, std::int64_t row) const {
    if (!plain) return a_rows[row];
    return Line::along(a, -1).shifted(batch.offsets_of(product).a + row * batch.a_row_stride);
  }
  [[nodiscard]] Line out_row(std::int64_t product, std::int64_t row) const {
    if (!plain) return out_rows[row];
    return Line::along(out, -1).shifted(batch.offsets_of(product).out + row * batch.out_row_stride);
  }
  [[nodiscard]] bool has_bias() const { return plain && plain->bias.defined(); }

  /// Whether the rows of `a` are already dense words of `operand`.
  [[nodiscard]] bool a_is_words_of(DType operand) const {
    if (!plain || a.dtype() != operand || a.shape()[-1] * element_bytes(operand) % 4 != 0)
      return false;
    return rows_aligned(a, std::max<std::int64_t>(element_bytes(operand), 4));
  }

  const Tensor& a;
  const Tensor& b;
  const Tensor& out;
  Lines a_rows;
  Lines out_rows;
  ProductBatch batch;
  std::optional<ops::MatmulCall> plain;  ///< Absent if the weight is quantised.
  std::optional<Panels> panels;          ///< If it is quantised or packed.
};

class Matmul final : Operands, public BlockedProduct {
 public:
  /// With `in_pairs`, bf16 is multiplied as it is, where it would be widened.
  Matmul(const Call& call, bool in_pairs)
      : Operands(call), BlockedProduct(call, shape_of(*this, in_pairs)) {
    if (plain && plain->options.epilogue.defined()) {
      epilogue_.emplace(plain->options.epilogue.graph(), sum_dtype(), std::array{sum_dtype()},
                        sum_dtype());
    }
  }

  void run() const {
    std::int64_t rows = batch.m;
    if (plain && plain->rows.defined()) {
      rows = checked_index(Line::along(plain->rows, 0), batch.m + 1, "rows");
      clear_from(rows);
    }
    if (rows == 0) return;
    if (is_integer(a.dtype())) find_corrections();
    if (!can_stream() || rows > few_rows()) {
      multiply_rows(rows);
    } else if (shape().operand == DType::bf16) {
      stream<Bf16Pair>(rows);
    } else if (shape().operand == DType::f32) {
      stream<float>(rows);
    } else {
      stream<double>(rows);
    }
  }

 private:
  /// Up to this many rows, reading packed panels once a row beats passing tiles over them.
  static constexpr std::int64_t kFewRows = 3;

  [[nodiscard]] std::int64_t few_rows() const { return on_tiles() ? amx::kTileRows : kFewRows; }

  static Shape shape_of(const Operands& operands, bool in_pairs) {
    const DType dtype = operands.a.dtype();
    const DType operand = in_pairs || is_integer(dtype) ? dtype : accumulator_of(dtype);
    return {operand,
            operands.batch.count,
            operands.batch.m,
            operands.out.shape()[-1],
            operands.a.shape()[-1],
            operands.a_is_words_of(operand),
            operands.plain && dtype == operand && operands.batch.a_row_stride == 1};
  }

  [[nodiscard]] bool can_stream() const { return plain && panels; }

  void clear_from(std::int64_t first) const {
    static constexpr std::array<std::int64_t, 256> kZeros{};
    const Line zeros{Line::over(kZeros.data()).data, out.dtype()};
    const std::int64_t each = batch.m - first;
    const std::int64_t width = shape().columns;
    parallel_for_each(threads(), batch.count * each, grain_for(width), [&](std::int64_t i, int) {
      const Line line = out_row(i / each, first + i % each);
      for (std::int64_t n = 0; n < width; n += std::ssize(kZeros)) {
        convert(zeros, line.from(n), std::min(std::ssize(kZeros), width - n));
      }
    });
  }

  /// Each row meets the weight at the speed of memory, and sums in the same order as a tile.
  template <class Operand>
  void stream(std::int64_t rows) const {
    const std::int64_t depth = shape().depth;
    const RowsView inputs{{inputs_, shape().operand}, round_up(depth + 1, 32)};
    for (std::int64_t product = 0; product < batch.count; ++product) {
      for (std::int64_t row = 0; row < rows; ++row) {
        // Zeros meet the padding of bf16 panels, and of tiles.
        std::fill(inputs[row].from(depth).data, inputs[row + 1].data, std::byte{});
        copy_left(product, row, inputs[row]);
      }
      const auto run_strip = [&](std::int64_t index, int /*worker*/) {
        const StripPlace place = panels->spread(index);
        alignas(kCacheLine) SumOf<Operand> sums[amx::kTileRows][kStripColumns];
        for (auto& row : std::span(sums).first(rows)) {
          std::ranges::fill(row, 0);
          if (has_bias()) panels->gather(place, Line::along(plain->bias, 0), Line::over(row));
        }
        add_strip<Operand>(inputs, rows, panels->strip(place, 0, depth, nullptr), sums[0]);
        transform(Line::over(sums[0]), rows * kStripColumns);
        for (std::int64_t row = 0; row < rows; ++row) {
          panels->scatter(place, Line::over(sums[row]), out_row(product, row));
        }
      };
      parallel_for_each(threads(), panels->strips(), panels->strips_worth_a_task(rows), run_strip);
    }
  }

  template <class Operand>
  void add_strip(const RowsView& inputs, std::int64_t rows, Strip strip,
                 SumOf<Operand>* sums) const {
    const std::int64_t words = ceil_div(shape().depth, in_a_word());
    if constexpr (std::is_same_v<Operand, Bf16Pair>) {
      if (on_tiles()) {
        amx::Tiles tiles;
        amx::multiply<Operand>({.rows = rows,
                                .columns = kStripColumns,
                                .depth = words,
                                .a = inputs.first.as<Operand>(),
                                .a_row_stride = inputs.stride / 2,
                                .b = strip.panel<Operand>(0),
                                .b_depth_stride = kPanelColumns,
                                .b_panel_stride = strip.stride / 4,
                                .c = sums,
                                .c_row_stride = kStripColumns,
                                .start = sums,
                                .start_row_stride = kStripColumns,
                                .start_column_stride = 1},
                               tiles);
        return;
      }
    }
    const auto multiply_row = panel_kernels<Operand>(*panels).multiply_row;
    for (std::int64_t row = 0; row < rows; ++row) {
      multiply_row(inputs[row].as<Operand>(), strip, words, sums + row * kStripColumns);
    }
  }

  [[nodiscard]] RowsView left_in_place(std::int64_t product) const override {
    return {a_row(product, 0), batch.a_row_stride};
  }

  void copy_left(std::int64_t product, std::int64_t row, const Line& to) const override {
    convert(a_row(product, row), to, shape().depth);
  }

  Words ready_right(const Piece& piece, std::byte* buffer, int worker) const override {
    if (!panels) return ready_plain(piece, buffer, worker);
    const Strip strip =
        panels->strip(Panels::adjacent(piece.strip), piece.k, piece.depth, scratch_[worker]);
    if (b.dtype() == shape().operand) {
      return {strip.data, kPanelColumns, strip.stride / element_bytes(sum_dtype())};
    }
    const std::int64_t stride = round_up(piece.depth, 2) * kPanelColumns;
    const auto decode = panel_kernels<float>(*panels).decode;
    for (std::int64_t panel = 0; panel < kStripPanels; ++panel) {
      decode(strip.panel<std::byte>(panel), piece.depth,
             reinterpret_cast<float*>(buffer) + panel * stride);
    }
    return {buffer, kPanelColumns, stride};
  }

  Words ready_plain(const Piece& piece, std::byte* buffer, int worker) const {
    const std::int64_t down = b.strides()[-2];
    const std::int64_t across = b.strides()[-1];
    const RowsView rows{
        Line::along(b, -1).shifted(batch.offsets_of(piece.product).b + piece.k * down +
                                   piece.strip * kStripColumns * across),
        down};
    const std::int64_t size = element_bytes(b.dtype());
    const std::int64_t words = ceil_div(piece.depth, in_a_word());
    const bool same = b.dtype() == shape().operand && piece.depth % in_a_word() == 0;
    auto* strip = reinterpret_cast<std::uint32_t*>(buffer);
    const Line scratch{scratch_[worker], shape().operand};

    if (size <= 4 && down == 1 && across != 1) {
      Spaced columns{rows.first.data, across * size};
      if (!same || (reinterpret_cast<std::intptr_t>(columns.data) | columns.stride) % 4 != 0) {
        columns = {scratch.data, 4 * words};
        for (std::int64_t n = 0; n < piece.columns && words > 0; ++n) {
          scratch.as<std::uint32_t>()[(n + 1) * words - 1] = 0;
          convert({rows.first.from(n).data, b.dtype()}, scratch.from(n * words * in_a_word()),
                  piece.depth);
        }
      }
      strip_kernels().transpose(columns, piece.columns, words, flip(), strip);
      return {buffer};
    }
    if (size <= 4 && across == 1 && same && piece.columns == kStripColumns) {
      strip_kernels().interleave({rows.first.data, down * size}, words, static_cast<int>(size),
                                 flip(), strip);
      return {buffer};
    }
    const Line elements = in_a_word() == 1 ? Line{buffer, shape().operand} : scratch;
    for (std::int64_t k = 0; k < piece.depth; ++k) {
      const Line to = elements.from(k * kStripColumns);
      __builtin_prefetch(rows[k + 16].data);
      convert(rows[k], to, piece.columns);
      std::fill(to.from(piece.columns).data, to.from(kStripColumns).data, std::byte{});
    }
    return words_of(elements, piece.depth, buffer);
  }

  std::optional<RowsView> start(const Piece& piece, std::int64_t row, std::int64_t /*rows*/,
                                const Line& buffer) const override {
    if (has_bias()) {
      std::fill(buffer.data, buffer.from(kStripColumns).data, std::byte{});
      convert(Line::along(plain->bias, 0).from(piece.strip * kStripColumns), buffer, piece.columns);
      return RowsView{buffer, 0};
    }
    if (!is_integer(a.dtype())) return std::nullopt;
    return RowsView{{Line::over(corrections_ + piece.product * batch.m + row).data, DType::i32, 0},
                    1};
  }

  [[nodiscard]] std::optional<RowsView> result_in_place(const Piece& piece) const override {
    const Line first = out_row(piece.product, 0).from(piece.strip * kStripColumns);
    const bool as_summed = plain && !plain->options.saturate && !epilogue_;
    if (!as_summed || first.stride != 1 || piece.columns < kStripColumns) return std::nullopt;
    return RowsView{first, batch.out_row_stride};
  }

  /// What comes between the finished sums and their rounding.
  void transform(const Line& sums, std::int64_t count) const {
    const FormulaProgram::Source source{sums.data};
    if (epilogue_) epilogue_->run(&source, sums.data, count);
    if (!plain || !plain->options.saturate) return;
    const std::int32_t least = out.dtype() == DType::i8 ? -128 : 0;
    for (std::int32_t& sum : std::span(sums.as<std::int32_t>(), count)) {
      sum = std::clamp(sum, least, least + 255);
    }
  }

  void finish(const Piece& piece, std::int64_t row, std::int64_t rows,
              const Line& sums) const override {
    transform(sums, rows * kStripColumns);
    for (std::int64_t i = 0; i < rows; ++i) {
      convert(sums.from(i * kStripColumns),
              out_row(piece.product, row + i).from(piece.strip * kStripColumns), piece.columns);
    }
  }

  /// Flipping b's top bits adds 128 to an i8 and takes it from a u8. Each row's sums begin with
  /// what undoes that.
  void find_corrections() const {
    const bool is_signed = a.dtype() == DType::i8;
    const std::int64_t depth = shape().depth;
    parallel_for_each(threads(), batch.count * batch.m, grain_for(depth), [&](std::int64_t i, int) {
      const Line row = a_row(i / batch.m, i % batch.m);
      const auto* bytes = row.as<std::uint8_t>();
      const unsigned offset = is_signed ? 128 : 0;
      std::uint32_t sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) sum += bytes[k * row.stride] ^ offset;
      corrections_[i] = 128 * (is_signed ? offset * static_cast<std::uint32_t>(depth) - sum : sum);
    });
  }

  std::optional<FormulaProgram> epilogue_;
  std::uint32_t* corrections_ =
      reserve<std::uint32_t>(is_integer(a.dtype()) ? batch.count * batch.m : 0);
  std::byte* inputs_ = reserve<std::byte>(
      can_stream() ? few_rows() * round_up(shape().depth + 1, 32) * element_bytes(shape().operand)
                   : 0);
  PerWorker<std::byte> scratch_ = reserve_per_worker<std::byte>(
      panels ? panels->buffer_bytes(most_depth())
             : most_depth() * kStripColumns * element_bytes(shape().operand));
};

Kernel gemm_row(const char* op, bool packed) {
  Kernel row = weight_row(op, "gemm", packed);
  row.tilings = BlockedProduct::tilings();
  return row;
}

}  // namespace

void add_gemm(Table& table) {
  for (const bool packed : {false, true}) {
    for (const char* op : ops::kMatmuls) {
      const Kernel row = gemm_row(op, packed);
      add_rows(table, with_job<Matmul>(row, false),
               [packed](const Signature& dtypes) { return !packed || is_float(dtypes[0]); });
      add_rows(table, with_job<Matmul>(with_bf16_dot(row), true),
               [](const Signature& dtypes) { return dtypes[0] == DType::bf16; });
    }
    add_rows(table, with_job<Matmul>(gemm_row("matmul_quant", packed), false));
  }
}

}  // namespace stoker::cpu
