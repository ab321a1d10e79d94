#include "formats/chat/chat_template.hpp"

#include <array>
#include <utility>

#include "formats/chat/interpreter.hpp"
#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats {
namespace {

struct SpecialToken {
  std::string_view variable;
  std::string_view gguf_key;
};

constexpr auto kSpecialTokens = std::to_array<SpecialToken>({
    {"bos_token", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "tokenizer.ggml.padding_token_id"},
});

/// The setting is one template, or a list of them by name.
std::optional<std::string> default_template(const Setting& setting) {
  if (!setting.given()) return std::nullopt;
  if (!setting.value().is<Value::List>()) return setting.string();
  for (const Setting& named : setting.items()) {
    if (named["name"].string() == "default") return named["template"].string();
  }
  return std::nullopt;
}

std::string read_template(const std::string& path) {
  std::string source = read_text(path);
  if (valid_utf8_prefix(source) < source.size() || source.starts_with("version https://git-lfs")) {
    File(path).reject_as("template");
  }
  if (source.starts_with(kByteOrderMark)) source.erase(0, kByteOrderMark.size());
  return source;
}

}  // namespace

std::string ChatTemplate::render(Value::List messages, bool awaits_reply) const {
  Value::Map variables = special_tokens;
  variables.emplace_back("messages", std::move(messages));
  variables.emplace_back("add_generation_prompt", awaits_reply);
  variables.emplace_back("tools", nullptr);
  variables.emplace_back("documents", nullptr);
  // Templates ask whether this function is defined before they call it.
  variables.emplace_back("strftime_now", true);
  return jinja::render(source, std::move(variables));
}

std::optional<ChatTemplate> chat_template_from_folder(const std::string& folder) {
  const Setting config = read_optional_json(folder + "/tokenizer_config.json");
  const std::string own_file = folder + "/chat_template.jinja";
  const std::optional<std::string> source =
      is_file(own_file) ? read_template(own_file) : default_template(config["chat_template"]);
  if (!source) return std::nullopt;
  return ChatTemplate{*source, special_tokens_from_folder(folder)};
}

Value::Map special_tokens_from_folder(const std::string& folder) {
  const Setting config = read_optional_json(folder + "/tokenizer_config.json");
  Value::Map tokens;
  const Setting older_place = read_optional_json(folder + "/special_tokens_map.json");
  for (const auto& [variable, gguf_key] : kSpecialTokens) {
    const Setting token =
        config[variable].value().missing() ? older_place[variable] : config[variable];
    if (!token.given()) continue;
    const bool has_flags = token.value().is<Value::Map>();
    tokens.emplace_back(variable, (has_flags ? token["content"] : token).string());
  }
  return tokens;
}

std::optional<ChatTemplate> chat_template_from_gguf(const Setting& metadata) {
  const Setting source = metadata["tokenizer.chat_template"];
  const Setting tokens = metadata["tokenizer.ggml.tokens"];
  if (!source.given() || !tokens.given()) return std::nullopt;

  ChatTemplate chat{.source = source.string()};
  for (const auto& [variable, gguf_key] : kSpecialTokens) {
    const Setting token = metadata[gguf_key];
    if (!token.given()) continue;
    chat.special_tokens.emplace_back(
        variable, tokens.item(token.integer(0, std::ssize(tokens.list()) - 1)).string());
  }
  return chat;
}

}  // namespace stoker::formats
