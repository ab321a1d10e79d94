#include <fmt/core.h>

#include <array>
#include <cstdio>

#include "commands.hpp"
#include "report.hpp"
#include "resolve.hpp"
#include "trace.hpp"

namespace stoker::cli {
namespace {

std::vector<Token> encode_prompt(const Model& model, const RunFlags& flags) {
  if (flags.raw || !model.info().has_chat_template) return model.encode(flags.prompt);
  return model.encode_chat(std::array{Message{.role = "user", .content = flags.prompt}});
}

void print_at_once(std::string_view text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

double prefill_rate(const Generation& generation) {
  return static_cast<double>(generation.prompt_tokens) / generation.prefill_seconds;
}

/// Absent unless a token followed the first, which belongs to prefill.
std::optional<double> decode_rate(const Generation& generation) {
  if (generation.tokens.size() < 2) return std::nullopt;
  return static_cast<double>(generation.tokens.size() - 1) / generation.decode_seconds;
}

std::string_view to_string(Generation::Stop stop) {
  switch (stop) {
    case Generation::Stop::end_of_text: return "end_of_text";
    case Generation::Stop::max_tokens: return "max_tokens";
    case Generation::Stop::context_full: return "context_full";
  }
  return {};
}

Json to_json(const Model& model, const Generation& generation) {
  const std::optional<double> decode = decode_rate(generation);
  Json report = identify(model.device());
  report["dtype"] = model.info().dtype;
  report["text"] = generation.text;
  report["tokens"] = generation.tokens;
  report["stop"] = to_string(generation.stop);
  report["prompt_tokens"] = generation.prompt_tokens;
  report["prefill_tokens_per_s"] = prefill_rate(generation);
  report["decode_tokens_per_s"] = decode ? Json(*decode) : Json();
  return report;
}

/// On standard error, so that standard output holds the text alone.
void print_summary(const Model& model, const Generation& generation) {
  std::string summary = "\n";
  if (generation.stop == Generation::Stop::max_tokens) summary += "Stopped by --max-tokens.\n";
  if (generation.stop == Generation::Stop::context_full) summary += "Stopped by a full context.\n";
  summary += fmt::format("{}, {}\nprompt: {} tokens at {:.1f} tokens/s", describe(model.device()),
                         model.info().dtype, generation.prompt_tokens, prefill_rate(generation));
  if (const std::optional<double> rate = decode_rate(generation)) {
    summary +=
        fmt::format("; reply: {} tokens at {:.1f} tokens/s", generation.tokens.size(), *rate);
  }
  fmt::print(stderr, "{}\n", summary);
}

}  // namespace

void run(const RunFlags& flags, Output output) {
  Model model = load_model(flags.model);
  GenerateOptions options = flags.generate;
  if (output == Output::text) options.on_text = print_at_once;
  Generation generation;
  const auto generate = [&] { generation = model.generate(encode_prompt(model, flags), options); };
  flags.trace ? write_trace(*flags.trace, model.device(), generate) : generate();

  if (output == Output::json) {
    print_json(to_json(model, generation));
  } else {
    print_at_once("\n");
    print_summary(model, generation);
  }
}

}  // namespace stoker::cli
