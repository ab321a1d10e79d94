#include "formats/tokenizer/bpe.hpp"

#include <cmath>
#include <queue>
#include <utility>

#include "core/fail.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats {
namespace {

constexpr Token kMergedAway = -1;
/// Real tokens have at most a few hundred bytes, and trying every cut takes quadratic time.
constexpr std::size_t kLongestMergedToken = 1024;

std::uint64_t pair_key(Token left, Token right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32U | static_cast<std::uint32_t>(right);
}

/// The two sides of a merge, both empty if it is malformed.
std::pair<std::string_view, std::string_view> sides_of(const Value& merge) {
  if (const auto* joined = merge.as<std::string>()) {
    const std::string_view both = *joined;
    const std::size_t space = both.find(' ');
    if (space != std::string_view::npos) return {both.substr(0, space), both.substr(space + 1)};
  } else if (const auto* pair = merge.as<Value::List>(); pair != nullptr && pair->size() == 2) {
    const auto* left = pair->front().as<std::string>();
    const auto* right = pair->back().as<std::string>();
    if (left != nullptr && right != nullptr) return {*left, *right};
  }
  return {};
}

/// A merge that was possible when it was queued. It is stale if either side has changed since.
struct Candidate {
  float rank;
  std::size_t position;
  Token left;
  Token right;
  Token result;

  /// Whether `other` goes first.
  bool operator<(const Candidate& other) const {
    return rank != other.rank ? rank > other.rank : position > other.position;
  }
};

}  // namespace

Bpe::Bpe(std::vector<std::string> spellings) : spellings_(std::move(spellings)) {
  tokens_.reserve(spellings_.size());
  for (Token token = 0; const std::string& spelling : spellings_) {
    if (!spelling.empty()) tokens_.emplace(spelling, token);
    ++token;
  }
}

void Bpe::add_merges(const Setting& merges) {
  merges_.reserve(merges.list().size());
  for (int rank = 0; const Value& merge : merges.list()) {
    const auto [left_side, right_side] = sides_of(merge);
    const std::optional<Token> left = find(left_side);
    const std::optional<Token> right = find(right_side);
    const std::optional<Token> result = find(std::string(left_side).append(right_side));
    if (!left || !right || !result) {
      merges.item(rank).reject_as_damaged("two tokens that together spell a third");
    }
    merges_[pair_key(*left, *right)] = {.rank = static_cast<float>(rank++), .result = *result};
  }
}

void Bpe::add_merges_by_score(const Setting& scores) {
  if (scores.given() && scores.list().size() != spellings_.size()) {
    scores.reject_as_damaged("one score a token");
  }
  constexpr double kEqualScore = 0;
  for (const auto& [spelling, token] : tokens_) {
    const double* score =
        scores.given() ? scores.list()[static_cast<std::size_t>(token)].as<double>() : &kEqualScore;
    if (score == nullptr || std::isnan(*score)) scores.item(token).reject_as_damaged("a number");
    if (spelling.size() > kLongestMergedToken) continue;
    for (std::size_t cut = 1; cut < spelling.size(); ++cut) {
      const std::optional<Token> left = find(spelling.substr(0, cut));
      const std::optional<Token> right = left ? find(spelling.substr(cut)) : std::nullopt;
      if (!right) continue;
      merges_[pair_key(*left, *right)] = {.rank = static_cast<float>(-*score), .result = token};
    }
  }
}

std::optional<Token> Bpe::find(std::string_view spelling) const {
  const auto found = tokens_.find(spelling);
  return found == tokens_.end() ? std::nullopt : std::optional(found->second);
}

void Bpe::encode(std::string_view word, const BpeOptions& options,
                 std::vector<Token>& tokens) const {
  if (const auto whole = options.ignore_merges ? find(word) : std::nullopt) {
    tokens.push_back(*whole);
    return;
  }
  std::vector<Token> symbols = spell(word, options);
  merge(symbols);
  tokens.insert(tokens.end(), symbols.begin(), symbols.end());
}

std::vector<Token> Bpe::spell(std::string_view word, const BpeOptions& options) const {
  std::vector<Token> symbols;
  bool after_unknown = false;
  while (const auto next = first_character(word)) {
    const std::string_view character = word.substr(0, next->bytes);
    word.remove_prefix(next->bytes);
    const bool fuses = std::exchange(after_unknown, false) && options.fuse_unknown;
    if (const auto token = find(character)) {
      symbols.push_back(*token);
    } else if (const auto bytes = options.byte_fallback ? spell_bytes(character) : std::nullopt) {
      symbols.insert(symbols.end(), bytes->begin(), bytes->end());
    } else if (options.unknown) {
      if (!fuses) symbols.push_back(*options.unknown);
      after_unknown = true;
    }
  }
  return symbols;
}

std::optional<std::vector<Token>> Bpe::spell_bytes(std::string_view character) const {
  std::vector<Token> symbols;
  for (const char byte : character) {
    const std::optional<Token> token = find(text("<0x{:02X}>", static_cast<unsigned char>(byte)));
    if (!token) return std::nullopt;
    symbols.push_back(*token);
  }
  return symbols;
}

// A heap over a linked list keeps this at n log n, which matters where a whole text is one word.
void Bpe::merge(std::vector<Token>& symbols) const {
  const std::size_t end = symbols.size();
  std::vector<std::size_t> previous(end + 1);
  std::vector<std::size_t> next(end);
  std::priority_queue<Candidate> queue;
  const auto link = [&](std::size_t left, std::size_t right) {
    next[left] = right;
    previous[right] = left;
    if (right == end) return;
    const auto found = merges_.find(pair_key(symbols[left], symbols[right]));
    if (found == merges_.end()) return;
    queue.push({found->second.rank, left, symbols[left], symbols[right], found->second.result});
  };

  for (std::size_t at = 0; at < end; ++at) link(at, at + 1);
  while (!queue.empty()) {
    const Candidate best = queue.top();
    queue.pop();
    const std::size_t left = best.position;
    const std::size_t right = next[left];
    if (symbols[left] != best.left || right == end || symbols[right] != best.right) continue;
    symbols[left] = best.result;
    symbols[right] = kMergedAway;
    link(left, next[right]);
    if (left > 0) link(previous[left], left);
  }
  std::erase(symbols, kMergedAway);
}

}  // namespace stoker::formats
