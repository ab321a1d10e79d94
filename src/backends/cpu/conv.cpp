// A convolution as a matrix product: [out channels, depth] by [depth, pixels of all images], for
// each group. The depth runs over input channels and then taps, as w does, and the right operand
// is gathered from x a piece at a time.
#include "ops/conv.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "backends/cpu/families.hpp"
#include "backends/cpu/matmul/blocked.hpp"
#include "backends/cpu/simd/strips.hpp"

namespace stoker::cpu {
namespace {

using ops::ConvCall;

/// Neighbouring columns of a strip, whose elements are evenly spaced in a tensor.
struct Span {
  std::int64_t slot;
  std::int64_t count;
  std::int64_t offset;
};

/// Those that make up a strip.
class Spans {
 public:
  /// Joins it to the one before, across any gap, if it continues that one in steps of `step`.
  void add(const Span& span, std::int64_t step) {
    if (size_ > 0) {
      Span& last = spans_[size_ - 1];
      if (span.offset == last.offset + (span.slot - last.slot) * step) {
        last.count = span.slot + span.count - last.slot;
        return;
      }
    }
    spans_[size_++] = span;
  }
  [[nodiscard]] std::span<const Span> all() const { return std::span(spans_).first(size_); }

 private:
  std::array<Span, kStripColumns> spans_;
  std::size_t size_ = 0;
};

/// Pixels of a strip that lie in one row of one image.
struct PixelRun {
  std::int64_t slot, count, image, row, column;
};

class ConvPhase final : public BlockedProduct {
 public:
  ConvPhase(const Call& call, const ConvCall& conv, const ops::Correlation& phase, bool in_pairs)
      : BlockedProduct(call, shape_of(conv, phase, in_pairs)),
        conv_(conv),
        phase_(phase),
        y_(call.output()) {}

  void run() const { multiply_rows(conv_.out_channels); }

 private:
  static Shape shape_of(const ConvCall& conv, const ops::Correlation& phase, bool in_pairs) {
    const DType operand = in_pairs ? DType::bf16 : accumulator_of(conv.x.dtype());
    const std::int64_t depth = conv.in_channels * phase.taps();
    const bool whole_words =
        !in_pairs || (depth % 2 == 0 && reinterpret_cast<std::uintptr_t>(conv.w.data()) % 4 == 0);
    return {operand,
            conv.options.groups,
            conv.out_channels,
            conv.batch * phase.pixels(),
            depth,
            !conv.transposed && conv.w.dtype() == operand && conv.w.is_dense() && whole_words};
  }

  template <class Body>
  void for_each_run(const Piece& piece, const Body& body) const {
    const std::int64_t first = piece.strip * kStripColumns;
    const std::int64_t width = phase_.across.outputs;
    PixelRun run{0, 0, first / phase_.pixels(), first / width % phase_.down.outputs, first % width};
    for (; run.slot < piece.columns; run.slot += run.count, run.column = 0) {
      run.count = std::min(width - run.column, piece.columns - run.slot);
      body(run);
      if (++run.row < phase_.down.outputs) continue;
      run.row = 0;
      ++run.image;
    }
  }

  [[nodiscard]] RowsView left_in_place(std::int64_t group) const override {
    const Line first{static_cast<std::byte*>(conv_.w.data()), conv_.w.dtype()};
    return {first.shifted(group * conv_.out_channels * shape().depth), shape().depth};
  }

  void copy_left(std::int64_t group, std::int64_t row, const Line& to) const override {
    if (!conv_.transposed && conv_.w.is_dense()) {
      convert(left_in_place(group)[row], to, shape().depth);
      return;
    }
    const auto [groups, outs, ins, down, across] = conv_.weight_strides();
    const Line channels{static_cast<std::byte*>(conv_.w.data()), conv_.w.dtype(), ins};
    for (std::int64_t tap = 0; tap < phase_.taps(); ++tap) {
      const std::int64_t ky =
          phase_.down.first_tap + tap / phase_.across.taps * phase_.down.tap_step;
      const std::int64_t kx =
          phase_.across.first_tap + tap % phase_.across.taps * phase_.across.tap_step;
      convert(channels.shifted(group * groups + row * outs + ky * down + kx * across),
              {to.from(tap).data, to.dtype, phase_.taps()}, conv_.in_channels);
    }
  }

  /// What tap (ky, kx) meets in one channel. Returns a bit for each column that is not padding.
  std::uint64_t find_inputs(std::span<const PixelRun> runs, std::int64_t ky, std::int64_t kx,
                            Spans& spans) const {
    const auto& [down, across] = phase_;
    const Dims& strides = conv_.x.strides();
    std::uint64_t inside = 0;
    for (const PixelRun& run : runs) {
      const std::int64_t row = down.origin + run.row * down.stride + ky * down.dilation;
      if (row < 0 || row >= down.inputs) continue;
      const std::int64_t left = across.origin + run.column * across.stride + kx * across.dilation;
      std::int64_t begin = 0;
      std::int64_t end = run.count;
      while (begin < end && left + begin * across.stride < 0) ++begin;
      while (begin < end && left + (end - 1) * across.stride >= across.inputs) --end;
      if (begin == end) continue;
      spans.add(
          {run.slot + begin, end - begin,
           run.image * strides[0] + row * strides[2] + (left + begin * across.stride) * strides[3]},
          across.stride * strides[3]);
      inside |= ~std::uint64_t{0} >> (kStripColumns - (end - begin)) << (run.slot + begin);
    }
    return inside;
  }

