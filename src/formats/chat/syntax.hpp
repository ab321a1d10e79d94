// The part of the Jinja language that chat templates are written in.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/fail.hpp"
#include "formats/value.hpp"

namespace stoker::formats::jinja {

struct Lexeme {
  enum class Kind : std::uint8_t {
    text,    ///< What stands outside the tags.
    symbol,  ///< An operator, a bracket, or one end of a tag.
    name,
    string,
    integer,
    end,
  };

  Kind kind;
  std::string text;
};

/// Drops comments, and white space as transformers has Jinja do. The last lexeme is `end`.
std::vector<Lexeme> lex(std::string_view source);

struct Node {
  enum class Kind : std::uint8_t {
    literal,      ///< `value`
    variable,     ///< `name`
    call,         ///< The built-in `name` on the children. Operators and filters are built-ins too.
    all,          ///< children[0] and children[1]
    any,          ///< children[0] or children[1]
    choice,       ///< If children[0] then children[1], else children[2]: expression or statement.
    block,        ///< Prints each child.
    loop,         ///< For the names `value` in children[0], if children[1], prints children[2].
    assign,       ///< `name` = children[0]
    assign_field  ///< `name`.`value` = children[0]
  };

  Kind kind = Kind::literal;
  std::string name = {};
  std::vector<Node> children = {};
  Value value = {};
};

Node parse(std::string_view source);

[[noreturn]] inline void reject_template(std::string_view problem) {
  fail(ErrorCode::unsupported, "the model's chat template is not supported: {}", problem);
}

}  // namespace stoker::formats::jinja
