#include "formats/tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "core/fail.hpp"

namespace stoker::formats {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";
constexpr std::size_t kLongestCharacter = 4;

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

/// Whether more bytes could make one character of `bytes`.
bool is_unfinished(std::string_view bytes) {
  // Every lead byte takes one of these two as its second.
  return std::ranges::any_of(std::array{'\x80', '\xBF'}, [&](char filler) {
    const auto whole = first_character(std::string(bytes).append(kLongestCharacter, filler));
    return whole && whole->bytes > bytes.size();
  });
}

}  // namespace

std::optional<Character> first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t bytes = utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  if (bytes <= 0) return std::nullopt;
  return Character{.code = static_cast<char32_t>(code), .bytes = static_cast<std::size_t>(bytes)};
}

std::optional<Character> last_character(std::string_view text) {
  for (std::size_t bytes = 1; bytes <= std::min(text.size(), kLongestCharacter); ++bytes) {
    const auto last = first_character(text.substr(text.size() - bytes));
    if (last && last->bytes == bytes) return last;
  }
  return std::nullopt;
}

std::size_t valid_utf8_prefix(std::string_view bytes) {
  std::size_t length = 0;
  while (const auto next = first_character(bytes.substr(length))) length += next->bytes;
  return length;
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, kLongestCharacter> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

bool is_space(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return (code >= '\t' && code <= '\r') || code == U'\x85' ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  const bool is_joiner = code == U'\u200C' || code == U'\u200D';
  // The range holds the letters, the marks, decimal digits and letter-like numbers.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || is_joiner;
}

std::string_view strip_leading_spaces(std::string_view text) {
  while (const auto first = first_character(text)) {
    if (!is_space(first->code)) break;
    text.remove_prefix(first->bytes);
  }
  return text;
}

std::string_view strip_trailing_spaces(std::string_view text) {
  while (const auto last = last_character(text)) {
    if (!is_space(last->code)) break;
    text.remove_suffix(last->bytes);
  }
  return text;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string replaced;
  while (!from.empty()) {
    const std::size_t at = text.find(from);
    if (at == std::string_view::npos) break;
    replaced.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return replaced.append(text);
}

std::string normalize(std::string_view text, NormalForm form) {
  const bool composed = form == NormalForm::nfc || form == NormalForm::nfkc;
  const bool compatible = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const int options = UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (compatible ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t length = utf8proc_map(bytes_of(text), std::ssize(text), &bytes,
                                               static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  if (length < 0) {
    fail(length == UTF8PROC_ERROR_NOMEM ? ErrorCode::out_of_memory : ErrorCode::invalid_argument,
         "cannot normalise the text: {}", utf8proc_errmsg(length));
  }
  return {bytes, bytes + length};
}

std::string Utf8Stream::push(std::string_view bytes) {
  pending_ += bytes;
  std::string_view rest = pending_;
  std::string text;
  while (true) {
    const std::size_t valid = valid_utf8_prefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty() || (rest.size() < kLongestCharacter && is_unfinished(rest))) break;
    // One replacement covers all of a character that breaks off, as Unicode recommends.
    std::size_t broken = 1;
    while (is_unfinished(rest.substr(0, broken + 1))) ++broken;
    rest.remove_prefix(broken);
    text += kReplacement;
  }
  pending_ = std::string(rest);
  return text;
}

std::string Utf8Stream::finish() {
  std::string text(pending_.empty() ? "" : kReplacement);
  pending_.clear();
  return text;
}

}  // namespace stoker::formats
