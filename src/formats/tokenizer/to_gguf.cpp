// A tokenizer.json as GGUF metadata, which can name only the usual kinds.

#include <map>
#include <utility>

#include "core/fail.hpp"
#include "formats/tokenizer/gguf_terms.hpp"
#include "formats/tokenizer/tokenizer.hpp"

namespace stoker::formats {
namespace {

/// It shows each way in which a tokenizer may rewrite or cut a text.
constexpr std::string_view kProbe =
    "The CAFE\u0301 isn't \ufb01ne,  we'LL pay 1234567.89 \u20ac!\n\n\tif (x) {\r\n\u4f60\u597d "
    "\U0001f642 ";

void collect_patterns(const Setting& step, std::vector<std::string>& patterns) {
  const std::string type = step["type"].string("");
  for (const Setting& inner : step["pretokenizers"].items()) collect_patterns(inner, patterns);
  if (type == "Split") patterns.push_back(step["pattern"]["Regex"].string());
  if (type == "ByteLevel" && step["use_regex"].flag(true)) patterns.emplace_back(kGpt2Pattern);
  if (type == "Digits") {
    patterns.emplace_back(step["individual_digits"].flag() ? R"(\p{N})" : R"(\p{N}+)");
  }
}

const Family& family_of(const Setting& json) {
  const Setting stage = json["pre_tokenizer"];
  std::vector<std::string> patterns;
  collect_patterns(stage, patterns);
  for (const Family& family : kFamilies) {
    std::vector<std::string> own{std::string(family.pattern)};
    if (family.splits_digits) own.emplace(own.begin(), R"(\p{N})");
    if (own == patterns) return family;
  }
  stage.reject_as_unsupported("GGUF has no name for it");
}

struct Vocabulary {
  Vocabulary(const Setting& json, std::int64_t size) : types(size, TokenType::unused) {
    for (std::int64_t token = 0; token < size; ++token) spellings.push_back(text("[PAD{}]", token));
    const Setting model = json["model"];
    const bool has_bytes = model["byte_fallback"].flag(false);
    for (const auto& [spelling, token] : model["vocab"].map()) {
      const bool is_byte = has_bytes && spelling.size() == 6 && spelling.starts_with("<0x") &&
                           spelling.ends_with('>');
      set(*token.as<std::int64_t>(), spelling, is_byte ? TokenType::byte : TokenType::normal);
    }
    for (const Setting& added : json["added_tokens"].items()) {
      set(added["id"].integer(0, kMaxToken), added["content"].string(),
          added["special"].flag(false) ? TokenType::control : TokenType::user_defined);
    }
    if (const auto unknown = tokens.find(model["unk_token"].string("")); unknown != tokens.end()) {
      types[unknown->second] = TokenType::unknown;
    }
  }

  void set(std::int64_t token, const std::string& spelling, TokenType type) {
    spellings.at(token) = spelling;
    types.at(token) = type;
    tokens[spelling] = token;
  }

  std::vector<std::string> spellings;
  std::vector<TokenType> types;
  std::unordered_map<std::string, std::int64_t> tokens;
};

/// Each as "left right".
Value::List merges_of(const Setting& json) {
  Value::List merges = json["model"]["merges"].list();
  for (Value& merge : merges) {
    if (const auto* pair = merge.as<Value::List>()) {
      merge = *pair->front().as<std::string>() + ' ' + *pair->back().as<std::string>();
    }
  }
  return merges;
}

/// SentencePiece merges by score, so a token scores by the rank of the first merge that makes it.
Value::List scores_of(const Value::List& merges, const Vocabulary& vocabulary) {
  Value::List scores(vocabulary.spellings.size(), -1e9);
  for (auto rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    std::string joined = *merges[rank].as<std::string>();
    joined.erase(joined.find(' '), 1);
    if (const auto made = vocabulary.tokens.find(joined); made != vocabulary.tokens.end()) {
      scores[made->second] = -static_cast<double>(rank);
    }
  }
  return scores;
}

Value::Map describe_model(const Setting& json, const Vocabulary& vocabulary) {
  Value::List types;
  for (const TokenType type : vocabulary.types) types.emplace_back(static_cast<std::int64_t>(type));
  const bool is_sentencepiece = json["model"]["byte_fallback"].flag(false);
  Value::Map metadata{{"tokenizer.ggml.model", is_sentencepiece ? "llama" : "gpt2"},
                      {"tokenizer.ggml.tokens",
                       Value::List(vocabulary.spellings.begin(), vocabulary.spellings.end())},
                      {"tokenizer.ggml.token_type", std::move(types)}};
  if (is_sentencepiece) {
    metadata.emplace_back("tokenizer.ggml.scores", scores_of(merges_of(json), vocabulary));
  } else {
    metadata.emplace_back("tokenizer.ggml.pre", std::string(family_of(json).names[0]));
    metadata.emplace_back("tokenizer.ggml.merges", merges_of(json));
  }
  return metadata;
}

}  // namespace

Value::Map tokenizer_to_gguf(const Setting& json, const Tokenizer& tokenizer, std::int64_t size,
                             const Value::Map& special_tokens) {
  if (tokenizer.size() > size) {
    fail(ErrorCode::unsupported, "{} has {} tokens, but the model has only {}", json.file(),
         tokenizer.size(), size);
  }
  const Vocabulary vocabulary(json, size);
  Value::Map metadata = describe_model(json, vocabulary);

  // The tokens that go around a text are, by definition, the first and the last.
  const std::vector<Token> bare = tokenizer.encode_bare(kProbe);
  const std::vector<Token> whole = tokenizer.encode(kProbe);
  const bool begins = !bare.empty() && whole.front() != bare.front();
  const bool ends = !bare.empty() && whole.back() != bare.back();
  std::map<std::string, std::int64_t> ids;
  if (begins) ids.emplace("bos", whole.front());
  if (ends) ids.emplace("eos", whole.back());
  for (const auto& [role, token] : special_tokens) {
    const auto* spelling = token.as<std::string>();
    if (spelling && !vocabulary.tokens.contains(*spelling)) continue;
    const std::int64_t id = spelling ? vocabulary.tokens.at(*spelling) : *token.as<std::int64_t>();
    if (0 <= id && id < size) ids.emplace(role, id);
  }
  for (const auto& [role, id] : ids) {
    metadata.emplace_back(text("tokenizer.ggml.{}_token_id", role), id);
  }
  metadata.emplace_back("tokenizer.ggml.add_bos_token", begins);
  metadata.emplace_back("tokenizer.ggml.add_eos_token", ends);
  metadata.emplace_back(
      "tokenizer.ggml.add_space_prefix",
      !bare.empty() && vocabulary.spellings[bare.front()].starts_with(kSpaceMark));

  if (tokenizer_from_gguf(Setting(metadata, json.file()))->encode(kProbe) != whole) {
    fail(ErrorCode::unsupported,
         "{}: GGUF cannot describe this tokenizer, whose tokens would change", json.file());
  }
  return metadata;
}

}  // namespace stoker::formats
