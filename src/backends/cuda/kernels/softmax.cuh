// The running maximum and sum that softmax shares with cross_entropy.
#pragma once

#include "backends/cuda/kernels/team.cuh"

namespace stoker::cuda {

/// e^x for x <= 0. The error grows with |x|, and so only where the result hardly counts.
inline float weight_of(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504F));
  return power;
}
inline double weight_of(double x) { return exp(x); }

/// Of some elements in each of a team's lines: the largest, and the sum of e^(x - largest).
template <class W, int kLines>
struct Measure {
  void rise_to(const Vector<W, kLines>& risen) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) total[i] = product(total[i], weight_of(largest[i] - risen[i]));
    largest = risen;
  }

  template <class Team>
  Measure over(const Team& team) const {
    Measure all = *this;
    all.rise_to(team.reduce(largest, itemwise(Max{})));
    all.total = team.reduce(all.total, itemwise(Sum{}));
    return all;
  }

  template <class Team>
  static Measure of_splits(const Team& team, int splits) {
    Measure own;
    team.template each_partial<Measure>(splits, [&](Measure part) {
      own.rise_to(itemwise(Max{})(own.largest, part.largest));
      part.rise_to(own.largest);
      own.total = itemwise(Sum{})(own.total, part.total);
    });
    return own.over(team);
  }

  // Being finite, it turns an entry of -inf into 0 and not NaN.
  Vector<W, kLines> largest =
      filled<kLines>(W(sizeof(W) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023));
  Vector<W, kLines> total{};
};

}  // namespace stoker::cuda
