#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "models/checkpoint.hpp"
#include "stoker/contract.hpp"
#include "stoker/tape.hpp"
#include "train/parameters.hpp"

namespace stoker::train {

/// A model of the Llama family, or GPT-2, over whole sequences and with its backward pass.
class TrainableDecoder {
 public:
  TrainableDecoder(const models::Checkpoint& model, const Device& device, DType dtype,
                   std::int64_t context, const Contract& contract);

  [[nodiscard]] const Parameters& parameters() const { return parameters_; }
  [[nodiscard]] bool tied() const { return head_ == embedding_; }

  /// Gives the mean loss of `tokens` [B, T] on `targets`, and writes each parameter's gradient or
  /// adds to it. `on_complete` follows the last call that does so.
  Tensor backpropagate(const Tensor& tokens, const Tensor& targets, bool accumulate,
                       const std::function<void(const Parameter&)>& on_complete) const;

 private:
  /// A projection or a norm.
  struct Module {
    const Parameter* weight = nullptr;
    const Parameter* bias = nullptr;
  };

  struct Layer {
    Module attention_norm;
    Module qkv;
    Module query_norm;
    Module key_norm;
    Module attention_output;
    Module mlp_norm;
    Module mlp_input;
    Module mlp_output;
  };

  class Builder;

  [[nodiscard]] Tensor logits_of(const Tensor& embedded, Tape& tape) const;
  [[nodiscard]] Tensor activate(const Tensor& x, Tape& tape) const;
  [[nodiscard]] Tensor project(const Tensor& x, const Module& module) const;
  [[nodiscard]] Tensor normalize(const Tensor& x, const Module& norm) const;
  [[nodiscard]] Tensor add_and_normalize(Tensor& residual, const Tensor& update,
                                         const Module& norm) const;
  [[nodiscard]] Tensor attend(std::size_t index, const Tensor& qkv) const;

  models::Config config_;
  bool transposed_layers_;
  std::int64_t context_;
  Contract contract_;
  Tensor cos_;
  Tensor sin_;

  Parameters parameters_;
  const Parameter* embedding_ = nullptr;
  const Parameter* positions_ = nullptr;
  std::vector<Layer> layers_;
  Module final_norm_;
  const Parameter* head_ = nullptr;
};

}  // namespace stoker::train
