#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "stoker/contract.hpp"
#include "stoker/device.hpp"
#include "stoker/experimental/operator.hpp"

namespace stoker::experimental {

/// What a row promises. `verify` holds it to each field.
struct Guarantee {
  Precision precision = Precision::standard;  ///< The most demanding that it meets.
  bool repeatable = true;
  bool batch_invariant = false;
  ErrorBound error = {};
};

/// The operands that a row reads and writes where they lie. Others go through a dense copy.
enum class Layouts : std::uint8_t {
  dense,
  rows,     ///< The last axis is dense; the others have any strides.
  strided,  ///< All.
};

/// The shares of the device's plain f32 rate and of its bandwidth that a row reaches, which rank
/// it against others. Matrix units and 8-bit arithmetic take `compute` above 1.
struct Efficiency {
  double compute = 1;
  double memory = 1;
};

/// Why a row will not take a call, as text that outlives the call. Null if it will.
using Decline = const char*;

/// A row of the table.
struct Kernel {
  std::string op = {};
  Backend backend = Backend::cpu;
  Signature dtypes = {};
  std::string name = {};
  int revision = 1;
  std::optional<Guarantee> guarantee = {};  ///< Required.
  Layouts layouts = Layouts::dense;
  bool packed = false;  ///< It takes a packed weight, and no plain one.
  bool capturable = true;
  /// It computes whatever its operator's `formula` gives, so a plan may hand it a longer one.
  bool runs_formulas = false;
  /// `run` also takes several independent calls as one, with their operands laid end to end.
  bool joins_calls = false;
  Efficiency efficiency = {};
  /// What `tune` tries beside the row's own rule. Each keeps the guarantee, on any call.
  std::vector<Tiling> tilings = {};

  /// If empty, it takes every call. It sees the operands before any dense copy is made.
  std::function<Decline(const Call&)> supports = {};
  /// Bytes of scratch memory. If empty, none.
  std::function<std::size_t(const Call&)> workspace = {};
  /// Writes every output element and allocates nothing. Never called when all outputs are empty.
  std::function<void(const Call&)> run = {};
};

}  // namespace stoker::experimental
