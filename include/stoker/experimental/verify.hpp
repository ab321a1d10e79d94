#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stoker/experimental/kernel.hpp"
#include "stoker/experimental/sample.hpp"

namespace stoker::experimental {

struct Verdict {
  int checked = 0;         ///< Calls that the row took. None means it cannot run on this device.
  int declined = 0;        ///< Calls that it did not.
  double worst_share = 0;  ///< The largest error seen, as a share of the row's bound.
  std::string failure;     ///< The first broken promise. Empty if there was none.
  std::string why_declined;
};

/// Runs a row of the table on its operator's samples, in dense, misaligned, strided and in-place
/// layouts with guard bytes around them, and holds it to the reference and to its own guarantee.
Verdict verify(const Kernel& kernel, const Device& device);

/// A sample's inputs as dense tensors. With `packed`, weights that can be packed are.
std::vector<Tensor> make_inputs(const Operator& op, const Sample& sample, const Device& device,
                                bool packed, std::uint64_t seed = 0);

/// As in "f32 [4, 64], f32 [64]; eps=1e-05".
std::string describe(const Operator& op, const Sample& sample);

}  // namespace stoker::experimental
