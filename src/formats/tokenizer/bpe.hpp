#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/setting.hpp"

namespace stoker::formats {

using Token = std::int32_t;

/// Four times the largest vocabulary in use.
inline constexpr std::int64_t kMaxToken = 1 << 20;

struct BpeOptions {
  /// Stands for a character that the vocabulary cannot spell. Without it, such are dropped.
  std::optional<Token> unknown = {};
  bool fuse_unknown = false;   ///< A run of such characters gives one token.
  bool byte_fallback = false;  ///< They are spelled with the tokens <0x00> to <0xFF>.
  bool ignore_merges = false;  ///< A word that is in the vocabulary is taken whole.
};

/// Byte-pair encoding: a word starts as characters, and neighbours merge in order of rank.
class Bpe {
 public:
  Bpe() = default;
  /// `spellings` is indexed by token. Tokens that are not in use have an empty one.
  explicit Bpe(std::vector<std::string> spellings);
  // Copies would point into the original's spellings.
  Bpe(Bpe&&) = default;
  Bpe& operator=(Bpe&&) = default;

  /// Takes a list in order of rank, whose items are "left right" or ["left", "right"].
  void add_merges(const Setting& merges);
  /// As in SentencePiece: any two tokens that spell a third merge, the highest score first.
  void add_merges_by_score(const Setting& scores);

  [[nodiscard]] const std::vector<std::string>& spellings() const { return spellings_; }
  [[nodiscard]] std::optional<Token> find(std::string_view spelling) const;

  /// Appends the tokens of `word`, which must be UTF-8.
  void encode(std::string_view word, const BpeOptions& options, std::vector<Token>& tokens) const;

 private:
  struct Merge {
    float rank;  ///< The lowest goes first.
    Token result;
  };

  [[nodiscard]] std::vector<Token> spell(std::string_view word, const BpeOptions& options) const;
  [[nodiscard]] std::optional<std::vector<Token>> spell_bytes(std::string_view character) const;
  void merge(std::vector<Token>& symbols) const;

  std::vector<std::string> spellings_;
  std::unordered_map<std::string_view, Token> tokens_;
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace stoker::formats
