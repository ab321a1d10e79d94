#include "formats/tokenizer/added_tokens.hpp"

#include <algorithm>
#include <utility>

#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats {
namespace {

bool is_in_word(std::optional<Character> neighbour) {
  return neighbour && is_word_character(neighbour->code);
}

}  // namespace

void AddedTokenFinder::add(AddedToken token) {
  if (token.content.empty()) return;
  by_first_byte_.at(static_cast<unsigned char>(token.content.front())).push_back(std::move(token));
}

const AddedToken* AddedTokenFinder::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  for (const AddedToken& added : by_first_byte_.at(static_cast<unsigned char>(text.front()))) {
    if (!text.starts_with(added.content)) continue;
    if (longest == nullptr || added.content.size() > longest->content.size()) longest = &added;
  }
  return longest;
}

std::vector<AddedTokenFinder::Piece> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Piece> pieces;
  std::size_t taken = 0;
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* added = longest_at_start(text.substr(at));
    const std::size_t start = std::exchange(at, at + (added ? added->content.size() : 1));
    if (added == nullptr) continue;
    const std::string_view after = text.substr(at);
    if (added->single_word &&
        (is_in_word(last_character(text.substr(0, start))) || is_in_word(first_character(after)))) {
      continue;
    }
    std::string_view before = text.substr(taken, start - std::min(start, taken));
    if (added->strips_left) before = strip_trailing_spaces(before);
    if (!before.empty()) pieces.push_back({.text = before, .token = {}});
    pieces.push_back({.text = added->content, .token = added->token});
    taken = text.size() - (added->strips_right ? strip_leading_spaces(after) : after).size();
  }
  if (taken < text.size()) pieces.push_back({.text = text.substr(taken), .token = {}});
  return pieces;
}

}  // namespace stoker::formats
