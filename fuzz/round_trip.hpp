#pragma once

#include "formats/tokenizer/tokenizer.hpp"
#include "harness.hpp"

namespace stoker::fuzz {

/// Takes a text through every stage of a tokenizer, and back.
inline void round_trip(const formats::Tokenizer& tokenizer) {
  const auto tokens = tokenizer.encode(" ab a<s>b  12\n\u00e9e\u0301 \ufdfa\U0001F642 <x> abab");
  for (const formats::Token token : tokens) expect(token >= 0, "no token is negative");
  const std::string decoded = tokenizer.decode(tokens);
  expect(formats::valid_utf8_prefix(decoded) == decoded.size(), "decoded text is UTF-8");
}

}  // namespace stoker::fuzz
