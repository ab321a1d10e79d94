#pragma once

#include <optional>
#include <string>

#include "formats/setting.hpp"

namespace stoker::formats {

/// The Jinja template that turns a conversation into a model's prompt.
struct ChatTemplate {
  std::string source;
  Value::Map special_tokens = {};  ///< The variables `bos_token`, `eos_token` and so on.

  /// `messages` holds maps of "role" and "content". With `awaits_reply` the text goes on to where
  /// the assistant's next one begins.
  [[nodiscard]] std::string render(Value::List messages, bool awaits_reply = true) const;
};

/// From chat_template.jinja or tokenizer_config.json, if the folder has a template.
std::optional<ChatTemplate> chat_template_from_folder(const std::string& folder);
std::optional<ChatTemplate> chat_template_from_gguf(const Setting& metadata);

/// The spellings of `bos_token` and the others that the folder names.
Value::Map special_tokens_from_folder(const std::string& folder);

}  // namespace stoker::formats
