#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "models/network.hpp"
#include "stoker/capture.hpp"
#include "stoker/model.hpp"

namespace stoker::models {

/// Sequences that share a paged cache, and are extended together. They are numbered in the order
/// in which they came, and those after one that leaves move up.
class Batch {
 public:
  struct Limits {
    std::int64_t sequences;
    std::int64_t pages;       ///< In the cache. The first is no sequence's.
    std::int64_t pages_each;  ///< The most that one sequence takes.
  };

  /// `runner` is a paged one of `network`, which must outlive the batch.
  Batch(const Network& network, Runner runner, const Limits& limits);

  [[nodiscard]] std::int64_t size() const { return std::ssize(members_); }
  /// For a sequence that may come to take `pages`.
  [[nodiscard]] bool has_room(std::int64_t pages) const {
    return size() < limits_.sequences && pages <= std::ssize(free_pages_);
  }

  /// Gives the logits [1, vocabulary] of the prompt's last token, which the next call overwrites.
  Tensor add(std::span<const Token> prompt, std::int64_t pages);
  void remove(std::int64_t sequence);
  /// Appends a token to each sequence, and likewise gives their logits [size, vocabulary].
  Tensor extend(std::span<const Token> tokens);

 private:
  struct Member {
    std::vector<std::int64_t> pages;
    std::int64_t length = 0;
  };
  class StepInput;
  struct Pass {
    std::int64_t rows;
    Tensor values;
    Plan plan;
  };

  const Pass& decode_pass();

  const Network& network_;
  Runner runner_;
  Limits limits_;
  Tensor logits_;
  std::vector<std::int64_t> free_pages_;
  std::vector<Member> members_;
  std::optional<Pass> pass_;
};

}  // namespace stoker::models
