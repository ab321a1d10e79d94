#include <algorithm>
#include <array>
#include <charconv>

#include "formats/chat/syntax.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats::jinja {
namespace {

using enum Lexeme::Kind;

/// Real templates stay under 30 KB.
constexpr std::size_t kMaxBytes = 1 << 18;

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameCharacters =
    "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
constexpr auto kLongSymbols = std::to_array<std::string_view>({"==", "!=", "<=", ">=", "//"});

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> run() && {
    for (read_text(); !rest_.empty(); read_text()) read_tag();
    lexemes_.push_back({end, "the end"});
    return std::move(lexemes_);
  }

 private:
  std::string_view take(std::size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view start) {
    return rest_.starts_with(start) && !take(start.size()).empty();
  }

  [[nodiscard]] std::size_t next_tag() const {
    std::size_t at = rest_.find('{');
    while (at != std::string_view::npos && rest_.substr(at + 1, 1).find_first_of("{%#") != 0) {
      at = rest_.find('{', at + 1);
    }
    return at;
  }

  void read_text() {
    std::string_view content = take(next_tag());
    const std::string_view control = rest_.substr(std::min<std::size_t>(rest_.size(), 2), 1);
    if (control == "-") {
      content = strip_trailing_spaces(content);
    } else if (control != "+" && !rest_.empty() && !rest_.starts_with("{{")) {
      // A statement or a comment takes the indentation before it.
      const std::string_view kept = content.substr(0, content.find_last_not_of(" \t") + 1);
      if (kept.empty() ? at_line_start_ : kept.ends_with('\n')) content = kept;
    }
    if (!content.empty()) lexemes_.push_back({text, std::string(content)});
  }

  void read_tag() {
    const std::string_view opening = take(2);
    const std::string closing = opening == "{{" ? "}}" : std::string{opening[1], '}'};
    if (!skip("-")) skip("+");
    bool strips = false;
    if (opening == "{#") {
      strips = take(rest_.find(closing)).ends_with('-');
    } else {
      lexemes_.push_back({symbol, std::string(opening)});
      read_code(closing);
      lexemes_.push_back({symbol, closing});
      strips = skip("-");
    }
    if (!skip(closing)) reject_template(stoker::text("'{}' is never closed", opening));
    if (strips) rest_ = strip_leading_spaces(rest_);
    at_line_start_ = closing != "}}" && skip("\n");
  }

  void read_code(const std::string& closing) {
    // The braces of nested maps do not close the tag.
    for (int open_maps = 0; !(rest_ = strip_leading_spaces(rest_)).empty();) {
      if (open_maps == 0 && (rest_.starts_with(closing) || rest_.starts_with('-' + closing)))
        return;
      open_maps += static_cast<int>(rest_.front() == '{') - static_cast<int>(rest_.front() == '}');
      lexemes_.push_back(read_lexeme());
    }
  }

  Lexeme read_lexeme() {
    const char first = rest_.front();
    if (first == '\'' || first == '"') return {string, read_string()};
    if (kDigits.find(first) != std::string_view::npos) {
      return {integer, std::string(take(rest_.find_first_not_of(kDigits)))};
    }
    if (kNameCharacters.find(first) != std::string_view::npos) {
      return {name, std::string(take(rest_.find_first_not_of(kNameCharacters)))};
    }
    const bool is_long = std::ranges::count(kLongSymbols, rest_.substr(0, 2)) > 0;
    return {symbol, std::string(take(is_long ? 2 : 1))};
  }

  std::string read_string() {
    const std::string_view quote = take(1);
    std::string content;
    while (!skip(quote)) {
      if (rest_.empty()) reject_template("a string is never closed");
      content += skip("\\") ? read_escape() : std::string(take(1));
    }
    return content;
  }

  std::string read_escape() {
    const std::string_view letter = take(1);
    if (letter == "n") return "\n";
    if (letter == "t") return "\t";
    if (letter == "r") return "\r";
    if (letter == "\\" || letter == "'" || letter == "\"") return std::string(letter);
    if (letter == "u" || letter == "x") {
      const std::string_view digits = take(letter == "u" ? 4 : 2);
      std::uint32_t code = 0;
      if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr == digits.end()) {
        return to_utf8(code);
      }
    }
    reject_template(stoker::text("it uses the escape '\\{}'", letter));
  }

  std::string_view rest_;
  bool at_line_start_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > kMaxBytes) {
    reject_template(stoker::text("it is larger than the limit of {} bytes", kMaxBytes));
  }
  std::string normal = replace_all(source, "\r\n", "\n");
  if (normal.ends_with('\n')) normal.pop_back();
  return Lexer(normal).run();
}

}  // namespace stoker::formats::jinja
