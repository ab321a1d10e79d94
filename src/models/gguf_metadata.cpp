#include "models/gguf_metadata.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "formats/json.hpp"

namespace stoker::models {
namespace {

using formats::Value;

/// llama.cpp's number for a file that is mostly of a type.
std::int64_t file_type(formats::Encoding encoding) {
  static constexpr auto kTypes = std::to_array<std::pair<std::string_view, int>>({{"f32", 0},
                                                                                  {"f16", 1},
                                                                                  {"q4_0", 2},
                                                                                  {"q4_1", 3},
                                                                                  {"q8_0", 7},
                                                                                  {"q5_0", 8},
                                                                                  {"q5_1", 9},
                                                                                  {"q2_k", 10},
                                                                                  {"q3_k", 11},
                                                                                  {"q4_k", 14},
                                                                                  {"q5_k", 16},
                                                                                  {"q6_k", 18},
                                                                                  {"iq4_nl", 25},
                                                                                  {"iq4_xs", 30},
                                                                                  {"bf16", 32},
                                                                                  {"mxfp4", 38}});
  for (const auto& [name, number] : kTypes) {
    if (name == formats::name_of(encoding)) return number;
  }
  fail(ErrorCode::invalid_argument, "llama.cpp runs no weights in {}", formats::name_of(encoding));
}

/// The settings under the architecture's name, from a config.json's.
class Settings {
 public:
  Settings(const Checkpoint& checkpoint, GgufMetadata& metadata)
      : path_(checkpoint.path), config_(checkpoint.config), metadata_(metadata) {}

  void write() {
    add("vocab_size", config_.vocabulary);
    add("context_length", config_.trained_context);
    add("embedding_length", config_.width);
    add("feed_forward_length", config_.mlp_width);
    add("block_count", std::int64_t{std::ssize(config_.layers)});
    add("attention.head_count", config_.heads);
    add("attention.head_count_kv", config_.kv_heads);
    add("attention.key_length", config_.head_size);
    add("attention.value_length", config_.head_size);
    const bool is_rms = config_.norm == NormKind::rms;
    add(is_rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon",
        config_.norm_eps);
    expect(config_.activation == (is_rms ? Activation::swiglu : Activation::gelu_tanh),
           "another activation than the architecture's own");
    expect(!is_qwen() || !(config_.attention_output_bias || config_.mlp_bias),
           "more biases than the architecture has");
    write_attention();
    if (config_.rope) write_rope(*config_.rope);
  }

 private:
  void add(std::string_view key, Value value) {
    metadata_.entries.emplace_back(text("{}.{}", metadata_.architecture, key), std::move(value));
  }

  void expect(bool holds, std::string_view otherwise) const {
    if (!holds) fail(ErrorCode::unsupported, "{}: GGUF cannot express {}", path_, otherwise);
  }

  [[nodiscard]] bool is_qwen() const { return metadata_.architecture.starts_with("qwen"); }

  void write_attention() {
    const std::optional<std::int64_t> window = config_.layers.front().window;
    for (const LayerConfig& layer : config_.layers) {
      expect(layer.window == window, "a window on only some of the layers");
      expect(layer.attention_scale == 1 / std::sqrt(static_cast<double>(config_.head_size)),
             "another scale of attention than the usual one");
    }
    if (window) add("attention.sliding_window", *window);
  }

  void write_rope(const Rope& rope) {
    add("rope.dimension_count", config_.head_size);
    add("rope.freq_base", rope.base);
    if (const auto* factor = std::get_if<double>(&rope.scaling)) {
      add("rope.scaling.type", "linear");
      add("rope.scaling.factor", *factor);
    } else if (const auto* yarn = std::get_if<YarnScaling>(&rope.scaling)) {
      expect(std::abs(rope.magnitude - yarn->magnitude()) < 1e-6 && yarn->truncates,
             "these settings of YaRN");
      add("rope.scaling.type", "yarn");
      add("rope.scaling.factor", yarn->factor);
      add("rope.scaling.original_context_length",
          static_cast<std::int64_t>(yarn->original_context));
      add("rope.scaling.yarn_beta_slow", yarn->slow_turns);
      add("rope.scaling.yarn_beta_fast", yarn->fast_turns);
    } else if (std::holds_alternative<Llama3Scaling>(rope.scaling)) {
      expect(!is_qwen(), "Llama 3's rope scaling in this architecture");
      const Rope plain(config_.head_size, rope.base);
      for (std::size_t pair = 0; pair < plain.frequencies.size(); ++pair) {
        metadata_.rope_divisors.push_back(
            static_cast<float>(plain.frequencies[pair] / rope.frequencies[pair]));
      }
    }
  }

