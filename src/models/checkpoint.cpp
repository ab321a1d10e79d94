#include "models/checkpoint.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "formats/gguf.hpp"
#include "formats/json.hpp"
#include "formats/safetensors.hpp"
#include "models/weight_types.hpp"

namespace stoker::models {
namespace {

using formats::is_file;
using formats::Setting;
using formats::StoredTensors;

/// A checkpoint saved without its head lacks the prefix.
std::string prefix_in(const StoredTensors& tensors, const std::string& prefix) {
  const auto first = tensors.lower_bound(prefix);
  return first != tensors.end() && first->first.starts_with(prefix) ? prefix : "";
}

ModuleNames llama_names(const StoredTensors& tensors) {
  const std::string prefix = prefix_in(tensors, "model.");
  return {.embedding = prefix + "embed_tokens",
          .final_norm = prefix + "norm",
          .output = "lm_head",
          .layers = prefix + "layers",
          .attention_norm = "input_layernorm",
          .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
          .query_norm = "self_attn.q_norm",
          .key_norm = "self_attn.k_norm",
          .attention_output = "self_attn.o_proj",
          .mlp_norm = "post_attention_layernorm",
          .mlp_input = {"mlp.gate_proj", "mlp.up_proj"},
          .mlp_output = "mlp.down_proj"};
}

ModuleNames gpt2_names(const StoredTensors& tensors) {
  const std::string prefix = prefix_in(tensors, "transformer.");
  return {.embedding = prefix + "wte",
          .positions = prefix + "wpe",
          .final_norm = prefix + "ln_f",
          .output = "lm_head",
          .layers = prefix + "h",
          .attention_norm = "ln_1",
          .qkv = {"attn.c_attn"},
          .attention_output = "attn.c_proj",
          .mlp_norm = "ln_2",
          .mlp_input = {"mlp.c_fc"},
          .mlp_output = "mlp.c_proj",
          .transposed_layers = true};
}

/// The first exports named the embedding in the singular.
ModuleNames mamba_names(const StoredTensors& tensors) {
  const std::string prefix = prefix_in(tensors, "backbone.");
  return {.embedding =
              prefix + (tensors.contains(prefix + "embedding.weight") ? "embedding" : "embeddings"),
          .final_norm = prefix + "norm_f",
          .output = "lm_head",
          .layers = prefix + "layers"};
}

/// Older transformers saved its causal masks and rotary frequencies with the weights.
bool is_saved_buffer(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".rotary_emb.inv_freq");
}

StoredTensors read_tensors(const std::string& folder) {
  const std::string single = text("{}/{}", folder, formats::kWeightsFile);
  const std::string index = text("{}/{}", folder, formats::kShardIndexFile);
  if (!is_file(single) && !is_file(index)) {
    fail(ErrorCode::io, "{} has neither {} nor {}", folder, formats::kWeightsFile,
         formats::kShardIndexFile);
  }
  StoredTensors tensors = is_file(single) ? formats::read_safetensors(single)
                                          : formats::read_sharded_safetensors(index);
  std::erase_if(tensors, [](const auto& entry) { return is_saved_buffer(entry.first); });
  return tensors;
}

/// The setting is one token, a list of them, or not given.
void add_end_tokens(const Setting& setting, Language& language) {
  const bool is_one = setting.given() && !setting.value().is<formats::Value::List>();
  for (const Setting& token : is_one ? std::vector{setting} : setting.items()) {
    language.end_tokens.push_back(static_cast<formats::Token>(token.integer(-1, kMaxWidth)));
  }
}

Language read_language(const std::string& folder, const Setting& config) {
  Language language{.tokenizer = {},
                    .chat_template = formats::chat_template_from_folder(folder),
                    .end_tokens = {}};
  if (const std::string path = folder + "/tokenizer.json"; is_file(path)) {
    language.tokenizer = formats::tokenizer_from_json(formats::read_json(path));
  }
  const Setting ends =
      formats::read_optional_json(folder + "/generation_config.json")["eos_token_id"];
  add_end_tokens(ends.given() ? ends : config["eos_token_id"], language);
  return language;
}

Checkpoint open_folder(const std::string& folder) {
  const Setting json = formats::read_json(folder + "/config.json");
  Config config = config_from_json(json);
  StoredTensors tensors = read_tensors(folder);
  ModuleNames names = config.mamba                    ? mamba_names(tensors)
                      : config.architecture == "gpt2" ? gpt2_names(tensors)
                                                      : llama_names(tensors);
  return {folder, std::move(config), std::move(names), std::move(tensors),
          read_language(folder, json)};
}

Checkpoint open_gguf(const std::string& path) {
  formats::Gguf gguf = formats::read_gguf(path);
  Config config = config_from_gguf(gguf);
  gguf.tensors.erase("rope_freqs.weight");  // It is part of the configuration by now.
  Language language{.tokenizer = formats::tokenizer_from_gguf(gguf.metadata),
                    .chat_template = formats::chat_template_from_gguf(gguf.metadata),
                    .end_tokens = {}};
  for (const char* end : {"eos", "eot", "eom"}) {
    add_end_tokens(gguf.metadata[text("tokenizer.ggml.{}_token_id", end)], language);
  }
  ModuleNames names = gguf_names(config.architecture == "gpt2");
  // The specification's name, which llama.cpp does not write.
  if (gguf.tensors.contains("pos_embd.weight")) names.positions = "pos_embd";
  return {path, std::move(config), std::move(names), std::move(gguf.tensors), std::move(language)};
}

std::vector<Projection> projections_of(const std::string& prefix,
                                       std::span<const std::string> names, std::int64_t outputs) {
  std::vector<Projection> projections;
  projections.reserve(names.size());
  for (const std::string& name : names) projections.push_back({prefix + name, outputs});
  return projections;
}

}  // namespace

