#include "formats/tokenizer/tokenizer.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace stoker::formats {
namespace {

constexpr std::size_t kLongestAddedToken = 1024;

/// Steps that each double a text would together fill any memory. Real ones, at their worst, write
/// about 100 bytes between them for each byte that comes in.
class Allowance {
 public:
  explicit Allowance(std::string_view text) : left_(kMostGrowth * (std::ssize(text) + 16)) {}

  void spend(std::string_view written) {
    left_ -= std::ssize(written) + 1;
    if (left_ >= 0) return;
    fail(ErrorCode::unsupported, "the tokenizer's steps make a text over {} times as long",
         kMostGrowth);
  }

 private:
  static constexpr std::int64_t kMostGrowth = 256;
  std::int64_t left_;
};

std::string rewrite(std::string_view text, bool first, std::span<const Rewriter> rewriters) {
  Allowance allowance(text);
  std::string result(text);
  for (const Rewriter& rewriter : rewriters) {
    result = rewriter(result, first);
    allowance.spend(result);
  }
  return result;
}

void encode_words(const Pipeline& pipeline, std::size_t step, std::string_view text, bool first,
                  Allowance& allowance, std::vector<Token>& tokens) {
  if (step == pipeline.splitters.size()) {
    pipeline.bpe.encode(text, pipeline.bpe_options, tokens);
    return;
  }
  for (const std::string& word : pipeline.splitters[step](text, first)) {
    allowance.spend(word);
    encode_words(pipeline, step + 1, word, std::exchange(first, false), allowance, tokens);
  }
}

}  // namespace

Tokenizer::Tokenizer(Pipeline pipeline)
    : pipeline_(std::move(pipeline)), size_(std::ssize(pipeline_.bpe.spellings())) {
  for (AddedToken added : pipeline_.added_tokens) {
    if (added.normalized) added.content = normalized(added.content);
    if (added.content.size() > kLongestAddedToken) {
      fail(ErrorCode::unsupported, "the tokenizer's added token {} is longer than {} bytes",
           added.token, kLongestAddedToken);
    }
    (added.normalized ? normalized_finder_ : raw_finder_).add(added);
    size_ = std::max<std::int64_t>(size_, added.token + 1);
    added.special |= is_special(added.token);  // A GGUF file may list a token twice.
    added_[added.token] = added;
  }
}

bool Tokenizer::is_special(Token token) const {
  return added_.contains(token) && added_.at(token).special;
}

std::string Tokenizer::normalized(std::string_view text) const {
  return rewrite(text, true, pipeline_.normalizers);
}

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  std::vector<Token> tokens = encode_bare(text);
  tokens.insert(tokens.begin(), pipeline_.prefix.begin(), pipeline_.prefix.end());
  tokens.insert(tokens.end(), pipeline_.suffix.begin(), pipeline_.suffix.end());
  return tokens;
}

std::vector<Token> Tokenizer::encode_bare(std::string_view text) const {
  const std::size_t valid = valid_utf8_prefix(text);
  require(valid == text.size(), "the text is not UTF-8 at byte {}", valid);

  std::vector<Token> tokens;
  Allowance allowance(text);
  bool first = true;
  const auto take = [&](const AddedTokenFinder::Piece& piece) {
    if (piece.token) {
      tokens.push_back(*piece.token);
    } else {
      encode_words(pipeline_, 0, piece.text, first, allowance, tokens);
    }
    first = false;
  };
  for (const auto& raw : raw_finder_.split(text)) {
    if (raw.token) {
      take(raw);
    } else {
      const std::string normal = normalized(raw.text);
      for (const auto& piece : normalized_finder_.split(normal)) take(piece);
    }
  }
  return tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string bytes;
  for (bool first = true; const Token token : tokens) {
    bytes += bytes_of(token, std::exchange(first, false));
  }
  Utf8Stream stream;
  const std::string text = stream.push(bytes);
  return text + stream.finish();
}

std::string Tokenizer::bytes_of(Token token, bool first) const {
  const std::vector<std::string>& spellings = pipeline_.bpe.spellings();
  if (added_.contains(token)) return rewrite(added_.at(token).content, first, pipeline_.decoders);
  if (token < 0 || token >= std::ssize(spellings)) return {};
  return rewrite(spellings[static_cast<std::size_t>(token)], first, pipeline_.decoders);
}

}  // namespace stoker::formats
