#pragma once

#include <cstdint>
#include <vector>

#include "stoker/capture.hpp"
#include "stoker/finetune.hpp"
#include "train/collectives.hpp"
#include "train/sequences.hpp"
#include "train/trainable_decoder.hpp"

namespace stoker::train {

/// Means over all the sequences of a step, on all ranks.
struct Measures {
  double loss;
  double gradient_norm;
};

/// A training step, captured once. `options` must have its `context` set.
class Trainer {
 public:
  Trainer(const TrainableDecoder& decoder, const FinetuneOptions& options, Collectives& peers);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer() = default;

  [[nodiscard]] std::int64_t bytes() const;

  /// Comes once rank 0 has the weights, and AdamW's state if `resumed`.
  void begin(bool resumed);
  /// Computes the gradients of a step, which counts from 1, and changes no weight.
  Measures measure(std::int64_t step, Sequences& sequences);
  /// Follows those gradients.
  void update(std::int64_t step, const Measures& measures);

 private:
  void record_pass(const TrainableDecoder& decoder);
  void record_norm();
  void record_update();
  void clear_gradients() const;
  /// How many passes a step's sums hold.
  [[nodiscard]] double passes() const;

  const Parameters& parameters_;
  const FinetuneOptions& options_;
  Collectives& peers_;

  Tensor tokens_;      ///< [2 * batch, context]: the inputs, then their targets.
  Tensor sums_;        ///< The loss, and then each bucket's squares.
  Tensor ranks_sums_;  ///< Those of each rank.
  Tensor rates_;       ///< The learning rate, and the factor of the gradients.
  Tensor step_;
  bool last_pass_ = false;

  Plan pass_;
  Plan norm_;
  Plan update_;
};

}  // namespace stoker::train