ModuleNames gguf_names(bool is_gpt2) {
  using Names = std::vector<std::string>;
  return {.embedding = "token_embd",
          .positions = "position_embd",
          .final_norm = "output_norm",
          .output = "output",
          .layers = "blk",
          .attention_norm = "attn_norm",
          .qkv = is_gpt2 ? Names{"attn_qkv"} : Names{"attn_q", "attn_k", "attn_v"},
          .query_norm = "attn_q_norm",
          .key_norm = "attn_k_norm",
          .attention_output = "attn_output",
          .mlp_norm = "ffn_norm",
          .mlp_input = is_gpt2 ? Names{"ffn_up"} : Names{"ffn_gate", "ffn_up"},
          .mlp_output = "ffn_down"};
}

formats::StoredTensor take_tensor(const Checkpoint& checkpoint, StoredTensors& unused,
                                  const std::string& name, const Dims& shape) {
  const std::string& path = checkpoint.path;
  auto entry = unused.extract(name);
  if (!entry) fail(ErrorCode::bad_file, "{}: tensor '{}' is missing", path, name);
  const formats::StoredTensor& tensor = entry.mapped();
  if (tensor.shape != shape) {
    fail(ErrorCode::bad_file, "{}: tensor '{}' has the shape {}, but the settings call for {}",
         path, name, tensor.shape, shape);
  }
  const auto* dtype = std::get_if<DType>(&tensor.encoding);
  if (dtype != nullptr && !is_model_dtype(*dtype) && *dtype != DType::f64) {
    fail(ErrorCode::unsupported, "{}: tensor '{}' has type {}, which is not supported", path, name,
         *dtype);
  }
  return tensor;
}

void expect_all_taken(const Checkpoint& checkpoint, const StoredTensors& unused) {
  if (unused.empty()) return;
  fail(ErrorCode::unsupported, "{}: tensor '{}' has no place in this {} model", checkpoint.path,
       unused.begin()->first, checkpoint.config.architecture);
}

Embeddings take_embeddings(const Checkpoint& checkpoint, StoredTensors& unused) {
  const Config& config = checkpoint.config;
  const std::string input_name = checkpoint.names.embedding + ".weight";
  const std::string output_name = checkpoint.names.output + ".weight";
  const auto take = [&](const std::string& name) {
    return take_tensor(checkpoint, unused, name, {config.vocabulary, config.width});
  };
  const bool tied = config.tied_embeddings;
  const bool output_only = tied && !unused.contains(input_name) && unused.contains(output_name);
  Embeddings embeddings{.input = take(output_only ? output_name : input_name), .output = {}};
  if (tied && !unused.contains(output_name)) return embeddings;
  embeddings.output = take(output_name);
  if (tied && have_same_content(embeddings.input, *embeddings.output)) embeddings.output.reset();
  return embeddings;
}

LayerProjections projections_of_layer(const Checkpoint& checkpoint, const std::string& prefix) {
  const Config& config = checkpoint.config;
  const ModuleNames& names = checkpoint.names;
  const std::int64_t width = config.width;
  const std::int64_t queries = config.heads * config.head_size;
  const std::int64_t keys = config.kv_heads * config.head_size;
  std::vector<Projection> qkv = projections_of(prefix, names.qkv, keys);
  qkv.front().outputs = qkv.size() == 1 ? queries + 2 * keys : queries;
  return {{qkv, width, config.qkv_bias},
          {{{prefix + names.attention_output, width}}, queries, config.attention_output_bias},
          {projections_of(prefix, names.mlp_input, config.mlp_width), width, config.mlp_bias},
          {{{prefix + names.mlp_output, width}}, config.mlp_width, config.mlp_bias}};
}

Checkpoint open_checkpoint(const std::string& path) {
  Checkpoint checkpoint = formats::is_folder(path) ? open_folder(path) : open_gguf(path);
  const Config& config = checkpoint.config;
  if (config.mamba) return checkpoint;
  if (config.heads % config.kv_heads != 0) {
    fail(ErrorCode::bad_file, "{}: {} query heads cannot share {} key heads evenly", path,
         config.heads, config.kv_heads);
  }
  if (config.rope && config.head_size % 2 != 0) {
    fail(ErrorCode::bad_file, "{}: heads cannot have the size {}", path, config.head_size);
  }
  return checkpoint;
}

}  // namespace stoker::models
