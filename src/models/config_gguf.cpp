// Reads a GGUF file's settings. What they leave open, the tensors that are present decide.

#include "core/fail.hpp"
#include "models/config.hpp"

namespace stoker::models {
namespace {

using formats::Gguf;
using formats::Setting;
using formats::Value;

/// The keys that begin with the architecture's name, without it.
Setting settings_of(const std::string& architecture, const Setting& metadata) {
  const std::string prefix = architecture + '.';
  Value::Map settings;
  for (const auto& [key, value] : metadata.map()) {
    if (key.starts_with(prefix)) settings.emplace_back(key.substr(prefix.size()), value);
  }
  return {std::move(settings), metadata.file(), architecture};
}

/// Llama 3's scaling comes as a tensor that holds each frequency's divisor.
void divide_frequencies(const formats::StoredTensor& stored, Rope& rope) {
  std::vector<float> divisors(rope.frequencies.size());
  if (stored.encoding != formats::Encoding(DType::f32) ||
      stored.shape != Dims{std::ssize(divisors)}) {
    fail(ErrorCode::bad_file, "{}: tensor '{}' should be f32 of shape [{}]", stored.file->path(),
         stored.name, divisors.size());
  }
  stored.file->read(stored.offset, stored.bytes(), divisors.data());
  for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
    const Setting divisor(double{divisors[pair]}, stored.file->path(), stored.name);
    rope.frequencies[pair] /= divisor.positive();
  }
}

Rope read_rope(const Setting& settings, const Gguf& gguf, const Config& config) {
  settings["rope.dimension_count"].allow_only(config.head_size);
  Rope rope(config.head_size, settings["rope.freq_base"].positive(10000));
  // The converter reorders the rows of Llama's queries and keys, but not of Qwen's.
  rope.interleaved = config.architecture == "llama";

  const Setting type = settings["rope.scaling.type"];
  const std::string kind = type.string("linear");
  const double factor =
      settings["rope.scaling.factor"].positive(settings["rope.scale_linear"].positive(1));
  const double original_context = settings["rope.scaling.original_context_length"].positive(
      static_cast<double>(config.trained_context));
  if (kind == "linear") {
    rope.slow_down(factor);
  } else if (kind == "yarn") {
    const YarnScaling yarn{.factor = factor,
                           .original_context = original_context,
                           .slow_turns = settings["rope.scaling.yarn_beta_slow"].positive(1),
                           .fast_turns = settings["rope.scaling.yarn_beta_fast"].positive(32),
                           .truncates = settings["rope.scaling.yarn_truncate"].flag(true)};
    rope.rescale(yarn);
    rope.magnitude = yarn.magnitude();
  } else if (kind != "none") {
    type.reject_as_unsupported("only 'none', 'linear' and 'yarn' are");
  }
  settings.ignore({"rope.scaling.finetuned"});
  if (const auto found = gguf.tensors.find("rope_freqs.weight"); found != gguf.tensors.end()) {
    divide_frequencies(found->second, rope);
  }
  return rope;
}

void read_sizes(const Setting& settings, const Gguf& gguf, Config& config) {
  // Only some converters write the vocabulary's size, but the embedding always has it.
  const auto embedding = gguf.tensors.find("token_embd.weight");
  if (embedding == gguf.tensors.end() || embedding->second.shape.size() != 2) {
    fail(ErrorCode::bad_file, "{}: matrix 'token_embd.weight' is missing", settings.file());
  }
  config.vocabulary = settings["vocab_size"].integer(1, kMaxWidth, embedding->second.shape[0]);
  config.trained_context = settings["context_length"].integer(1, kMaxContext);
  config.width = settings["embedding_length"].integer(1, kMaxWidth);
  const bool is_gpt2 = config.architecture == "gpt2";
  config.mlp_width = settings["feed_forward_length"].integer(
      1, kMaxWidth, is_gpt2 ? std::optional(4 * config.width) : std::nullopt);
  config.heads = settings["attention.head_count"].integer(1, kMaxHeads);
  config.kv_heads = settings["attention.head_count_kv"].integer(1, kMaxHeads, config.heads);
  config.head_size =
      settings["attention.key_length"].integer(1, kMaxHeadSize, config.width / config.heads);
  settings["attention.value_length"].allow_only(config.head_size);
  config.add_layers(settings["block_count"].integer(1, kMaxLayers));
}

/// Standard keys that a file may spell out, although it uses nothing of what they stand for.
void expect_plain_decoder(const Setting& settings, const std::string& architecture) {
  for (const char* key :
       {"expert_count", "expert_used_count", "attention.max_alibi_bias", "attention.clamp_kqv"}) {
    settings[key].allow_only(std::int64_t{0});
  }
  settings["attention.causal"].allow_only(true);
  settings["use_parallel_residual"].allow_only(false);
  // Meta's order of rows is the one that Llama files have without the key too.
  const Setting layout = settings["tensor_data_layout"];
  if (architecture != "llama" || layout.value() != "Meta AI original pth") {
    layout.allow_only("reference");
  }
}

}  // namespace

Config config_from_gguf(const Gguf& gguf) {
  const Setting architecture = gguf.metadata["general.architecture"];
  Config config{.architecture = architecture.string()};
  const std::string& name = config.architecture;
  if (name != "llama" && name != "qwen2" && name != "qwen3" && name != "gpt2") {
    architecture.reject_as_unsupported("only llama, qwen2, qwen3 and gpt2 are");
  }
  if (const Setting parts = gguf.metadata["split.count"]; parts.integer(0, kMaxWidth, 1) > 1) {
    parts.reject_as_unsupported("merge the parts into one file");
  }
  gguf.metadata["general.type"].allow_only("model");

  const Setting settings = settings_of(name, gguf.metadata);
  expect_plain_decoder(settings, name);
  read_sizes(settings, gguf, config);
  if (name == "gpt2") {
    config.norm = NormKind::layer;
    config.norm_eps = settings["attention.layer_norm_epsilon"].positive();
    config.activation = Activation::gelu_tanh;
  } else {
    config.norm_eps = settings["attention.layer_norm_rms_epsilon"].positive();
    config.rope = read_rope(settings, gguf, config);
  }
  if (const auto window = settings["attention.sliding_window"].integer(0, kMaxContext, 0)) {
    for (LayerConfig& layer : config.layers) layer.window = window;
  }
  settings.reject_unread();

  const formats::StoredTensors& tensors = gguf.tensors;
  config.normalizes_heads = name == "qwen3";
  config.qkv_bias = tensors.contains(name == "gpt2" ? "blk.0.attn_qkv.bias" : "blk.0.attn_q.bias");
  config.attention_output_bias = tensors.contains("blk.0.attn_output.bias");
  config.mlp_bias = tensors.contains("blk.0.ffn_down.bias");
  config.tied_embeddings = !tensors.contains("output.weight");
  return config;
}

}  // namespace stoker::models
