#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "models/checkpoint.hpp"
#include "models/linear.hpp"
#include "models/weight_types.hpp"

namespace stoker::models {

struct Norm {
  Tensor weight;
  Tensor bias;
};

struct Layer {
  Norm attention_norm;
  Linear qkv;
  Norm query_norm;
  Norm key_norm;
  Linear attention_output;
  Norm mlp_norm;
  Linear mlp_input;
  Linear mlp_output;
};

/// All but the matrices are f32.
struct MambaLayer {
  Norm norm;
  Linear input;
  Tensor taps;
  Tensor conv_bias;
  Tensor a;
  Tensor skip;
  Linear output;

  // Mamba only.
  Linear selection;  ///< Gives dt in its low rank, b and c.
  Linear step;

  // Mamba-2 only.
  Tensor step_bias;
  Norm gated_norm;
};

struct Weights {
  PackedWeight embedding;
  Tensor positions;
  std::vector<Layer> layers;
  std::vector<MambaLayer> mamba_layers;  ///< In place of `layers`.
  Norm final_norm;
  Linear output;

  std::map<formats::Encoding, std::int64_t> bytes;  ///< On the device, by encoding.
};

using LoadCallback = std::function<void(std::int64_t done_bytes, std::int64_t total_bytes)>;

/// Every tensor of the checkpoint must find its place, in the shape that the configuration gives.
Weights load_weights(const Checkpoint& checkpoint, const WeightTypes& types, const Device& device,
                     const LoadCallback& on_progress);

}  // namespace stoker::models
