// The step from an operator's typed C++ function to the dispatcher.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <span>

#include "core/fail.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker {

/// An operator's name as a template argument, so that each looks its record up only once.
template <std::size_t kSize>
struct OperatorName {
  constexpr OperatorName(const char (&name)[kSize]) { std::copy_n(name, kSize, letters); }

  char letters[kSize]{};
};

using InputList = std::initializer_list<const Tensor*>;

template <OperatorName kName>
void call_many(std::span<Tensor> outputs, std::span<const Tensor* const> inputs,
               const void* options, const Contract& contract) {
  static const experimental::Operator& op = experimental::table().find(kName.letters);
  experimental::dispatch(op, inputs, outputs, {options, contract});
}

/// For an output that the caller provides.
inline const Tensor& given(const Tensor& out) {
  require(out.defined(), "the tensor given as an output is undefined");
  return out;
}

template <OperatorName kName>
Tensor call(InputList inputs, const void* options, const Contract& contract) {
  Tensor out;
  call_many<kName>({&out, 1}, inputs, options, contract);
  return out;
}

template <OperatorName kName>
void call_into(const Tensor& out, InputList inputs, const void* options, const Contract& contract) {
  Tensor output = given(out);
  call_many<kName>({&output, 1}, inputs, options, contract);
}

}  // namespace stoker
