#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tokenizer/bpe.hpp"

namespace stoker::formats {

/// A token that is found in the text as a whole, before the text is cut into words.
struct AddedToken {
  std::string content;
  Token token = 0;
  bool special = false;      ///< A marker that is no part of the text, such as its end.
  bool normalized = false;   ///< It is looked for after normalising, not before.
  bool single_word = false;  ///< It does not match next to a letter or a digit.
  bool strips_left = false;  ///< It swallows the white space on that side.
  bool strips_right = false;
};

class AddedTokenFinder {
 public:
  struct Piece {
    std::string_view text;
    std::optional<Token> token;  ///< Absent for the text between added tokens.
  };

  void add(AddedToken token);

  /// Takes the leftmost match each time, and the longest of those. No piece is empty.
  [[nodiscard]] std::vector<Piece> split(std::string_view text) const;

 private:
  [[nodiscard]] const AddedToken* longest_at_start(std::string_view text) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;
};

}  // namespace stoker::formats
