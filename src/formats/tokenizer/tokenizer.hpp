#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/setting.hpp"
#include "formats/tokenizer/added_tokens.hpp"
#include "formats/tokenizer/bpe.hpp"
#include "formats/tokenizer/steps.hpp"

namespace stoker::formats {

/// A tokenizer's stages in the order that they run, as the tokenizers library has them.
struct Pipeline {
  std::vector<AddedToken> added_tokens;
  std::vector<Rewriter> normalizers;
  std::vector<Splitter> splitters;
  Bpe bpe;
  BpeOptions bpe_options;
  std::vector<Token> prefix;  ///< The special tokens around each text.
  std::vector<Token> suffix;
  std::vector<Rewriter> decoders;
};

/// Safe to share between threads.
class Tokenizer {
 public:
  explicit Tokenizer(Pipeline pipeline);

  /// One more than the largest token.
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] bool is_special(Token token) const;

  [[nodiscard]] std::vector<Token> encode(std::string_view text) const;
  /// Without the special tokens that `encode` puts around the text.
  [[nodiscard]] std::vector<Token> encode_bare(std::string_view text) const;

  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;
  /// What one token adds to a text, which may be part of a character. Nothing for a token that is
  /// not in use: models often have more rows than their tokenizer has tokens.
  [[nodiscard]] std::string bytes_of(Token token, bool first) const;

 private:
  [[nodiscard]] std::string normalized(std::string_view text) const;

  Pipeline pipeline_;
  AddedTokenFinder raw_finder_;
  AddedTokenFinder normalized_finder_;
  std::unordered_map<Token, AddedToken> added_;
  std::int64_t size_;
};

/// From the content of a tokenizer.json.
Tokenizer tokenizer_from_json(const Setting& json);
/// From a GGUF file's metadata. Nothing if it holds no vocabulary.
std::optional<Tokenizer> tokenizer_from_gguf(const Setting& metadata);
/// The metadata for `tokenizer`, which was made from `json`, with its vocabulary padded to `size`.
/// `special_tokens` gives roles such as "bos" a spelling or an id. Throws if GGUF cannot express
/// it.
Value::Map tokenizer_to_gguf(const Setting& json, const Tokenizer& tokenizer, std::int64_t size,
                             const Value::Map& special_tokens);

}  // namespace stoker::formats
