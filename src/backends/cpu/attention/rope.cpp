#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "ops/attention.hpp"

namespace stoker::cpu {
namespace {

/// Goes token by token, so that all the heads of a token share one reading of the tables.
template <class T>
class Rope : public Job {
 public:
  explicit Rope(const Call& call) : Job(call), rope_(call), out_(call.output()) {}

  void run() const {
    const LoopNest heads(leading(rope_.x.shape(), rope_.x.rank() - 2),
                         {rope_.x.strides(), out_.strides()});
    const std::int64_t sequences = rope_.positions.rank() == 2 ? rope_.positions.shape()[0] : 1;
    const std::int64_t heads_each = heads.count() / sequences;
    const std::int64_t length = rope_.x.shape()[-2];
    const Line x = Line::along(rope_.x, -1);
    const Line y = Line::along(out_, -1);

    const auto rotate_token = [&](std::int64_t sequence, std::int64_t step, int worker) {
      const std::int64_t row = table_row(sequence, step);
      const T* cos = read_table(rope_.cos, row, cos_[worker]);
      const T* sin = read_table(rope_.sin, row, sin_[worker]);
      const Line from = x.shifted(step * rope_.x.strides()[-2]);
      const Line to = y.shifted(step * out_.strides()[-2]);
      for (std::int64_t head = sequence * heads_each; head < (sequence + 1) * heads_each; ++head) {
        rotate(from.shifted(heads.offset(0, head)), to.shifted(heads.offset(1, head)), cos, sin,
               values_[worker]);
      }
    };
    parallel_for_each(threads(), sequences * length, grain_for(heads_each * depth_),
                      [&](std::int64_t token, int worker) {
                        rotate_token(token / length, token % length, worker);
                      });
  }

 private:
  [[nodiscard]] std::int64_t table_row(std::int64_t sequence, std::int64_t step) const {
    const Tensor& positions = rope_.positions;
    if (!positions.defined()) return step;
    const Line steps = Line::along(positions, -1).shifted(sequence * positions.strides()[0]);
    return checked_index(steps.from(step), rope_.cos.shape()[0], "rope: position");
  }

  const T* read_table(const Tensor& table, std::int64_t row, T* buffer) const {
    return read(Line::along(table, 1).shifted(row * table.strides()[0]), rotated_, buffer);
  }

  void rotate(const Line& from, const Line& to, const T* cos, const T* sin, T* buffer) const {
    T* y = staging_for(to, buffer);
    rotate_(read(from, rotated_, buffer), y, rotated_, cos, sin);
    write(y, to, rotated_);
    if (rotated_ < depth_) convert(from.from(rotated_), to.from(rotated_), depth_ - rotated_);
  }

  ops::RopeCall rope_;
  const Tensor& out_;
  std::int64_t depth_ = rope_.x.shape()[-1];
  std::int64_t rotated_ = rope_.cos.shape()[1];
  decltype(RowKernels<T>::rotate_pairs) rotate_ =
      rope_.interleaved ? row_kernels<T>().rotate_pairs : row_kernels<T>().rotate_halves;
  PerWorker<T> cos_ = reserve_per_worker<T>(rotated_);
  PerWorker<T> sin_ = reserve_per_worker<T>(rotated_);
  PerWorker<T> values_ = reserve_per_worker<T>(rotated_);
};

}  // namespace

void add_rope(Table& table) { add_float_rows<Rope>(table, exacting_row("rope", "lines")); }

}  // namespace stoker::cpu
