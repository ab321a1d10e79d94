// The gradient of a convolution's weight as matrix products: [rows, pixels] of the coarse image by
// [pixels, channels and taps] of the fine one, which is gathered a piece at a time. Each group and
// each part of the pixels is one product.
#include "ops/conv_backward.hpp"

#include <algorithm>
#include <array>

#include "backends/conv_backward.hpp"
#include "backends/cpu/conv_planes.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/matmul/blocked.hpp"
#include "backends/cpu/parts.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/simd/strips.hpp"

namespace stoker::cpu {
namespace {

using Index = std::int64_t;
using ops::PixelSum;

template <class T>
void sum_bias(int threads, const PixelSum& bias) {
  if (!bias.out.defined()) return;
  const Index plane = bias.geometry.pixels();
  parallel_for_each(threads, bias.rows, grain_for(bias.pixels()), [&](Index row, int) {
    std::array<T, 2048> buffer;
    double total = 0;
    for (Index image = 0; image < bias.batch; ++image) {
      const Line g = flat(bias.coarse).from((image * bias.rows + row) * plane);
      for (Index first = 0; first < plane; first += std::ssize(buffer)) {
        const Index count = std::min(std::ssize(buffer), plane - first);
        total += row_kernels<T>().sum(read(g.from(first), count, buffer.data()), count, 0);
      }
    }
    write(&total, flat(bias.out).from(row), 1);
  });
}

struct WeightSum : PixelSum {
  static constexpr Index kEnoughTasks = 64;

  Index columns = channels * geometry.taps();
  Parts parts =
      cut(kEnoughTasks /
              std::max<Index>(groups * ceil_div(rows, 64) * ceil_div(columns, kStripColumns), 1),
          2048);
};

class WeightGradient final : WeightSum, public BlockedProduct {
 public:
  /// With `in_pairs`, bf16 is multiplied as it is, where it would be widened.
  WeightGradient(const Call& call, bool in_pairs)
      : WeightSum{ops::ConvBackwardCall(call).weight()},
        BlockedProduct(
            call, {in_pairs ? DType::bf16 : accumulator_of(call.output().dtype()),
                   parts.count * groups, std::max<Index>(rows, 1), columns, parts.length, false}) {}

  void run() const {
    if (out.numel() > 0) multiply_rows(rows);
    if (parts.count == 1) return;
    if (sum_dtype() == DType::f64) {
      add_parts(threads(), sums_.as<double>(), parts.count, flat(out), out.numel());
    } else {
      add_parts(threads(), sums_.as<float>(), parts.count, flat(out), out.numel());
    }
  }

 private:
  /// Cuts `count` pixels of a product, from its `first`, where runs of `run` end, and calls
  /// `body(done, pixel, length)` on each piece. Returns how many pixels there were.
  template <class Body>
  Index for_each_run(Index product, Index first, Index count, Index run, const Body& body) const {
    first += product / groups * parts.length;
    count = std::clamp<Index>(pixels() - first, 0, count);
    for (Index done = 0, length = 0; done < count; done += length) {
      length = std::min(run - (first + done) % run, count - done);
      body(done, first + done, length);
    }
    return count;
  }

  [[nodiscard]] RowsView left_in_place(Index /*product*/) const override { return {}; }

  void copy_left(Index product, Index row, const Line& to) const override {
    const Index plane = geometry.pixels();
    const Line own = flat(coarse).from((product % groups * rows + row) * plane);
    const Index copied =
        for_each_run(product, 0, parts.length, plane, [&](Index done, Index pixel, Index length) {
          convert(own.from(pixel / plane * groups * rows * plane + pixel % plane), to.from(done),
                  length);
        });
    std::fill(to.from(copied).data, to.from(parts.length).data, std::byte{});
  }

  /// Fills `lines` [columns, pitch] with what each column meets at the piece's pixels.
  void gather(const Piece& piece, const Line& lines) const {
    const auto& [down, across] = geometry;
    const Index taps = geometry.taps();
    const Index plane = down.inputs * across.inputs;
    const int size = static_cast<int>(size_of(lines.dtype));
    const Index first_column = piece.strip * kStripColumns;
    const auto zero = [&](Index column, Index apart, Index begin, Index end) {
      if (begin == end) return;
      kernels_.gather({}, 1, {lines.from(column * pitch_ + begin).data, apart * pitch_ * size},
                      ceil_div(piece.columns - column, apart), end - begin, size);
    };
    const auto gather_run = [&](Index done, Index pixel, Index length) {
      const Index image = pixel / geometry.pixels();
      const Index top = geometry.down.origin +
                        pixel % geometry.pixels() / geometry.across.outputs * geometry.down.stride;
      const Index left =
          geometry.across.origin + pixel % geometry.across.outputs * geometry.across.stride;
      Index channel = (image * groups + piece.product % groups) * channels + first_column / taps;
      Index ky = first_column % taps / geometry.across.taps;
      Index kx = first_column % geometry.across.taps;
      // A tap's geometry is worked out once, for all of the piece's channels.
      for (Index column = 0; column < std::min(taps, piece.columns); ++column) {
        const Index row = top + ky * geometry.down.dilation;
        const Index at = left + kx * geometry.across.dilation;
        const Index step = geometry.across.stride;
        Index begin = 0;
        Index end = row >= 0 && row < geometry.down.inputs ? length : 0;
        while (begin < end && at + begin * step < 0) ++begin;
        while (begin < end && at + (end - 1) * step >= geometry.across.inputs) --end;
        zero(column, taps, done, done + begin);
        zero(column, taps, done + end, done + length);
        if (begin < end) {
          const Line source =
              flat(fine).from(channel * plane + row * geometry.across.inputs + at + begin * step);
          kernels_.gather({source.data, plane * size}, step,
                          {lines.from(column * pitch_ + done + begin).data, taps * pitch_ * size},
                          ceil_div(piece.columns - column, taps), end - begin, size);
        }
        if (++kx < geometry.across.taps) continue;
        kx = 0;
        if (++ky < geometry.down.taps) continue;
        ky = 0;
        ++channel;
      }
    };
    zero(0, 1, for_each_run(piece.product, piece.k, piece.depth, across.outputs, gather_run),
         piece.depth);
  }

