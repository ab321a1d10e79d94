#pragma once

#include <cstdint>
#include <string_view>

namespace stoker {

/// From the most demanding to the least.
enum class Precision : std::uint8_t {
  strict,    ///< No operand is rounded: no 8-bit activations.
  standard,  ///< The operator's documented error bound.
  fast,      ///< TF32 and approximate functions are welcome.
};

std::string_view to_string(Precision precision);
Precision parse_precision(std::string_view name);

/// The numerical promise that a call asks for. Only kernels that keep it are considered.
struct Contract {
  Precision precision = Precision::standard;
  /// The same bits on every run, on this device with these settings.
  bool repeatable = true;
  /// A batch row's bits depend on no other row, nor on the batch size or the thread count.
  bool batch_invariant = false;
};

}  // namespace stoker
