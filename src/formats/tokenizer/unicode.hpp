#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace stoker::formats {

struct Character {
  char32_t code;
  std::size_t bytes;
};

/// Nothing if `text` is empty, or is not UTF-8 at that end.
std::optional<Character> first_character(std::string_view text);
std::optional<Character> last_character(std::string_view text);

/// The length of the longest start of `bytes` that is UTF-8.
std::size_t valid_utf8_prefix(std::string_view bytes);
std::string to_utf8(char32_t code);

bool is_space(char32_t code);
/// As `\w` in a regular expression.
bool is_word_character(char32_t code);

std::string_view strip_leading_spaces(std::string_view text);
std::string_view strip_trailing_spaces(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

enum class NormalForm : std::uint8_t { nfc, nfd, nfkc, nfkd };

std::string normalize(std::string_view text, NormalForm form);

/// Turns bytes that come in pieces into whole characters. What is not UTF-8 becomes U+FFFD.
class Utf8Stream {
 public:
  /// The characters that `bytes` completes. One that is unfinished is held back.
  std::string push(std::string_view bytes);
  /// What stands for the bytes still held back.
  std::string finish();

 private:
  std::string pending_;
};

}  // namespace stoker::formats
