// Weights as kernels read them.
#pragma once

#include <optional>
#include <string>

#include "backends/cuda/launch.hpp"

namespace stoker::cuda {

std::size_t packed_weight_bytes(const Tensor& weight, std::optional<Format> format);
void pack_weight(const Call& call, const Tensor& weight, std::optional<Format> format,
                 void* address);

/// The last two axes of a float weight, plain or packed.
Matrix matrix_of(const Tensor& weight);

Nf4Scales nf4_scales(const Call& call);

/// A quantised weight [..., bytes], packed or with evenly spaced rows.
struct QuantWeight {
  /// NF4 takes its scales from the call.
  QuantWeight(const Call& call, const Tensor& weight, Format format);

  QuantMatrix matrix{};
  std::string reader;  ///< The `Groups` type that reads it. Empty for NF4 that has no groups.
};

/// Decodes the rows that `args` names into `to`, densely.
void launch_decode(const Call& call, const QuantWeight& weight, DType to, DecodeArguments args);

}  // namespace stoker::cuda
