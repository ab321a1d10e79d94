// The gradients of the softmaxes and the norms.
#include "backends/backward_sweeps.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/pieces.hpp"
#include "backends/cpu/simd/backward.hpp"

namespace stoker::cpu {
namespace {

template <class T>
void softmax_backward(const Call& call, Order order, bool logarithm) {
  const BackwardKernels<T>& kernels = backward_kernels<T>();
  const Sweep sweep = softmax_backward_sweep(call, order);
  const bool past_cache = writes_past_cache(call);
  for_each_bundle(sweep, threads_of(call), past_cache, [&](LineGroups::Group lines) {
    const Pieces pieces(sweep, lines);
    Pieces::Buffer<T> sums;
    Pieces::Buffer<T> lost;
    Pieces::Buffer<T> gradients;
    Pieces::Buffer<T> outputs;
    std::fill_n(sums.begin(), lines.count, 0);
    std::fill_n(lost.begin(), lines.count, 0);
    const PerLine<T> totals{sums.data(), pieces.state_step()};
    const auto g = [&](Pieces::Piece piece) {
      return read(pieces.line_of(call.input(0), kG, piece), piece.count, gradients.data());
    };
    const auto y = [&](Pieces::Piece piece) {
      return read(pieces.line_of(call.input(1), kForward, piece), piece.count, outputs.data());
    };
    pieces.each([&](Pieces::Piece piece) {
      kernels.add_products(g(piece), logarithm ? nullptr : y(piece), totals, lost.data(),
                           piece.count);
    });
    pieces.each([&](Pieces::Piece piece) {
      const Line dx = pieces.line_of(call.output(), kDx, piece);
      T* const staged = staging_for(dx, gradients.data());
      kernels.softmax(g(piece), y(piece), totals, staged, piece.count, logarithm,
                      past_cache && dx.is_array_of<T>());
      write(staged, dx, piece.count);
    });
  });
}

/// Each block of rows sums the parameters' gradients by itself. The blocks depend on the shape
/// alone, so the number of threads changes no result.
template <class T>
class NormBackward : public Job {
 public:
  NormBackward(const Call& call, bool centred) : Job(call), call_(call), norm_(call, centred) {}

  void run() const {
    const TeamLease lease;
    const T* weight =
        norm_.weight.defined() ? read(Line::along(norm_.weight, 0), width_, weight_) : nullptr;
    const bool past_cache = writes_past_cache(call_);
    parallel_for_each(threads(), blocks_, 1, [&](std::int64_t block, int worker) {
      std::fill_n(partials_ + block * sums_ * stride_, sums_ * stride_, 0);
      const std::int64_t end = std::min(rows_, (block + 1) * block_rows_);
      for (std::int64_t row = block * block_rows_; row < end; ++row) {
        take_row(row, block, weight, buffers_[worker], past_cache);
      }
      if (past_cache) hwy::FlushStream();
    });
    for (std::int64_t which = 0; which < sums_; ++which) add_blocks(which);
  }

 private:
  [[nodiscard]] T* partial(std::int64_t block, std::int64_t which) const {
    return which < sums_ ? partials_ + (block * sums_ + which) * stride_ : nullptr;
  }

  void take_row(std::int64_t row, std::int64_t block, const T* weight, T* buffers,
                bool past_cache) const {
    const auto line_of = [&](const Tensor& tensor, int operand) {
      return Line::along(tensor, -1).shifted(sweep_.lines.offset(operand, row));
    };
    const Line dx = line_of(norm_.dx, kDx);
    T* const staged = staging_for(dx, buffers);
    backward_kernels<T>().norm(
        {.g = read(line_of(norm_.g, kG), width_, buffers),
         .x = read(line_of(norm_.x, kForward), width_, buffers + stride_),
         .weight = weight,
         .residual = norm_.residual.defined()
                         ? read(line_of(norm_.residual, kResidual), width_, buffers + 2 * stride_)
                         : nullptr,
         .dx = staged,
         .dweight = partial(block, 0),
         .dbias = partial(block, 1),
         .width = width_,
         .eps = static_cast<T>(norm_.eps),
         .centred = norm_.centred},
        past_cache && dx.is_array_of<T>());
    write(staged, dx, width_);
  }

  void add_blocks(std::int64_t which) const {
    constexpr std::int64_t kColumns = 256;
    const Line out = Line::along(call_.output(1 + which), 0);
    parallel_for_each(threads(), ceil_div(width_, kColumns), grain_for(kColumns * blocks_),
                      [&](std::int64_t strip, int /*worker*/) {
                        const std::int64_t first = strip * kColumns;
                        const std::int64_t count = std::min(kColumns, width_ - first);
                        std::array<double, kColumns> sums{};
                        for (std::int64_t block = 0; block < blocks_; ++block) {
                          const T* terms = partial(block, which) + first;
                          for (std::int64_t i = 0; i < count; ++i) sums[i] += terms[i];
                        }
                        write(sums.data(), out.from(first), count);
                      });
  }

  const Call& call_;
  ops::NormBackwardCall norm_;
  Sweep sweep_ = norm_backward_sweep(norm_);
  std::int64_t rows_ = sweep_.lines.count();
  std::int64_t width_ = sweep_.along.count();
  std::int64_t stride_ = round_up(width_, kCacheLine / sizeof(T));
  std::int64_t sums_ = std::ssize(call_.outputs) - 1;
  /// Enough that a block's sums are a small part of its work, and few enough to keep them precise.
  std::int64_t block_rows_ =
      sums_ == 0 ? grain_for(width_)
                 : std::clamp<std::int64_t>(std::max(rows_ / 128, grain_for(width_)), 16, 1024);
  std::int64_t blocks_ = ceil_div(rows_, block_rows_);
  T* weight_ = reserve<T>(width_);
  T* partials_ = reserve<T>(blocks_ * sums_ * stride_);
  PerWorker<T> buffers_ = reserve_per_worker<T>(3 * stride_);
};

}  // namespace

void add_norm_backward(Table& table) {
  add_float_rows<NormBackward>(table, exacting_row("rms_norm_backward", "lines"), false);
  add_float_rows<NormBackward>(table, exacting_row("layer_norm_backward", "lines"), true);
  for (const bool logarithm : {false, true}) {
    const Kernel common{.op = logarithm ? "log_softmax_backward" : "softmax_backward"};
    add_rows_by_order(table, common, true, [=](Kernel& row, Order order) {
      row.run = [=](const Call& call) {
        const bool in_f64 = call.output().dtype() == DType::f64;
        (in_f64 ? softmax_backward<double> : softmax_backward<float>)(call, order, logarithm);
      };
    });
  }
}

}  // namespace stoker::cpu
