// A chunk of one head of ssd_scan, forwards and backwards, as matrix products. With D(s, t) for the
// product of the decays after step s up to step t, and W[t, s] = D(s, t) delta[s] (g[t] x[s]):
//   du[s] = D(s, end) q b[s]          + the sum over t >= s of D(s, t) (c[t] b[s]) g[t]
//   db[s] = D(s, end) delta[s] x[s] q + the sum over t >= s of W[t, s] c[t]
//   dc[t] = D(start, t) g[t] h        + the sum over s <= t of W[t, s] b[s]
// where u is delta x. The gradient of a step's delta a is the sum of all terms whose D spans it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "backends/cpu/line.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/simd/state_space.hpp"

namespace stoker::cpu {

template <class T>
class ChunkProducts {
  using Index = std::int64_t;
  using ByStep = std::array<T, kChunkSteps>;
  using ByPair = std::array<ByStep, kChunkSteps>;  ///< [t, s]

 public:
  static bool takes(Index states) { return states % kPanelColumns == 0; }
  static Index scratch_size(Index channels, Index states) {
    return kChunkSteps * (channels + states);
  }

  ChunkProducts(const ScanChunk<T>& chunk, T* scratch)
      : s_(chunk), by_channel_(scratch), by_state_(scratch + kChunkSteps * chunk.channels) {
    // D is multiplied up, and stops short of the subnormals, which would slow the products down.
    const auto flushed = [](T d) {
      return std::abs(d) < std::numeric_limits<T>::min() * 0x1p24F ? 0 : d;
    };
    for (Index t = 0; t < s_.steps; ++t) {
      const T decay = std::exp(s_.delta[t] * *s_.a);
      for (Index s = 0; s < t; ++s) spans_[t][s] = flushed(spans_[t - 1][s] * decay);
      spans_[t][t] = 1;
      from_start_[t] = whole_ = flushed(whole_ * decay);
    }
    to_end_ = spans_[s_.steps - 1];
    for (Index s = 0; s < s_.steps; ++s) drives_[s] = to_end_[s] * s_.delta[s];
  }

  /// Takes a state from before the chunk to after it.
  void advance(T* h) const { carry(h, s_.x, s_.b, drives_); }

  /// In `retreat`, steps that are excluded meet a weight of 0, which hides only finite values.
  static bool can_retreat(const ScanChunk<T>& s) {
    const auto sum = [&](const T* values, Index width) {
      return row_kernels<T>().sum(values, s.steps * width, 0);
    };
    return std::isfinite(sum(s.g, s.channels) + sum(s.b, s.states) + sum(s.c, s.states));
  }

  /// All of da is added to its first element.
  void retreat() {
    ByPair scores;  // c[t] b[s]
    ByPair weights;
    product(s_.steps, kChunkSteps, s_.states, {s_.c, s_.states, 1},
            turned(s_.b, s_.states, by_state_), scores[0].data());
    product(s_.steps, kChunkSteps, s_.channels, {s_.g, s_.channels, 1},
            turned(s_.x, s_.channels, by_channel_), weights[0].data());
    ByStep of_power{};
    for (Index t = 0; t < s_.steps; ++t) {
      T earlier = 0;
      for (Index s = 0; s <= t; ++s) {
        weights[t][s] *= spans_[t][s] * s_.delta[s];
        of_power[s] += earlier;
        earlier += weights[t][s] * scores[t][s];
        scores[t][s] *= spans_[t][s];
      }
      std::fill(weights[t].begin() + t + 1, weights[t].end(), 0);
      std::fill(scores[t].begin() + t + 1, scores[t].end(), 0);
    }
    find_dx(scores);
    find_db_and_dc(weights, of_power);
    for (Index t = 0; t < s_.steps; ++t) {
      s_.ddelta[t] += *s_.a * of_power[t];
      *s_.da += s_.delta[t] * of_power[t];
    }
    carry(s_.q, s_.g, s_.c, from_start_);
  }

 private:
  struct Left {
    const T* data;
    Index row_stride;
    Index depth_stride;
  };

