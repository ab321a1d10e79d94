#pragma once

#include <cstdint>

#include "models/network.hpp"
#include "stoker/expr.hpp"

namespace stoker::models {

/// The forward pass of Mamba and Mamba-2. Only the large products take their input in the
/// activations' dtype. All else is f32, since a state that was rounded at every token would drift.
class Mamba final : public Network {
 public:
  Mamba(Config config, Weights weights, DType activations, std::int64_t context,
        const Contract& contract);

  /// Of one sequence, however long it is.
  static std::int64_t state_bytes(const Config& config);

  [[nodiscard]] Runner make_runner(DType kv_dtype, std::int64_t longest_step) const override;

 private:
  /// What each layer remembers.
  struct Memory {
    Tensor states;     ///< [layers, channels, states]
    Tensor histories;  ///< [layers, taps - 1, convolved channels]
  };

  void forward(const Tensor& tokens, const Memory& memory, const Tensor& logits) const;
  [[nodiscard]] Tensor convolve(const MambaLayer& layer, const Tensor& x,
                                const Tensor& history) const;
  [[nodiscard]] Tensor mix_channels(const MambaLayer& layer, const Tensor& projected,
                                    const Memory& own) const;
  [[nodiscard]] Tensor mix_heads(const MambaLayer& layer, const Tensor& projected,
                                 const Memory& own) const;
  [[nodiscard]] Tensor project(const Linear& linear, const Tensor& x) const;
  [[nodiscard]] Tensor as(DType dtype, const Tensor& x) const;

  const MambaConfig& mamba_ = *config_.mamba;
  Formula gate_;       ///< Of y, x, the skip weight and the gate's input.
  Formula step_size_;  ///< Of dt and its bias.
};

}  // namespace stoker::models