  Words ready_right(const Piece& piece, std::byte* buffer, int worker) const override {
    std::array<PixelRun, kStripColumns> runs;
    std::size_t count = 0;
    for_each_run(piece, [&](const PixelRun& run) { runs[count++] = run; });

    const Line x = Line::along(conv_.x, 1).from(piece.product * conv_.in_channels);
    const Line elements{needs_scratch() ? scratch_[worker] : buffer, x.dtype};
    const int size = static_cast<int>(size_of(x.dtype));
    const std::int64_t taps = phase_.taps();
    const std::int64_t step = phase_.across.stride * conv_.x.strides()[3];
    // Each tap's geometry is worked out once, for all of the piece's channels.
    for (std::int64_t i = 0; i < std::min(taps, piece.depth); ++i) {
      const std::int64_t tap = (piece.k + i) % taps;
      const std::int64_t channels = ceil_div(piece.depth - i, taps);
      const Line source = x.from((piece.k + i) / taps);
      const auto target = [&](std::int64_t slot) {
        return Spaced{elements.from(i * kStripColumns + slot).data, taps * kStripColumns * size};
      };
      Spans spans;
      std::uint64_t padding = ~find_inputs(std::span(runs).first(count), tap / phase_.across.taps,
                                           tap % phase_.across.taps, spans);
      for (const auto& [slot, length, offset] : spans.all()) {
        kernels_.gather({source.shifted(offset).data, x.stride * size}, step, target(slot),
                        channels, length, size);
      }
      while (padding != 0) {
        const int slot = std::countr_zero(padding);
        kernels_.gather({}, 1, target(slot), channels, std::countr_one(padding >> slot), size);
        padding &= padding + (std::uint64_t{1} << slot);
      }
    }
    return words_of(elements, piece.depth, buffer);
  }

  std::optional<RowsView> start(const Piece& piece, std::int64_t row, std::int64_t rows,
                                const Line& buffer) const override {
    if (!conv_.bias.defined()) return std::nullopt;
    convert(Line::along(conv_.bias, 0).from(piece.product * conv_.out_channels + row), buffer,
            rows);
    return RowsView{{buffer.data, buffer.dtype, 0}, 1};
  }

  /// The first of the group's channels of y, and where the piece's pixels lie in each.
  RowsView find_outputs(const Piece& piece, Spans& spans) const {
    const auto& [down, across] = phase_;
    const Dims& strides = y_.strides();
    const std::int64_t step = across.output_step * strides[3];
    for_each_run(piece, [&](const PixelRun& run) {
      const std::int64_t row = phase_.down.first_output + run.row * phase_.down.output_step;
      spans.add(
          {run.slot, run.count, run.image * strides[0] + row * strides[2] + run.column * step},
          step);
    });
    const Line first{static_cast<std::byte*>(y_.data()), y_.dtype(), step};
    return {first.shifted(piece.product * conv_.out_channels * strides[1] +
                          across.first_output * strides[3]),
            strides[1]};
  }

  [[nodiscard]] std::optional<RowsView> result_in_place(const Piece& piece) const override {
    Spans spans;
    const RowsView y = find_outputs(piece, spans);
    const Span& first = spans.all()[0];
    if (y.first.stride != 1 || first.count < kStripColumns) return std::nullopt;
    return RowsView{y.first.shifted(first.offset), y.stride};
  }

  void finish(const Piece& piece, std::int64_t row, std::int64_t rows,
              const Line& sums) const override {
    Spans spans;
    const RowsView y = find_outputs(piece, spans);
    for (const auto& [slot, count, offset] : spans.all()) {
      write_rows({sums.from(slot), kStripColumns}, {y[row].shifted(offset), y.stride}, rows, count);
    }
  }

  [[nodiscard]] bool needs_scratch() const { return is_half(conv_.x.dtype()); }

  const ConvCall& conv_;
  ops::Correlation phase_;
  const Tensor& y_;
  const StripKernels& kernels_ = strip_kernels();
  PerWorker<std::byte> scratch_ =
      reserve_per_worker<std::byte>(needs_scratch() ? 2 * most_depth() * kStripColumns : 0);
};

/// The phases take turns in one workspace.
Kernel with_phases(Kernel row, bool in_pairs) {
  row.workspace = [in_pairs](const Call& call) {
    const ConvCall conv(call);
    std::size_t most = 0;
    for (std::int64_t i = 0; i < conv.phases(); ++i) {
      most = std::max(most, ConvPhase(call, conv, conv.phase(i), in_pairs).workspace_bytes());
    }
    return most;
  };
  row.run = [in_pairs](const Call& call) {
    const ConvCall conv(call);
    for (std::int64_t i = 0; i < conv.phases(); ++i) {
      ConvPhase(call, conv, conv.phase(i), in_pairs).run();
    }
  };
  return row;
}

}  // namespace

void add_conv(Table& table) {
  for (const char* op : ops::kConvolutions) {
    Kernel row = exacting_row(op, "gemm");
    row.tilings = BlockedProduct::tilings();
    add_rows(table, with_phases(row, false));
    add_rows(table, with_phases(with_bf16_dot(row), true),
             [](const Signature& dtypes) { return dtypes[0] == DType::bf16; });
  }
}

}  // namespace stoker::cpu
