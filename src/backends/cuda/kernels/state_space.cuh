#pragma once

#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/state_space_arguments.cuh"

namespace stoker::cuda {

template <class T>
T* element(const Strided& operand, Index i, Index j = 0, Index k = 0, Index l = 0) {
  const auto& strides = operand.strides;
  return typed<T>(operand.data, i * strides[0] + j * strides[1] + k * strides[2] + l * strides[3]);
}

/// 0 if the operand was left out.
template <class T>
Wide<T> element_or_zero(const Strided& operand, Index i, Index j = 0, Index k = 0, Index l = 0) {
  return operand.data != nullptr ? widen(*element<T>(operand, i, j, k, l)) : 0;
}

}  // namespace stoker::cuda