  const std::string& path_;
  const Config& config_;
  GgufMetadata& metadata_;
};

/// By GGUF's names for their roles, as spellings or ids. Of two for one role, the first counts.
Value::Map special_tokens(const Checkpoint& checkpoint, const formats::Setting& json) {
  const Value named = formats::special_tokens_from_folder(checkpoint.path);
  Value::Map tokens;
  for (const auto& [role, variable] : {std::pair{"bos", "bos_token"},
                                       {"eos", "eos_token"},
                                       {"unknown", "unk_token"},
                                       {"padding", "pad_token"}}) {
    if (!named[variable].missing()) tokens.emplace_back(role, named[variable]);
  }
  if (const Value begin = json["bos_token_id"].value(); begin.is<std::int64_t>()) {
    tokens.emplace_back("bos", begin);
  }
  // Generation stops at any of three tokens.
  std::vector<formats::Token> ends = checkpoint.language.end_tokens;
  std::vector roles{"eos", "eot", "eom"};
  if (const Value end = named["eos_token"]; !end.missing()) {
    const auto ids = checkpoint.language.tokenizer->encode_bare(*end.as<std::string>());
    if (ids.size() == 1) {
      std::erase(ends, ids[0]);
      roles.erase(roles.begin());
    }
  }
  for (std::size_t i = 0; i < std::min(ends.size(), roles.size()); ++i) {
    tokens.emplace_back(roles[i], std::int64_t{ends[i]});
  }
  return tokens;
}

Value::Map describe_language(const Checkpoint& checkpoint) {
  const Language& language = checkpoint.language;
  if (!language.tokenizer) return {{"tokenizer.ggml.model", "none"}};
  Value::Map entries = formats::tokenizer_to_gguf(
      formats::read_json(checkpoint.path + "/tokenizer.json"), *language.tokenizer,
      checkpoint.config.vocabulary,
      special_tokens(checkpoint, formats::read_json(checkpoint.path + "/config.json")));
  if (language.chat_template) {
    entries.emplace_back("tokenizer.chat_template", language.chat_template->source);
  }
  return entries;
}

GgufMetadata from_folder(const Checkpoint& checkpoint) {
  const std::string& type = checkpoint.config.architecture;
  if (type.starts_with("mamba")) {
    fail(ErrorCode::unsupported, "{}: a {} model cannot be written as GGUF", checkpoint.path, type);
  }
  GgufMetadata metadata{.architecture = type == "mistral" ? "llama" : type};
  metadata.entries.emplace_back("general.architecture", metadata.architecture);
  Settings(checkpoint, metadata).write();
  std::ranges::move(describe_language(checkpoint), std::back_inserter(metadata.entries));
  return metadata;
}

GgufMetadata from_gguf(const Checkpoint& checkpoint) {
  const formats::Gguf gguf = formats::read_gguf(checkpoint.path);
  GgufMetadata metadata{checkpoint.config.architecture, gguf.metadata.map()};
  std::erase_if(metadata.entries, [](const auto& entry) {
    const std::string& key = entry.first;
    return key.starts_with("split.") || key.starts_with("quantize.") ||
           key == "general.alignment" || key == "general.file_type" ||
           key == "general.quantization_version";
  });
  if (const auto found = gguf.tensors.find("rope_freqs.weight");
      found != gguf.tensors.end() && checkpoint.config.rope) {
    const formats::StoredTensor& stored = found->second;
    metadata.rope_divisors.resize(stored.shape[0]);
    stored.file->read(stored.offset, stored.bytes(), metadata.rope_divisors.data());
  }
  return metadata;
}

}  // namespace

void expect_runnable_format(formats::Encoding format) { file_type(format); }

GgufMetadata gguf_metadata(const Checkpoint& checkpoint, formats::Encoding format) {
  GgufMetadata metadata =
      formats::is_folder(checkpoint.path) ? from_folder(checkpoint) : from_gguf(checkpoint);
  metadata.entries.emplace_back("general.file_type", file_type(format));
  metadata.entries.emplace_back("general.quantization_version", std::int64_t{2});
  return metadata;
}

}  // namespace stoker::models
