// A GGUF file names its tokenizer's stages, where a tokenizer.json describes them.

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "formats/tokenizer/gguf_terms.hpp"
#include "formats/tokenizer/tokenizer.hpp"

namespace stoker::formats {
namespace {

const Family& find_family(const Setting& pre) {
  const std::string name = pre.string();
  for (const Family& family : kFamilies) {
    if (!name.empty() && std::ranges::count(family.names, name) > 0) return family;
  }
  pre.reject_as_unsupported();
}

Token read_token(const Setting& setting, const Pipeline& pipeline) {
  return static_cast<Token>(setting.integer(0, std::ssize(pipeline.bpe.spellings()) - 1));
}

void read_vocabulary(const Setting& metadata, Pipeline& pipeline) {
  const Setting tokens = metadata["tokenizer.ggml.tokens"];
  const Setting types = metadata["tokenizer.ggml.token_type"];
  if (std::ssize(tokens.list()) > kMaxToken) {
    tokens.reject_as_damaged(text("at most {} tokens", kMaxToken));
  }
  if (types.given() && types.list().size() != tokens.list().size()) {
    types.reject_as_damaged("one type a token");
  }
  std::vector<std::string> spellings;
  spellings.reserve(tokens.list().size());
  for (const Value& value : tokens.list()) {
    const auto token = static_cast<Token>(spellings.size());
    const auto is = [&](TokenType type) {
      return types.given() && types.list()[spellings.size()] == static_cast<std::int64_t>(type);
    };
    const auto* spelling = value.as<std::string>();
    if (spelling == nullptr || valid_utf8_prefix(*spelling) != spelling->size()) {
      tokens.item(token).reject_as_damaged("a UTF-8 string");
    }
    const bool special = is(TokenType::control) || is(TokenType::unknown);
    if (special || is(TokenType::user_defined)) {
      pipeline.added_tokens.push_back({.content = *spelling, .token = token, .special = special});
    }
    if (is(TokenType::unknown)) pipeline.bpe_options.unknown = token;
    spellings.push_back(is(TokenType::unused) ? "" : *spelling);
  }
  pipeline.bpe = Bpe(std::move(spellings));
  for (const Setting& added : metadata["tokenizer.ggml.added_tokens"].items()) {
    const std::optional<Token> token = pipeline.bpe.find(added.string());
    if (!token) added.reject_as_damaged("one of the tokens");
    pipeline.added_tokens.push_back({.content = added.string(), .token = *token});
  }
}

void read_special_tokens(const Setting& metadata, bool adds_bos_by_default, Pipeline& pipeline) {
  if (metadata["tokenizer.ggml.add_bos_token"].flag(adds_bos_by_default)) {
    pipeline.prefix = {read_token(metadata["tokenizer.ggml.bos_token_id"], pipeline)};
  }
  if (metadata["tokenizer.ggml.add_eos_token"].flag(false)) {
    pipeline.suffix = {read_token(metadata["tokenizer.ggml.eos_token_id"], pipeline)};
  }
}

void read_byte_level(const Setting& metadata, Pipeline& pipeline) {
  const Family& family = find_family(metadata["tokenizer.ggml.pre"]);
  metadata["tokenizer.ggml.add_space_prefix"].allow_only(false);
  if (family.normalizes) pipeline.normalizers = {normalizing(NormalForm::nfc)};
  if (family.splits_digits) pipeline.splitters = {splitting(R"(\p{N})")};
  pipeline.splitters.push_back(splitting(family.pattern));
  pipeline.splitters.push_back(each_word(encoding_bytes()));
  pipeline.bpe.add_merges(metadata["tokenizer.ggml.merges"]);
  pipeline.bpe_options = {.ignore_merges = family.ignores_merges};
  pipeline.decoders = {decoding_bytes()};
  read_special_tokens(metadata, family.adds_bos, pipeline);
}

void read_sentencepiece(const Setting& metadata, Pipeline& pipeline) {
  pipeline.normalizers = {replacing(" ", kSpaceMark)};
  pipeline.bpe.add_merges_by_score(metadata["tokenizer.ggml.scores"]);
  pipeline.bpe_options.fuse_unknown = true;
  pipeline.bpe_options.byte_fallback = true;
  pipeline.decoders = {replacing(kSpaceMark, " "), decoding_byte_fallback()};
  if (metadata["tokenizer.ggml.add_space_prefix"].flag(true)) {
    pipeline.normalizers.push_back(prepending(kSpaceMark));
    pipeline.decoders.push_back(stripping_prefix(" ", Where::first));
  }
  read_special_tokens(metadata, true, pipeline);
}

}  // namespace

std::optional<Tokenizer> tokenizer_from_gguf(const Setting& metadata) {
  const Setting model = metadata["tokenizer.ggml.model"];
  const std::string kind = model.string("none");
  if (kind == "none" || kind == "no_vocab") return std::nullopt;
  if (kind != "gpt2" && kind != "llama") model.reject_as_unsupported("only 'gpt2' and 'llama' are");
  metadata["tokenizer.ggml.remove_extra_whitespaces"].allow_only(false);
  if (const Setting map = metadata["tokenizer.ggml.precompiled_charsmap"]; map.value().truthy()) {
    map.reject_as_unsupported();
  }

  Pipeline pipeline;
  read_vocabulary(metadata, pipeline);
  (kind == "gpt2" ? read_byte_level : read_sentencepiece)(metadata, pipeline);
  return Tokenizer(std::move(pipeline));
}

}  // namespace stoker::formats
