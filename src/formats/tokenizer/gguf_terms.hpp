// The names that GGUF has for kinds of tokens and tokenizers.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "formats/tokenizer/steps.hpp"

namespace stoker::formats {

enum class TokenType : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

/// What a value of tokenizer.ggml.pre stands for.
struct Family {
  std::array<std::string_view, 3> names;
  std::string_view pattern;
  bool splits_digits = false;
  bool normalizes = false;
  bool ignores_merges = false;
  bool adds_bos = false;
};

inline constexpr auto kFamilies = std::to_array<Family>({
    {.names = {"gpt-2"}, .pattern = kGpt2Pattern},
    {.names = {"smollm"}, .pattern = kGpt2Pattern, .splits_digits = true},
    {.names = {"llama-bpe", "llama3", "llama-v3"},
     .pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     .ignores_merges = true,
     .adds_bos = true},
    {.names = {"qwen2", "deepseek-r1-qwen"},
     .pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     .normalizes = true},
    {.names = {"tekken"},
     .pattern = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
                R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
                R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     .ignores_merges = true,
     .adds_bos = true},
});

}  // namespace stoker::formats
