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

/// For outputs that the caller provides, where `call_many` would allocate one that is undefined.
template <OperatorName kName>
void call_many_into(std::span<Tensor> outputs, std::span<const Tensor* const> inputs,
                    const void* options, const Contract& contract) {
  for (const Tensor& out : outputs) {
    require(out.defined(), "{}: the output is undefined", kName.letters);
  }
  call_many<kName>(outputs, inputs, options, contract);
}

template <OperatorName kName>
Tensor call(InputList inputs, const void* options, const Contract& contract) {
  Tensor out;
  call_many<kName>({&out, 1}, inputs, options, contract);
  return out;
}

template <OperatorName kName>
void call_into(const Tensor& out, InputList inputs, const void* options, const Contract& contract) {
  // The dispatcher assigns only to outputs that are undefined, so this one need not be copied.
  call_many_into<kName>({const_cast<Tensor*>(&out), 1}, inputs, options, contract);
}

}  // namespace stoker
