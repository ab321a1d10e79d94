// Everything in stoker::experimental may change from one release to the next.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "stoker/contract.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"

namespace stoker::experimental {

struct Operator;

/// The sizes by which a row cuts up its work. One that is 0 is left to the row's own rule.
struct Tiling {
  int rows = 0;
  int columns = 0;
  int depth = 0;

  bool operator==(const Tiling&) const = default;
};

/// As in "128x64x0".
std::string to_string(const Tiling& tiling);

/// One use of an operator, as its record and its kernels see it.
struct Call {
  const Operator* op = nullptr;
  DeviceInterface* device = nullptr;
  /// In the record's order. An input that was left out is an undefined tensor.
  std::span<const Tensor* const> inputs = {};
  /// Empty while the record works out their shapes.
  std::span<const Tensor> outputs = {};
  /// The operator's option struct. Kernels take its tensors from `inputs`, never from here.
  const void* option_struct = nullptr;
  Contract contract = {};
  /// For `run`: as much scratch memory as the row asked for, aligned to 64 bytes.
  std::byte* workspace = nullptr;
  /// For `run`: the GPU stream to launch on.
  void* stream = nullptr;
  /// For `workspace` and `run`: all zeros, or one of the row's `tilings`.
  Tiling tiling = {};

  [[nodiscard]] const Tensor& input(std::size_t index) const { return *inputs[index]; }
  [[nodiscard]] const Tensor& output(std::size_t index = 0) const { return outputs[index]; }
  template <class Options>
  [[nodiscard]] const Options& options() const {
    return *static_cast<const Options*>(option_struct);
  }
};

/// A packed weight as an input of a call: it has the plain matrix's shape and dtype, while its
/// memory is in the device's own layout.
const Tensor& as_operand(const PackedWeight& weight);

struct Packing {
  std::optional<Format> format = {};
  /// The operand is the transpose of the matrix that was packed.
  bool transposed = false;
};

/// Absent for an ordinary tensor.
std::optional<Packing> packing_of(const Tensor& operand);

}  // namespace stoker::experimental
