#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "ops/attention.hpp"

namespace stoker::cpu {
namespace {

std::int64_t table_row(const ops::RopeCall& rope, std::int64_t sequence, std::int64_t step) {
  const Tensor& positions = rope.positions;
  if (!positions.defined()) return step;
  const Line steps = Line::along(positions, -1).shifted(sequence * positions.strides()[0]);
  return checked_index(steps.from(step), rope.cos.shape()[0], "rope: position");
}

template <class Body>
void for_each_pair(const ops::RopeCall& rope, const Body& body) {
  const std::int64_t pairs = rope.cos.shape()[1] / 2;
  if (rope.interleaved) {
    for (std::int64_t i = 0; i < pairs; ++i) body(2 * i, 2 * i + 1);
  } else {
    for (std::int64_t i = 0; i < pairs; ++i) body(i, i + pairs);
  }
}

/// Goes token by token, so that all the heads of a token share one reading of the tables.
template <class T>
class Rope : public Job {
 public:
  explicit Rope(const Call& call) : Job(call), rope_(call), out_(call.output()) {}

  void run() const {
    if (out_.numel() == 0) return;
    const LoopNest heads(leading(rope_.x.shape(), rope_.x.rank() - 2),
                         {rope_.x.strides(), out_.strides()});
    const std::int64_t sequences = rope_.sequences();
    const std::int64_t heads_each = heads.count() / sequences;
    const std::int64_t length = rope_.x.shape()[-2];
    const Line x = Line::along(rope_.x, -1);
    const Line y = Line::along(out_, -1);

    const auto rotate_token = [&](std::int64_t sequence, std::int64_t step, int worker) {
      const std::int64_t row = table_row(rope_, sequence, step);
      const T* cos = read_table(rope_.cos, row, cos_[worker]);
      const T* sin = read_table(rope_.sin, row, sin_[worker]);
      if (rope_.is_backward) sin = turned_back(sin, sin_[worker]);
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
  const T* turned_back(const T* sin, T* buffer) const {
    for_each_pair(rope_, [&](std::int64_t i, std::int64_t j) {
      const T first = sin[i];
      buffer[i] = -sin[j];
      buffer[j] = -first;
    });
    return buffer;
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

/// A row of the tables' gradients is summed by one thread, over the tokens that used it.
template <class T>
class RopeBackward : public Rope<T> {
 public:
  explicit RopeBackward(const Call& call) : Rope<T>(call), call_(call), rope_(call) {}

  /// Any output may be an input, so the tables' gradients are summed first and written last.
  void run() const {
    for (std::int64_t token = 0; token < tokens_; ++token) {
      rows_[token] = table_row(rope_, token / length_, token % length_);
    }
    parallel_for_each(this->threads(), table_rows_, 16,
                      [&](std::int64_t row, int worker) { sum_row(row, buffers_[worker]); });
    Rope<T>::run();
    for (std::int64_t i = 0; i < 2 * table_rows_; ++i) {
      write(sums_ + i * rotated_, Lines(call_.output(1 + i % 2), -1)[i / 2], rotated_);
    }
  }

 private:
  void sum_row(std::int64_t row, T* buffers) const {
    T* dcos = sums_ + 2 * row * rotated_;
    T* dsin = dcos + rotated_;
    std::fill_n(dcos, 2 * rotated_, 0);
    const Lines g_rows(call_.input(0), -1);
    const Lines x_rows(call_.input(1), -1);
    for (std::int64_t token = 0; token < tokens_; ++token) {
      if (rows_[token] != row) continue;
      const std::int64_t heads = g_rows.count() / tokens_;
      for (std::int64_t head = 0; head < heads; ++head) {
        const std::int64_t line = (token / length_ * heads + head) * length_ + token % length_;
        const T* g = read(g_rows[line], rotated_, buffers);
        const T* x = read(x_rows[line], rotated_, buffers + rotated_);
        for_each_pair(rope_, [&](std::int64_t i, std::int64_t j) {
          dcos[i] += g[i] * x[i];
          dcos[j] += g[j] * x[j];
          dsin[i] -= g[i] * x[j];
          dsin[j] += g[j] * x[i];
        });
      }
    }
  }

  const Call& call_;
  ops::RopeCall rope_;
  std::int64_t rotated_ = rope_.cos.shape()[1];
  std::int64_t length_ = rope_.x.shape()[-2];
  // Both are 0 where only dx is asked for.
  std::int64_t table_rows_ = call_.outputs.size() == 1 ? 0 : rope_.cos.shape()[0];
  std::int64_t tokens_ = table_rows_ == 0 ? 0 : rope_.sequences() * length_;
  T* sums_ = this->template reserve<T>(2 * table_rows_ * rotated_);
  std::int64_t* rows_ = this->template reserve<std::int64_t>(tokens_);
  PerWorker<T> buffers_ = this->template reserve_per_worker<T>(2 * rotated_);
};

}  // namespace

void add_rope(Table& table) {
  add_float_rows<Rope>(table, exacting_row("rope", "lines"));
  add_float_rows<RopeBackward>(table, exacting_row("rope_backward", "lines"));
}

}  // namespace stoker::cpu
