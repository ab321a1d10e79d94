#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>

#include "models/network.hpp"
#include "stoker/capture.hpp"
#include "stoker/model.hpp"

namespace stoker::models {

/// One sequence of tokens: its cache, and the captured passes that extend it.
class Sequence {
 public:
  /// `network` must outlive the sequence.
  Sequence(const Network& network, DType kv_dtype);

  [[nodiscard]] const Network& network() const { return network_; }
  /// How many more tokens fit.
  [[nodiscard]] std::int64_t room() const { return network_.context() - length_; }

  void clear() { length_ = 0; }
  /// Gives the logits [1, vocabulary] of the last token, which the next call overwrites.
  const Tensor& append(std::span<const Token> tokens);
  /// Gives the logits [tokens, vocabulary] of every token.
  Tensor append_with_all_logits(std::span<const Token> tokens);

 private:
  /// A Step whose three parts lie in one tensor, so that one upload sets them.
  class StepInput {
   public:
    StepInput(const Device& device, std::int64_t tokens);

    [[nodiscard]] std::int64_t tokens() const { return values_.numel() / 2; }
    [[nodiscard]] Step step(bool rounds_queries) const;
    void upload(std::span<const Token> tokens, std::int64_t first_position) const;

   private:
    Tensor values_;
  };

  struct Pass {
    StepInput input;
    bool rounds_queries;
    Plan plan;
  };

  /// Checks tokens that are about to be appended, and readies the runner for them.
  void admit(std::span<const Token> tokens) const;
  [[nodiscard]] Pass capture_pass(std::int64_t tokens, bool rounds_queries) const;
  const Pass& pass_for(std::int64_t tokens);

  const Network& network_;
  Runner runner_;
  Tensor logits_;
  std::int64_t length_ = 0;
  std::optional<Pass> decode_pass_;
  std::list<Pass> prefill_passes_;  ///< The most recently used first.
};

/// Enough rows for a matmul to reach its peak. More would only take more temporary memory.
inline constexpr std::size_t kChunk = 512;

/// Removes as many of `tokens` as one step takes, and gives them.
std::span<const Token> take_chunk(std::span<const Token>& tokens);

/// For tokens that follow `before` others.
void check_prompt(const Network& network, std::span<const Token> tokens, std::int64_t before = 0);
void check_token(Token token, std::int64_t vocabulary);

}  // namespace stoker::models
