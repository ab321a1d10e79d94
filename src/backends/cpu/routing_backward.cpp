// The gradients of amax_to_shape and pad.
#include <limits>

#include "backends/backward_sweeps.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/pieces.hpp"
#include "backends/cpu/simd/backward.hpp"

namespace stoker::cpu {
namespace {

template <class T>
void amax_backward(const Call& call) {
  const BackwardKernels<T>& kernels = backward_kernels<T>();
  const Sweep sweep = amax_backward_sweep(call);
  const bool past_cache = writes_past_cache(call);
  for_each_bundle(sweep, threads_of(call), past_cache, [&](LineGroups::Group lines) {
    const Pieces pieces(sweep, lines);
    Pieces::Buffer<T> maxima;
    Pieces::Buffer<T> ties;
    Pieces::Buffer<T> shares;
    Pieces::Buffer<T> buffer;
    std::fill_n(maxima.begin(), lines.count, -std::numeric_limits<T>::infinity());
    std::fill_n(ties.begin(), lines.count, 0);
    const PerLine<T> largest{maxima.data(), pieces.state_step()};
    const auto x = [&](Pieces::Piece piece) {
      return read(pieces.line_of(call.input(1), kForward, piece), piece.count, buffer.data());
    };
    pieces.each([&](Pieces::Piece piece) {
      kernels.find_ties(x(piece), largest, ties.data(), piece.count);
    });
    convert(pieces.line_of(call.input(0), kG, {}), Line::over(shares.data()), lines.count);
    for (std::int64_t i = 0; i < lines.count; ++i) shares[i] /= ties[i];
    pieces.each([&](Pieces::Piece piece) {
      const Line dx = pieces.line_of(call.output(), kDx, piece);
      T* const staged = staging_for(dx, buffer.data());
      kernels.share_out(x(piece), largest, shares.data(), ties.data(), staged, piece.count,
                        past_cache && dx.is_array_of<T>());
      write(staged, dx, piece.count);
    });
  });
}

template <class T>
class PadBackward : public Job {
 public:
  explicit PadBackward(const Call& call) : Job(call), call_(call), axes_(ops::padded_axes(call)) {}

  void run() const {
    parallel_for_each(threads(), call_.output().numel() / inner_.length, grain_for(padded_),
                      [&](std::int64_t row, int worker) { take_row(row, buffers_[worker]); });
  }

 private:
  void take_row(std::int64_t row, T* buffer) const {
    const Line g{static_cast<std::byte*>(call_.input(0).data()), call_.input(0).dtype()};
    const Line dx =
        Line{static_cast<std::byte*>(call_.output().data()), g.dtype}.from(row * inner_.length);
    T* const sums = staging_for(dx, buffer + padded_);
    for (std::int64_t copy = 0, copies = 1; copy < copies; ++copy) {
      const ops::PaddedAxes::RowCopy source = axes_.copy_of_row(row, copy);
      copies = source.copies;
      const T* values = read(g.from(source.offset), padded_, buffer);
      const T* inside = values + inner_.before;
      if (copy == 0) {
        std::copy_n(inside, inner_.length, sums);
      } else {
        for (std::int64_t i = 0; i < inner_.length; ++i) sums[i] += inside[i];
      }
      if (inner_.mode != ops::PaddedAxis::constant) add_border(values, sums);
    }
    write(sums, dx, inner_.length);
  }

  /// Only positions that lie about a border's width from either end have further copies.
  void add_border(const T* values, T* sums) const {
    const std::int64_t reach = std::max(inner_.before, inner_.after) + 1;
    for (std::int64_t i = 0; i < inner_.length; ++i) {
      if (i == reach) i = std::max<std::int64_t>(i, inner_.length - reach);
      const std::int64_t copies = inner_.copies(i);
      for (std::int64_t copy = 1; copy < copies; ++copy) sums[i] += values[inner_.offset(i, copy)];
    }
  }

  const Call& call_;
  ops::PaddedAxes axes_;
  const ops::PaddedAxis& inner_ = axes_.axes[0];
  std::int64_t padded_ = inner_.before + inner_.length + inner_.after;
  PerWorker<T> buffers_ =
      reserve_per_worker<T>(is_half(call_.output().dtype()) ? padded_ + inner_.length : 0);
};

}  // namespace

void add_routing_backward(Table& table) {
  const Kernel amax = exacting_row("amax_to_shape_backward", "tiles");
  add_rows(table, with_function(amax, amax_backward<float>), computes_in<float>);
  add_rows(table, with_function(amax, amax_backward<double>), computes_in<double>);
  Kernel pad = exacting_row("pad_backward", "gathers");
  pad.layouts = Layouts::dense;
  add_float_rows<PadBackward>(table, pad);
}

}  // namespace stoker::cpu