  /// `right` and `out` are dense.
  static void product(Index rows, Index columns, Index depth, const Left& left, const T* right,
                      T* out, bool accumulate = false) {
    multiply<T>({.rows = rows,
                 .columns = columns,
                 .depth = depth,
                 .a = left.data,
                 .a_row_stride = left.row_stride,
                 .a_depth_stride = left.depth_stride,
                 .b = right,
                 .b_depth_stride = columns,
                 .c = out,
                 .c_row_stride = columns,
                 .accumulate = accumulate});
  }

  /// From [steps, width] to [width, kChunkSteps].
  const T* turned(const T* rows, Index width, T* to) const {
    if (s_.steps < kChunkSteps) std::fill_n(to, width * kChunkSteps, T{0});
    for (Index t = 0; t < s_.steps; ++t) {
      for (Index i = 0; i < width; ++i) to[i * kChunkSteps + t] = rows[t * width + i];
    }
    return to;
  }

  /// state = D(start, end) state + the sum over t of weights[t] left[t] right[t].
  void carry(T* state, const T* left, const T* right, const ByStep& weights) const {
    std::copy_n(right, s_.steps * s_.states, by_state_);
    kernels_.scale_rows(by_state_, s_.steps, s_.states, weights.data(), 1);
    kernels_.scale_rows(state, s_.channels, s_.states, &whole_, 0);
    product(s_.channels, s_.states, s_.steps, {left, 1, s_.channels}, by_state_, state, true);
  }

  /// Also the part of ddelta that comes through u. `by_state_` holds b, turned.
  void find_dx(const ByPair& mix) const {
    T* du = by_channel_;
    product(s_.channels, kChunkSteps, s_.states, {s_.q, s_.states, 1}, by_state_, du);
    for (Index i = 0; i < s_.channels; ++i) {
      for (Index s = 0; s < kChunkSteps; ++s) du[i * kChunkSteps + s] *= to_end_[s];
    }
    product(s_.channels, kChunkSteps, s_.steps, {s_.g, 1, s_.channels}, mix[0].data(), du, true);
    for (Index s = 0; s < s_.steps; ++s) {
      T* dx = s_.dx + s * s_.channels;
      for (Index i = 0; i < s_.channels; ++i) dx[i] = du[i * kChunkSteps + s];
      s_.ddelta[s] = kernels_.dot(dx, s_.x + s * s_.channels, s_.channels);
      for (Index i = 0; i < s_.channels; ++i) dx[i] *= s_.delta[s];
    }
  }

  /// Adds the terms that pass through h or q to `of_power`.
  void find_db_and_dc(const ByPair& weights, ByStep& of_power) const {
    const Index steps = s_.steps;
    const Index states = s_.states;
    product(steps, states, s_.channels, {s_.x, s_.channels, 1}, s_.q, s_.db);
    product(steps, states, s_.channels, {s_.g, s_.channels, 1}, s_.h, s_.dc);
    kernels_.scale_rows(s_.db, steps, states, drives_.data(), 1);
    kernels_.scale_rows(s_.dc, steps, states, from_start_.data(), 1);
    T earlier = whole_ * kernels_.dot(s_.h, s_.q, s_.channels * states);
    T later = 0;
    for (Index s = 0, t = steps - 1; s < steps; ++s, --t) {
      of_power[s] += earlier;
      earlier += kernels_.dot(s_.b + s * states, s_.db + s * states, states);
      later += kernels_.dot(s_.c + t * states, s_.dc + t * states, states);
      of_power[t] += later;
    }
    product(steps, states, steps, {weights[0].data(), 1, kChunkSteps}, s_.c, s_.db, true);
    product(steps, states, steps, {weights[0].data(), kChunkSteps, 1}, s_.b, s_.dc, true);
  }

  const StateSpaceKernels<T>& kernels_ = state_space_kernels<T>();
  ScanChunk<T> s_;
  T* by_channel_;
  T* by_state_;
  ByPair spans_{};     ///< D(s, t)
  ByStep from_start_;  ///< D(start, t)
  ByStep to_end_;      ///< D(s, end)
  ByStep drives_;      ///< D(s, end) delta[s]
  T whole_ = 1;        ///< D(start, end)
};

}  // namespace stoker::cpu
