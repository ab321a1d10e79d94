// What the records of the loss, the optimiser and the norms' gradients share.
#pragma once

#include "ops/kit.hpp"

namespace stoker::ops {

/// It may be left out, and `infer` checks its dtype.
inline experimental::Input optional_input(std::string name) {
  return {.name = std::move(name), .keyed = false, .optional = true};
}

/// The option's value for a reference: its tensor's, at `index` if that has several.
template <class T>
Exact option_value(const Array& input, const ScalarOrTensor<T>& option, std::size_t index = 0) {
  if (given(input)) return input.values[index % input.values.size()];
  return static_cast<Exact>(option.scalar.value_or(1));
}

}  // namespace stoker::ops
