#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "models/config.hpp"
#include "models/weights.hpp"

namespace stoker::models {

/// The tokens that a page of a cache holds.
inline constexpr std::int64_t kPageSize = 16;

/// The tokens of one pass and their place in the sequence. They are on the device, so that one
/// captured pass serves any tokens at any place.
struct Step {
  Tensor tokens;                ///< [S]
  Tensor positions;             ///< [S], consecutive.
  Tensor length;                ///< [1]: of the sequence with these tokens.
  bool rounds_queries = false;  ///< As `Network::rounds_queries` says.

  // Over a paged cache, a step may instead hold one token of each of B sequences. Then `length` is
  // [B], and the positions are any.
  Tensor table = {};  ///< [B, T]: each sequence's pages.
  Tensor slots = {};  ///< [S]: where in the cache each token goes.
};

/// A network's forward pass, with what it remembers of one sequence.
struct Runner {
  /// Takes in the step, and writes the logits [R, vocabulary] of its last R tokens.
  std::function<void(const Step& step, const Tensor& logits)> forward;
  /// Comes before a sequence's first step.
  std::function<void()> forget = [] {};
};

/// What all kinds of model share. A network holds nothing of any sequence.
class Network {
 public:
  Network(Config config, Weights weights, DType activations, std::int64_t context,
          const Contract& contract)
      : config_(std::move(config)),
        weights_(std::move(weights)),
        activations_(activations),
        context_(context),
        contract_(contract) {}
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const Device& device() const { return weights_.embedding.device(); }
  [[nodiscard]] std::int64_t context() const { return context_; }
  [[nodiscard]] const Contract& contract() const { return contract_; }

  /// Whether `count` queries from `position` on are rounded to the cache's dtype, as keys are. A
  /// GPU's matrix units take f32 as two halves, which doubles attention's work. With few queries or
  /// keys, the two casts would cost more.
  [[nodiscard]] bool rounds_queries(std::int64_t position, std::int64_t count) const {
    return position >= 1024 && count >= 128 && device().info().backend != Backend::cpu &&
           contract_.precision != Precision::strict && !contract_.batch_invariant;
  }

  /// The network must outlive the runner.
  [[nodiscard]] virtual Runner make_runner(DType kv_dtype, std::int64_t longest_step) const = 0;
  /// The same for sequences that share a cache of `pages`. Nothing if this kind of network has no
  /// cache that pages could hold.
  [[nodiscard]] virtual std::optional<Runner> make_paged_runner(DType /*kv_dtype*/,
                                                                std::int64_t /*longest_step*/,
                                                                std::int64_t /*pages*/) const {
    return std::nullopt;
  }

 protected:
  Config config_;
  Weights weights_;
  DType activations_;
  std::int64_t context_;
  Contract contract_;
};

}  // namespace stoker::models
