#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "commands.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "resolve.hpp"
#include "timing.hpp"
#include "trace.hpp"

namespace stoker::cli {
namespace {

/// Tokens a second, for each repetition. Empty for a test that was left out.
using Rates = std::vector<double>;

/// With a cache that is no larger than the tests need, and of 16 bits unless the flags say else.
Model load_for_timing(const BenchModelFlags& flags) {
  ModelFlags settings = flags.model;
  if (!settings.context) {
    settings.context =
        flags.sequences ? flags.prompt + flags.generate : std::max(flags.prompt, flags.generate);
  }
  if (!settings.kv_dtype) {
    // A model chooses the half type that suits its weights, but f32 weights choose f32.
    if (settings.dtype != "f32") {
      Model model = load_model(settings);
      if (model.info().kv_dtype != DType::f32) return model;
    }
    settings.kv_dtype = DType::f16;
  }
  return load_model(settings);
}

/// Feeds an empty cache `step` tokens at a time and waits for each step. Gives the last logits.
Tensor feed_in_steps(Model& model, std::span<const Token> tokens, std::size_t step) {
  model.reset();
  Tensor logits;
  for (std::size_t fed = 0; fed < tokens.size(); fed += step) {
    logits = model.feed(tokens.subspan(fed, step));
    model.device().synchronize();
  }
  return logits;
}

void expect_finite(const Tensor& logits) {
  if (!std::ranges::all_of(logits.to_vector<float>(), [](float x) { return std::isfinite(x); })) {
    throw std::runtime_error("the model's logits are not finite, so its timing means nothing");
  }
}

Rates measure(Model& model, std::int64_t count, std::int64_t step, int repetitions) {
  if (count == 0) return {};
  const std::vector<Token> tokens = random_tokens(model, count);
  const auto stride = static_cast<std::size_t>(step);
  const std::string caption = fmt::format("timing {} tokens, {} at a time", count, step);

  ProgressBar bar;
  // A few steps compile the kernels, capture the plan and touch the memory.
  feed_in_steps(model, std::span(tokens).first(std::min(tokens.size(), 4 * stride)), stride);
  Rates rates;
  for (int done = 0; done < repetitions; ++done) {
    bar.update(done, repetitions, caption);
    Tensor logits;
    const double seconds =
        time_once(model.device(), [&] { logits = feed_in_steps(model, tokens, stride); });
    expect_finite(logits);
    rates.push_back(static_cast<double>(count) / seconds);
  }
  return rates;
}

/// The tokens a second of all sequences, from when the last prompt is in.
double joint_rate(std::span<const Generation> results) {
  double prompts_in = 0;  // Seconds from the start, and so is `end`.
  double end = 0;
  std::size_t tokens = 0;
  for (const Generation& result : results) {
    prompts_in += result.prefill_seconds;
    end = std::max(end, prompts_in + result.decode_seconds);
    tokens += result.tokens.size() - 1;
  }
  if (tokens == 0)
    throw std::runtime_error(
        "every sequence ended with its first token, which leaves nothing to time");
  return static_cast<double>(tokens) / (end - prompts_in);
}

/// Continues a list of prompts over a paged cache, choosing each token on the way.
std::vector<Generation> generate_together(Model& model, const BenchModelFlags& flags) {
  const std::vector<Token> tokens = random_tokens(model, *flags.sequences * flags.prompt);
  std::vector<std::vector<Token>> prompts;
  for (auto first = tokens.begin(); first != tokens.end(); first += flags.prompt) {
    prompts.emplace_back(first, first + flags.prompt);
  }
  // A prompt itself gives the first token.
  return model.generate(prompts, {.max_tokens = flags.generate + 1});
}

Rates measure_together(Model& model, const BenchModelFlags& flags) {
  const std::string caption = fmt::format("timing {} sequences", *flags.sequences);
  ProgressBar bar;
  generate_together(model, flags);
  Rates rates;
  for (int done = 0; done < flags.repetitions; ++done) {
    bar.update(done, flags.repetitions, caption);
    rates.push_back(joint_rate(generate_together(model, flags)));
  }
  return rates;
}

/// The most memory that the process has had resident. Unlike `getrusage`, this leaves out what
/// the process that started it had.
std::int64_t peak_host_bytes() {
  std::ifstream status("/proc/self/status");
  std::int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

Json to_json(const BenchModelFlags& flags, const Model& model, const Rates& prefill,
             const Rates& decode) {
  const ModelInfo& info = model.info();
  Json report = identify(model.device());
  report["model"] = flags.model.source;
  report["dtype"] = info.dtype;
  report["kv_dtype"] = to_string(info.kv_dtype);
  report["prompt"] = flags.prompt;
  report["generate"] = flags.generate;
  report["sequences"] = flags.sequences.value_or(1);
  report["prefill_tokens_per_s"] = prefill.empty() ? Json() : Json(median(prefill));
  report["decode_tokens_per_s"] = decode.empty() ? Json() : Json(median(decode));
  report["prefill_samples"] = prefill;
  report["decode_samples"] = decode;
  report["weight_bytes"] = info.weight_bytes;
  report["cache_bytes"] = info.cache_bytes;
  report["peak_host_bytes"] = peak_host_bytes();
  return report;
}

void print_text(const BenchModelFlags& flags, const Model& model, const Rates& prefill,
                const Rates& decode) {
  const ModelInfo& info = model.info();
  std::vector<TableRow> table = {{"model", flags.model.source},
                                 {"device", describe(model.device())}};
  const auto add_rates = [&table](std::string_view test, std::int64_t count, const Rates& rates) {
    if (rates.empty()) return;
    const auto [least, most] = std::ranges::minmax(rates);
    table.push_back(
        {fmt::format("{}{}", test, count),
         fmt::format("{:.1f} tokens/s ({:.1f} to {:.1f})", median(rates), least, most)});
  };
  const auto size = [](std::int64_t bytes) { return format_bytes(static_cast<double>(bytes)); };
  add_rates("pp", flags.prompt, prefill);
  add_rates(flags.sequences ? fmt::format("{} x tg", *flags.sequences) : "tg", flags.generate,
            decode);
  table.push_back({"weights", fmt::format("{}, {}", size(info.weight_bytes), info.dtype)});
  table.push_back(
      {"cache", fmt::format("{}, {}", size(info.cache_bytes), to_string(info.kv_dtype))});
  table.push_back({"peak host memory", size(peak_host_bytes())});
  print_table(table);
}

}  // namespace

void bench_model(const BenchModelFlags& flags, Output output) {
  if (flags.prompt == 0 && flags.generate == 0) {
    throw UsageError("--prompt and --generate are both 0, which leaves nothing to time");
  }
  if (flags.sequences && (flags.prompt == 0 || flags.generate == 0)) {
    throw UsageError("--sequences needs both --prompt and --generate above 0");
  }
  Model model = load_for_timing(flags);
  const Rates prefill = measure(model, flags.prompt, flags.prompt, flags.repetitions);
  const Rates decode = flags.sequences ? measure_together(model, flags)
                                       : measure(model, flags.generate, 1, flags.repetitions);

  if (output == Output::json) {
    print_json(to_json(flags, model, prefill, decode));
  } else {
    print_text(flags, model, prefill, decode);
  }
  if (!flags.trace) return;
  // Last, so that measuring the ceilings does not count towards the peak memory.
  write_trace(*flags.trace, model.device(), [&] {
    if (flags.sequences) {
      generate_together(model, flags);
      return;
    }
    feed_in_steps(model, random_tokens(model, flags.prompt),
                  static_cast<std::size_t>(flags.prompt));
    feed_in_steps(model, random_tokens(model, flags.generate), 1);
  });
}

}  // namespace stoker::cli
