// What the samples of attention and of its gradient are made from.
#pragma once

#include <array>

#include "ops/attention.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {

/// `sizes` is B, Hq, Hkv, Sq, Sk, D and Dv. `extras` are the slopes, the mask and the lengths.
inline Sample attention_sample(const Signature& t, const Dims& sizes,
                               const AttentionOptions& options,
                               const std::array<SampleInput, 3>& extras = {}) {
  return sample({batched(random_input(t[0], {sizes[0], sizes[1], sizes[3], sizes[5]}, 1.5)),
                 batched(random_input(t[1], {sizes[0], sizes[2], sizes[4], sizes[5]})),
                 batched(random_input(t[2], {sizes[0], sizes[2], sizes[4], sizes[6]})), extras[0],
                 extras[1], extras[2]},
                AttentionRequest{options});
}

/// Fills the keys and values from `first` on with NaN.
inline Sample poisoned(Sample base, std::int64_t first) {
  for (SampleInput& cache : std::span(base.inputs).subspan(1, 2)) {
    cache.draw = [first, shape = cache.shape](Random& random, std::int64_t index) -> Exact {
      return index / shape[3] % shape[2] >= first ? kNan : random.normal();
    };
  }
  return base;
}

}  // namespace stoker::ops
