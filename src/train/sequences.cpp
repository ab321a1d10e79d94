#include "train/sequences.hpp"

#include <numeric>
#include <random>
#include <utility>

namespace stoker::train {

Sequences::Sequences(std::vector<Token> tokens, std::int64_t context,
                     std::optional<std::uint64_t> seed)
    : tokens_(std::move(tokens)),
      context_(context),
      seed_(seed),
      order_((tokens_.size() - 1) / context) {}

std::span<const Token> Sequences::operator[](std::int64_t number) {
  const std::int64_t count = std::ssize(order_);
  if (number / count != epoch_) begin_epoch(number / count);
  return std::span(tokens_).subspan(order_[number % count] * context_, context_ + 1);
}

void Sequences::begin_epoch(std::int64_t epoch) {
  epoch_ = epoch;
  std::iota(order_.begin(), order_.end(), 0);
  if (!seed_) return;
  std::seed_seq words{*seed_, *seed_ >> 32U, static_cast<std::uint64_t>(epoch)};
  std::mt19937_64 random(words);
  // std::shuffle differs between standard libraries, and a run may be resumed on another.
  for (std::size_t left = order_.size(); left > 1; --left) {
    std::swap(order_[left - 1], order_[random() % left]);
  }
}

}  // namespace stoker::train
