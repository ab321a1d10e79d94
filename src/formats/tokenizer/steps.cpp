#include "formats/tokenizer/steps.hpp"

#include <array>
#include <charconv>
#include <utility>

#include "formats/tokenizer/regex.hpp"

namespace stoker::formats {
namespace {

bool applies(Where where, bool first) {
  return where == Where::always || (where == Where::first && first);
}

/// Bytes that print in Latin-1 stand for themselves. The others take the codes from 256 on.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool prints = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      codes.at(byte) = prints ? byte : spare++;
      bytes.at(codes.at(byte)) = static_cast<int>(byte);
    }
  }

  std::array<char32_t, 256> codes{};
  std::array<int, 512> bytes{};  ///< By code, and -1 for a code that stands for none.
};

constexpr ByteAlphabet kAlphabet;

}  // namespace

Rewriter normalizing(NormalForm form) {
  return [form](std::string_view text, bool) { return normalize(text, form); };
}

Rewriter replacing(std::string_view from, std::string_view to, Where where) {
  return
      [from = std::string(from), to = std::string(to), where](std::string_view text, bool first) {
        return applies(where, first) ? replace_all(text, from, to) : std::string(text);
      };
}

Rewriter prepending(std::string_view prefix) {
  return [prefix = std::string(prefix)](std::string_view text, bool) {
    return text.empty() ? "" : std::string(prefix).append(text);
  };
}

Rewriter ensuring_prefix(std::string_view prefix, Where where) {
  return [prefix = std::string(prefix), where](std::string_view text, bool first) {
    const bool adds = applies(where, first) && !text.starts_with(prefix);
    return std::string(adds ? prefix : "").append(text);
  };
}

Rewriter stripping_prefix(std::string_view prefix, Where where) {
  return [prefix = std::string(prefix), where](std::string_view text, bool first) {
    const bool strips = applies(where, first) && text.starts_with(prefix);
    return std::string(text.substr(strips ? prefix.size() : 0));
  };
}

Rewriter encoding_bytes() {
  return [](std::string_view text, bool) {
    std::string spelled;
    for (const char byte : text) {
      spelled += to_utf8(kAlphabet.codes.at(static_cast<unsigned char>(byte)));
    }
    return spelled;
  };
}

Rewriter decoding_bytes() {
  return [](std::string_view spelling, bool) {
    std::string bytes;
    std::string_view rest = spelling;
    while (const auto next = first_character(rest)) {
      if (next->code >= kAlphabet.bytes.size() || kAlphabet.bytes.at(next->code) < 0) break;
      bytes += static_cast<char>(kAlphabet.bytes.at(next->code));
      rest.remove_prefix(next->bytes);
    }
    // An added token may be written in plain text.
    return rest.empty() ? bytes : std::string(spelling);
  };
}

Rewriter decoding_byte_fallback() {
  return [](std::string_view spelling, bool) {
    unsigned char byte = 0;
    const bool is_byte = spelling.size() == 6 && spelling.starts_with("<0x") &&
                         spelling.ends_with('>') &&
                         std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5];
    return is_byte ? std::string(1, static_cast<char>(byte)) : std::string(spelling);
  };
}

Splitter splitting(std::string_view pattern) {
  return [regex = Regex(pattern)](std::string_view text, bool) {
    const std::vector<std::string_view> pieces = regex.split(text);
    return std::vector<std::string>(pieces.begin(), pieces.end());
  };
}

Splitter splitting_before(std::string_view mark) {
  return [mark = std::string(mark)](std::string_view text, bool) {
    std::vector<std::string> words;
    while (!text.empty()) {
      text.remove_prefix(words.emplace_back(text.substr(0, text.find(mark, 1))).size());
    }
    return words;
  };
}

Splitter each_word(Rewriter rewriter) {
  return [rewriter = std::move(rewriter)](std::string_view text, bool first) {
    return std::vector{rewriter(text, first)};
  };
}

}  // namespace stoker::formats
