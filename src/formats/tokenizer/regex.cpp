#include "formats/tokenizer/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>
#include <string>

#include "core/fail.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats {
namespace {

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// PCRE2's `\s` also takes U+180E, which is no space to Unicode or to the tokenizers library.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
    result += item == R"(\s)"   ? R"(\p{White_Space})"
              : item == R"(\S)" ? R"(\P{White_Space})"
                                : item;
    pattern.remove_prefix(item.size());
  }
  return result;
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string source = with_unicode_spaces(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(bytes_of(source), source.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    fail(ErrorCode::unsupported, "the tokenizer's regular expression '{}' is not supported: {}",
         pattern, describe(error));
  }
  // Where there is no JIT, matching falls back on the interpreter.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::vector<std::string_view> Regex::split(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());

  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  const auto cut_at = [&](std::size_t end) {
    if (end <= start) return;
    pieces.push_back(text.substr(start, end - start));
    start = end;
  };
  for (std::size_t from = 0; from < text.size();) {
    // Checking the encoding on each call would take quadratic time.
    const int status = pcre2_match(code_.get(), bytes_of(text), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    require(status >= 0, "the tokenizer cannot split the text: {}", describe(status));
    cut_at(bounds[0]);
    cut_at(bounds[1]);
    from = bounds[1] > from ? bounds[1] : from + first_character(text.substr(from)).value().bytes;
  }
  cut_at(text.size());
  return pieces;
}

}  // namespace stoker::formats
