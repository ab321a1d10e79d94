#include "models/generate.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "core/fail.hpp"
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

/// Chooses tokens on the device, so that only the choice comes back.
class Sampler {
 public:
  Sampler(const Network& network, const GenerateOptions& options)
      : options_(options),
        contract_(network.contract()),
        choice_(Tensor::empty(network.device(), DType::i64, {1})) {
    if (options.temperature == 0) return;
    // The standard fixes this generator's bits, but not what its distributions make of them.
    std::mt19937_64 bits(options.seed);
    std::vector<float> draws(
        static_cast<std::size_t>(std::min(options.max_tokens, network.context())));
    for (float& draw : draws) draw = static_cast<float>(bits() >> 40U) * 0x1p-24F;
    draws_ = Tensor::from_host(network.device(), {std::ssize(draws)}, draws);
  }

  [[nodiscard]] Token choose(const Tensor& logits, std::int64_t step) const {
    if (draws_.defined()) {
      sample_into(choice_, logits, draws_.slice(0, step, step + 1),
                  {options_.temperature, options_.top_k, options_.top_p}, contract_);
    } else {
      argmax_into(choice_, logits, {.dim = -1}, contract_);
    }
    return static_cast<Token>(choice_.to_vector<std::int64_t>().front());
  }

 private:
  const GenerateOptions& options_;
  Contract contract_;
  Tensor choice_;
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

}  // namespace

Generation generate(Sequence& sequence, const Language& language, std::span<const Token> prompt,
                    const GenerateOptions& options) {
  check(options);
  Generation result{.prompt_tokens = std::ssize(prompt)};
  const Sampler sampler(sequence.network(), options);
  formats::Utf8Stream stream;
  const auto emit = [&](const std::string& text) {
    result.text += text;
    if (options.on_text && !text.empty()) options.on_text(text);
  };

  Stopwatch stopwatch;
  sequence.clear();
  Tensor logits = sequence.append(prompt);
  for (std::int64_t step = 0; step < options.max_tokens; ++step) {
    const Token token = sampler.choose(logits, step);
    (step == 0 ? result.prefill_seconds : result.decode_seconds) += stopwatch.lap();
    result.tokens.push_back(token);
    if (std::ranges::count(language.end_tokens, token) > 0) {
      result.stop = Generation::Stop::end_of_text;
      break;
    }
    if (language.tokenizer && !language.tokenizer->is_special(token)) {
      emit(stream.push(language.tokenizer->bytes_of(token, false)));
    }
    if (step + 1 == options.max_tokens) break;
    if (sequence.room() == 0) {
      result.stop = Generation::Stop::context_full;
      break;
    }
    logits = sequence.append({&token, 1});
  }
  emit(stream.finish());
  return result;
}

}  // namespace stoker::models
