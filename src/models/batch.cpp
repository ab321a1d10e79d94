#include "models/batch.hpp"

#include <algorithm>
#include <utility>

#include "models/sequence.hpp"

namespace stoker::models {

/// A Step's parts end to end, so that one upload sets them. A row that is left as zeros sees no
/// key, and writes to the page that no sequence owns.
class Batch::StepInput {
 public:
  StepInput(std::int64_t tokens, std::int64_t sequences, std::int64_t pages_each)
      : tokens_(tokens),
        sequences_(sequences),
        pages_each_(pages_each),
        values_(3 * tokens + sequences * (1 + pages_each)) {}

  void append(std::int64_t row, Token token, Member& member) {
    const std::int64_t position = member.length++;
    values_[row] = token;
    values_[tokens_ + row] = position;
    values_[2 * tokens_ + row] =
        member.pages.at(position / kPageSize) * kPageSize + position % kPageSize;
  }
  void describe(std::int64_t sequence, const Member& member) {
    values_[3 * tokens_ + sequence] = member.length;
    std::ranges::copy(member.pages, &values_[3 * tokens_ + sequences_ + sequence * pages_each_]);
  }

  [[nodiscard]] Tensor to(const Device& device) const {
    return Tensor::from_host(device, {std::ssize(values_)}, values_);
  }
  void upload(const Tensor& values) const { values.write(std::as_bytes(std::span(values_))); }

  /// Over values that came from an input of this size.
  [[nodiscard]] Step step(const Tensor& values) const {
    const std::int64_t table = 3 * tokens_ + sequences_;
    return {.tokens = values.slice(0, 0, tokens_),
            .positions = values.slice(0, tokens_, 2 * tokens_),
            .length = values.slice(0, 3 * tokens_, table),
            .table = values.slice(0, table, values.numel()).reshape({sequences_, pages_each_}),
            .slots = values.slice(0, 2 * tokens_, 3 * tokens_)};
  }

 private:
  std::int64_t tokens_;
  std::int64_t sequences_;
  std::int64_t pages_each_;
  std::vector<std::int64_t> values_;
};

Batch::Batch(const Network& network, Runner runner, const Limits& limits)
    : network_(network),
      runner_(std::move(runner)),
      limits_(limits),
      logits_(Tensor::empty(network.device(), DType::f32,
                            {limits.sequences, network.config().vocabulary})) {
  for (std::int64_t page = limits.pages - 1; page > 0; --page) free_pages_.push_back(page);
}

Tensor Batch::add(std::span<const Token> prompt, std::int64_t pages) {
  Member& member = members_.emplace_back();
  member.pages.assign(free_pages_.rbegin(), free_pages_.rbegin() + pages);
  free_pages_.resize(free_pages_.size() - pages);
  // Prompts differ in length, so a captured pass would seldom run twice.
  Tensor logits = logits_.slice(0, 0, 1);
  while (!prompt.empty()) {
    const std::span<const Token> chunk = take_chunk(prompt);
    StepInput input(std::ssize(chunk), 1, pages);
    for (std::int64_t row = 0; const Token token : chunk) input.append(row++, token, member);
    input.describe(0, member);
    Step step = input.step(input.to(network_.device()));
    step.rounds_queries =
        network_.rounds_queries(member.length - std::ssize(chunk), std::ssize(chunk));
    runner_.forward(step, logits);
  }
  return logits;
}

void Batch::remove(std::int64_t sequence) {
  const std::vector<std::int64_t>& pages = members_[sequence].pages;
  free_pages_.insert(free_pages_.end(), pages.rbegin(), pages.rend());
  members_.erase(members_.begin() + sequence);
}

Tensor Batch::extend(std::span<const Token> tokens) {
  const Pass& pass = decode_pass();
  StepInput input(pass.rows, pass.rows, limits_.pages_each);
  for (std::int64_t row = 0; row < size(); ++row) {
    input.append(row, tokens[row], members_[row]);
    input.describe(row, members_[row]);
  }
  input.upload(pass.values);
  pass.plan.run();
  return logits_.slice(0, 0, size());
}

/// Capturing takes as long as a few steps, so a pass is kept until a quarter of its rows are idle.
const Batch::Pass& Batch::decode_pass() {
  if (pass_ && size() <= pass_->rows && 4 * size() > 3 * pass_->rows) return *pass_;
  pass_.reset();
  const StepInput input(size(), size(), limits_.pages_each);
  const Tensor values = input.to(network_.device());
  const auto forward = [&] { runner_.forward(input.step(values), logits_.slice(0, 0, size())); };
  return pass_.emplace(Pass{size(), values, capture(network_.device(), forward)});
}

}  // namespace stoker::models
