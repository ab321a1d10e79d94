// The steps that a tokenizer takes before and after byte-pair encoding.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats {

/// Rewrites a piece of text, or a token's spelling. `first` says that nothing comes before it.
using Rewriter = std::function<std::string(std::string_view text, bool first)>;
/// Cuts a piece of text into the words that merges do not cross.
using Splitter = std::function<std::vector<std::string>(std::string_view text, bool first)>;

/// What SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMark = "\u2581";
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Which pieces a step applies to.
enum class Where : std::uint8_t { always, first, never };

Rewriter normalizing(NormalForm form);
Rewriter replacing(std::string_view from, std::string_view to, Where where = Where::always);
Rewriter prepending(std::string_view prefix);
/// Leaves a piece that already starts with `prefix` as it is.
Rewriter ensuring_prefix(std::string_view prefix, Where where = Where::always);
Rewriter stripping_prefix(std::string_view prefix, Where where);

/// GPT-2's alphabet, which has a printable character for each byte.
Rewriter encoding_bytes();
Rewriter decoding_bytes();
/// Turns the spellings <0x00> to <0xFF> into their bytes.
Rewriter decoding_byte_fallback();

/// Makes a word of each match, and of each stretch between matches.
Splitter splitting(std::string_view pattern);
Splitter splitting_before(std::string_view mark);
/// Rewrites each word and cuts nothing.
Splitter each_word(Rewriter rewriter);

}  // namespace stoker::formats
