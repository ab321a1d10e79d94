#include "models/sequence.hpp"

#include <algorithm>
#include <vector>

#include "core/fail.hpp"

namespace stoker::models {
namespace {

/// For full chunks, with and without rounded queries, and for a prompt's remainder. Each holds
/// temporary memory of its own.
constexpr std::size_t kPrefillPasses = 3;

}  // namespace

Sequence::StepInput::StepInput(const Device& device, std::int64_t tokens)
    : values_(Tensor::empty(device, DType::i64, {2 * tokens + 1})) {}

Step Sequence::StepInput::step(bool rounds_queries) const {
  const std::int64_t count = tokens();
  return {.tokens = values_.slice(0, 0, count),
          .positions = values_.slice(0, count, 2 * count),
          .length = values_.slice(0, 2 * count, 2 * count + 1),
          .rounds_queries = rounds_queries};
}

void Sequence::StepInput::upload(std::span<const Token> tokens, std::int64_t first_position) const {
  std::vector<std::int64_t> values(tokens.begin(), tokens.end());
  // The length is the position after the last.
  for (std::int64_t i = 0; i <= std::ssize(tokens); ++i) values.push_back(first_position + i);
  values_.write(std::as_bytes(std::span(values)));
}

Sequence::Sequence(const Network& network, DType kv_dtype)
    : network_(network),
      runner_(network.make_runner(kv_dtype, std::min<std::int64_t>(kChunk, network.context()))),
      logits_(Tensor::empty(network.device(), DType::f32, {1, network.config().vocabulary})) {}

const Tensor& Sequence::append(std::span<const Token> tokens) {
  admit(tokens);
  while (!tokens.empty()) {
    const std::span<const Token> chunk = take_chunk(tokens);
    const Pass& pass = pass_for(std::ssize(chunk));
    pass.input.upload(chunk, length_);
    pass.plan.run();
    length_ += std::ssize(chunk);
  }
  return logits_;
}

Tensor Sequence::append_with_all_logits(std::span<const Token> tokens) {
  if (!tokens.empty()) admit(tokens);
  Tensor logits =
      Tensor::empty(network_.device(), DType::f32, {std::ssize(tokens), logits_.numel()});
  for (std::int64_t row = 0; !tokens.empty();) {
    const std::span<const Token> chunk = take_chunk(tokens);
    const StepInput input(network_.device(), std::ssize(chunk));
    input.upload(chunk, length_);
    runner_.forward(input.step(network_.rounds_queries(length_, input.tokens())),
                    logits.slice(0, row, row + input.tokens()));
    row += input.tokens();
    length_ += input.tokens();
  }
  return logits;
}

void Sequence::admit(std::span<const Token> tokens) const {
  check_prompt(network_, tokens, length_);
  if (length_ == 0) runner_.forget();
}

Sequence::Pass Sequence::capture_pass(std::int64_t tokens, bool rounds_queries) const {
  const StepInput input(network_.device(), tokens);
  return {input, rounds_queries, capture(network_.device(), [&] {
            runner_.forward(input.step(rounds_queries), logits_);
          })};
}

const Sequence::Pass& Sequence::pass_for(std::int64_t tokens) {
  if (tokens == 1) {
    return decode_pass_ ? *decode_pass_ : decode_pass_.emplace(capture_pass(1, false));
  }
  const bool rounds = network_.rounds_queries(length_, tokens);
  const auto found = std::ranges::find_if(prefill_passes_, [&](const Pass& pass) {
    return pass.input.tokens() == tokens && pass.rounds_queries == rounds;
  });
  if (found != prefill_passes_.end()) {
    prefill_passes_.splice(prefill_passes_.begin(), prefill_passes_, found);
  } else {
    if (prefill_passes_.size() == kPrefillPasses) prefill_passes_.pop_back();
    prefill_passes_.push_front(capture_pass(tokens, rounds));
  }
  return prefill_passes_.front();
}

std::span<const Token> take_chunk(std::span<const Token>& tokens) {
  const std::span<const Token> chunk = tokens.first(std::min(tokens.size(), kChunk));
  tokens = tokens.subspan(chunk.size());
  return chunk;
}

void check_prompt(const Network& network, std::span<const Token> tokens, std::int64_t before) {
  require(!tokens.empty(), "the prompt is empty; a model needs at least one token");
  require(std::ssize(tokens) <= network.context() - before,
          "{} tokens do not fit in the context of {}; shorten the prompt or raise the context",
          before + std::ssize(tokens), network.context());
  for (const Token token : tokens) check_token(token, network.config().vocabulary);
}

void check_token(Token token, std::int64_t vocabulary) {
  if (token < 0 || token >= vocabulary) {
    fail(ErrorCode::out_of_range, "token id {} is out of range for a vocabulary of {}", token,
         vocabulary);
  }
}

}  // namespace stoker::models
