#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "stoker/model.hpp"

namespace stoker::train {

/// An endless list of sequences that are cut from a corpus, each once an epoch. A sequence depends
/// only on its number, so a checkpoint needs nothing from here and ranks need not talk.
class Sequences {
 public:
  /// `tokens` must hold more than `context`. Without a seed, they keep their order.
  Sequences(std::vector<Token> tokens, std::int64_t context, std::optional<std::uint64_t> seed);

  /// `context + 1` tokens, of which each but the last is trained to give the next.
  std::span<const Token> operator[](std::int64_t number);

 private:
  void begin_epoch(std::int64_t epoch);

  std::vector<Token> tokens_;
  std::int64_t context_;
  std::optional<std::uint64_t> seed_;
  std::vector<std::int64_t> order_;
  std::int64_t epoch_ = -1;
};

}  // namespace stoker::train
