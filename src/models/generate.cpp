#include "models/generate.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "models/batch.hpp"
#include "stoker/ops/reduce.hpp"
#include "stoker/ops/sampling.hpp"

namespace stoker::models {
namespace {

void check(const GenerateOptions& options) {
  require(options.max_tokens >= 0, "max_tokens must not be negative, got {}", options.max_tokens);
  require(options.temperature >= 0 && std::isfinite(options.temperature),
          "temperature must be finite and not negative, got {}", options.temperature);
  require(options.top_k >= 0, "top_k must not be negative, got {}", options.top_k);
  require(options.top_p > 0 && options.top_p <= 1, "top_p must be above 0 and at most 1, got {}",
          options.top_p);
}

/// Chooses tokens on the device, so that only the choices come back.
class Sampler {
 public:
  Sampler(const Network& network, const GenerateOptions& options, std::int64_t most_rows)
      : options_(options),
        contract_(network.contract()),
        choices_(Tensor::empty(network.device(), DType::i64, {most_rows})),
        draws_(Tensor::empty(network.device(), DType::f32, {most_rows})) {}

  /// A token for each row of `logits`, and each of `draws` in [0, 1).
  [[nodiscard]] std::vector<Token> choose(const Tensor& logits,
                                          std::span<const float> draws) const {
    const Tensor choices = choices_.slice(0, 0, std::ssize(draws));
    if (options_.temperature == 0) {
      argmax_into(choices, logits, {.dim = -1}, contract_);
    } else {
      const Tensor uniform = draws_.slice(0, 0, std::ssize(draws));
      uniform.write(std::as_bytes(draws));
      sample_into(choices, logits, uniform, {options_.temperature, options_.top_k, options_.top_p},
                  contract_);
    }
    const std::vector<std::int64_t> tokens = choices.to_vector<std::int64_t>();
    return {tokens.begin(), tokens.end()};
  }

 private:
  const GenerateOptions& options_;
  Contract contract_;
  Tensor choices_;
  Tensor draws_;
};

class Stopwatch {
  using Clock = std::chrono::steady_clock;

 public:
  /// The seconds since the last call.
  double lap() {
    const Clock::time_point now = Clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_, now)).count();
  }

 private:
  Clock::time_point last_ = Clock::now();
};

/// What follows one prompt, as it grows.
class Continuation {
 public:
  /// `index` is the prompt's place in its list.
  Continuation(const Language& language, const GenerateOptions& options, std::size_t index,
               std::int64_t prompt_tokens, std::int64_t context)
      : language_(&language),
        options_(&options),
        index_(index),
        context_(context),
        bits_(options.seed + index),
        result_{.prompt_tokens = prompt_tokens} {}

  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] const Generation& result() const { return result_; }

  /// The standard fixes this generator's bits, but not what its distributions make of them.
  float draw() { return static_cast<float>(bits_() >> 40U) * 0x1p-24F; }

  /// Returns whether more are to follow.
  bool take(Token token) {
    (result_.tokens.empty() ? result_.prefill_seconds : result_.decode_seconds) += stopwatch_.lap();
    result_.tokens.push_back(token);
    if (std::ranges::count(language_->end_tokens, token) > 0)
      return end(Generation::Stop::end_of_text);
    if (language_->tokenizer && !language_->tokenizer->is_special(token)) {
      emit(stream_.push(language_->tokenizer->bytes_of(token, false)));
    }
    const std::int64_t count = std::ssize(result_.tokens);
    if (count == options_->max_tokens) return end(Generation::Stop::max_tokens);
    return result_.prompt_tokens + count <= context_ || end(Generation::Stop::context_full);
  }

  /// Takes the token that `sampler` chooses from `logits` [1, vocabulary].
  bool take(const Sampler& sampler, const Tensor& logits) {
    return take(sampler.choose(logits, std::array{draw()}).front());
  }

 private:
  void emit(const std::string& text) {
    if (text.empty()) return;
    result_.text += text;
    if (options_->on_text) options_->on_text(text);
    if (options_->on_prompt_text) options_->on_prompt_text(index_, text);
  }

  bool end(Generation::Stop stop) {
    result_.stop = stop;
    emit(stream_.finish());
    return false;
  }

  const Language* language_;
  const GenerateOptions* options_;
  std::size_t index_;
  std::int64_t context_;
  std::mt19937_64 bits_;
  Stopwatch stopwatch_;
  formats::Utf8Stream stream_;
  Generation result_;
};