  Words ready_right(const Piece& piece, std::byte* buffer, int worker) const override {
    const Line lines{lines_[worker], shape().operand};
    if (fine.dtype() == lines.dtype) {
      gather(piece, lines);
    } else {
      const Line halves{halves_[worker], fine.dtype()};
      gather(piece, halves);
      for (Index n = 0; n < piece.columns; ++n) {
        convert(halves.from(n * pitch_), lines.from(n * pitch_), piece.depth);
      }
    }
    if (lines.dtype != DType::f64) {
      kernels_.transpose({lines.data, pitch_ * element_bytes(lines.dtype)}, piece.columns,
                         piece.depth / in_a_word(), 0, reinterpret_cast<std::uint32_t*>(buffer));
      return {buffer};
    }
    for (Index n = 0; n < kStripColumns; ++n) {
      convert(lines.from(std::min(n, piece.columns - 1) * pitch_),
              Line{buffer, DType::f64, kStripColumns}.shifted(n), piece.depth);
    }
    return {buffer};
  }

  [[nodiscard]] std::optional<RowsView> start(const Piece& /*piece*/, Index /*row*/, Index /*rows*/,
                                              const Line& /*buffer*/) const override {
    return std::nullopt;
  }

  [[nodiscard]] RowsView results_of(const Piece& piece) const {
    return {sums_.from(piece.product * rows * columns + piece.strip * kStripColumns), columns};
  }

  [[nodiscard]] std::optional<RowsView> result_in_place(const Piece& piece) const override {
    if (piece.columns < kStripColumns) return std::nullopt;
    return results_of(piece);
  }

  void finish(const Piece& piece, Index row, Index count, const Line& sums) const override {
    write_rows({sums, kStripColumns}, results_of(piece).from(row), count, piece.columns);
  }

  const StripKernels& kernels_ = strip_kernels();
  /// The extra cache line keeps columns from sharing cache sets.
  Index pitch_ = round_up(most_depth(), 32) + 32;
  Line sums_ =
      parts.count == 1
          ? flat(out)
          : Line{reserve<std::byte>(parts.count * out.numel() * element_bytes(sum_dtype())),
                 sum_dtype()};
  PerWorker<std::byte> lines_ =
      reserve_per_worker<std::byte>(kStripColumns * pitch_ * element_bytes(shape().operand));
  PerWorker<std::byte> halves_ = reserve_per_worker<std::byte>(
      fine.dtype() == shape().operand ? 0 : kStripColumns * pitch_ * 2);
};

/// Calls `body` with the job that suits the call's weight.
template <class Body>
auto with_weight_job(const Call& call, bool in_pairs, const Body& body) {
  if (ops::ConvBackwardCall(call).weight().rows > kFewChannels)
    return body(WeightGradient(call, in_pairs));
  return call.output().dtype() == DType::f64 ? body(PlaneDots<double>(call))
                                             : body(PlaneDots<float>(call));
}

Kernel parameters_row(const char* name, bool in_pairs) {
  return {.name = name,
          .workspace =
              [in_pairs](const Call& call) {
                return with_weight_job(call, in_pairs,
                                       [](const Job& job) { return job.workspace_bytes(); });
              },
          .run =
              [in_pairs](const Call& call) {
                with_weight_job(call, in_pairs, [](const auto& job) { job.run(); });
                const auto sum =
                    call.output().dtype() == DType::f64 ? sum_bias<double> : sum_bias<float>;
                sum(threads_of(call), ops::ConvBackwardCall(call).bias());
              }};
}

}  // namespace

void add_conv_backward(Table& table) {
  add_conv_backward_rows(table, parameters_row("gemm", false));
  add_conv_backward_rows(table, parameters_row("gemm_bf16", true));
  add_conv_backward_rows(table, parameters_row("depthwise", false));

  Kernel planes = with_job<TransposedPlanes>(exacting_row("conv_transpose2d", "planes"));
  planes.efficiency = {.compute = 4, .memory = 4};
  planes.supports = TransposedPlanes::supports;
  add_rows(table, conv_backward_row(table, planes, parameters_row("planes", false)),
           computes_in<float>);
}

}  // namespace stoker::cpu
