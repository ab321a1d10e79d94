#pragma once

#include <cstdint>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/sampling.hpp"

namespace stoker::ops {

/// The operands of sample. `uniform`, and the settings that are tensors [B], may be of any float
/// dtype (any index dtype for top_k). A temperature or top_k below 0, or a top_p outside (0, 1],
/// is out_of_range when a tensor holds it.
struct SampleCall {
  template <class T>
  struct Setting {
    const Tensor& per_row;  ///< Undefined if `value` applies.
    T value;
  };

  explicit SampleCall(const experimental::Call& call)
      : logits(call.input(0)),
        uniform(call.input(1)),
        temperature{call.input(2), call.options<SampleOptions>().temperature.scalar.value_or(1)},
        top_k{call.input(3), call.options<SampleOptions>().top_k.scalar.value_or(0)},
        top_p{call.input(4), call.options<SampleOptions>().top_p.scalar.value_or(1)} {}

  const Tensor& logits;
  const Tensor& uniform;
  Setting<double> temperature;
  Setting<std::int64_t> top_k;
  Setting<double> top_p;
};

}  // namespace stoker::ops