Generation continue_alone(Sequence& sequence, const Language& language,
                          std::span<const Token> prompt, std::size_t index,
                          const GenerateOptions& options) {
  const Network& network = sequence.network();
  const Sampler sampler(network, options, 1);
  Continuation continuation(language, options, index, std::ssize(prompt), network.context());
  sequence.clear();
  Tensor logits = sequence.append(prompt);
  while (options.max_tokens > 0 && continuation.take(sampler, logits)) {
    logits = sequence.append({&continuation.result().tokens.back(), 1});
  }
  return continuation.result();
}

/// The last new token never enters the cache.
std::int64_t pages_for(std::span<const Token> prompt, std::int64_t max_tokens,
                       std::int64_t context) {
  return ceil_div(std::min(std::ssize(prompt) + std::min(max_tokens, context) - 1, context),
                  kPageSize);
}

/// Room for the longest sequences to run together, if that is a modest part of the device's memory.
Batch::Limits limits_for(std::vector<std::int64_t> pages, const ModelInfo& info,
                         const Device& device) {
  constexpr std::int64_t kMostSequences = 64;
  std::ranges::sort(pages, std::greater());
  pages.resize(std::min(std::ssize(pages), kMostSequences));
  const std::int64_t page_bytes =
      std::max<std::int64_t>(info.cache_bytes / info.context, 1) * kPageSize;
  const std::int64_t spare_bytes =
      static_cast<std::int64_t>(device.info().memory_bytes) - info.weight_bytes - info.cache_bytes;
  const std::int64_t affordable = std::max(spare_bytes / 4 / page_bytes, pages.front());
  return {.sequences = std::ssize(pages),
          .pages = 1 + std::min(std::reduce(pages.begin(), pages.end()), affordable),
          .pages_each = pages.front()};
}

/// Appends a token to each of the batch's sequences, and drops those that end.
void step_together(Batch& batch, const Sampler& sampler, std::vector<Continuation>& running,
                   std::span<Generation> results) {
  std::vector<Token> tokens;
  std::vector<float> draws;
  for (Continuation& continuation : running) {
    tokens.push_back(continuation.result().tokens.back());
    draws.push_back(continuation.draw());
  }
  std::int64_t row = 0;
  for (const Token token : sampler.choose(batch.extend(tokens), draws)) {
    if (running[row].take(token)) {
      ++row;
      continue;
    }
    results[running[row].index()] = running[row].result();
    running.erase(running.begin() + row);
    batch.remove(row);
  }
}

}  // namespace

Generation generate(Sequence& sequence, const Language& language, std::span<const Token> prompt,
                    const GenerateOptions& options) {
  check(options);
  return continue_alone(sequence, language, prompt, 0, options);
}

std::vector<Generation> generate_all(Sequence& sequence, const Language& language,
                                     const ModelInfo& info,
                                     std::span<const std::vector<Token>> prompts,
                                     const GenerateOptions& options) {
  check(options);
  require(!options.on_text, "on_text would mix the prompts' texts; a list takes on_prompt_text");
  const Network& network = sequence.network();
  std::vector<Generation> results;
  std::vector<std::int64_t> pages;
  for (const std::vector<Token>& prompt : prompts) {
    try {
      check_prompt(network, prompt);
    } catch (const Error& error) {
      fail(error.code(), "prompt {}: {}", results.size(), error.what());
    }
    results.push_back({.prompt_tokens = std::ssize(prompt)});
    pages.push_back(pages_for(prompt, options.max_tokens, network.context()));
  }
  if (prompts.empty() || options.max_tokens == 0) return results;

  const Batch::Limits limits = limits_for(pages, info, network.device());
  const std::int64_t longest_step =
      std::max(std::min<std::int64_t>(kChunk, limits.pages_each * kPageSize), limits.sequences);
  std::optional<Runner> runner =
      network.make_paged_runner(info.kv_dtype, longest_step, limits.pages);
  if (!runner) {
    for (std::size_t i = 0; i < prompts.size(); ++i)
      results[i] = continue_alone(sequence, language, prompts[i], i, options);
    return results;
  }

  Batch batch(network, std::move(*runner), limits);
  const Sampler sampler(network, options, limits.sequences);
  std::vector<Continuation> running;
  // A prompt that has to wait comes in as soon as others have left room for it.
  for (std::size_t next = 0; next < prompts.size() || !running.empty();) {
    if (next == prompts.size() || !batch.has_room(pages[next])) {
      step_together(batch, sampler, running, results);
      continue;
    }
    Continuation continuation(language, options, next, std::ssize(prompts[next]),
                              network.context());
    if (continuation.take(sampler, batch.add(prompts[next], pages[next]))) {
      running.push_back(std::move(continuation));
    } else {
      results[next] = continuation.result();
      batch.remove(batch.size() - 1);
    }
    ++next;
  }
  return results;
}

}  // namespace stoker::models
