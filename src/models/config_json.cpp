// Reads a config.json with the meanings and defaults that transformers gives its keys.

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "models/config.hpp"

namespace stoker::models {
namespace {

using formats::Setting;

/// People add notes and tools' settings to the file, so a key that is not read is not an error by
/// itself. It is one if it is switched on and its name has one of these in it.
constexpr auto kArithmeticWords = std::to_array<std::string_view>(
    {"activation", "alibi", "attention", "attn",  "bias",   "causal", "clip",       "embed",
     "expert",     "head",  "layer",     "logit", "mlp",    "moe",    "multiplier", "norm",
     "position",   "quant", "residual",  "rope",  "rotary", "scal",   "softcap",    "window"});

void reject_unknown_arithmetic(const Setting& json) {
  // These concern training, other heads, or how transformers goes about the same arithmetic.
  json.ignore({"attention_dropout", "attn_pdrop", "attn_implementation", "output_attentions",
               "reorder_and_upcast_attn", "summary_activation", "max_window_layers"});
  for (const std::string& key : json.unread()) {
    const auto is_in_key = [&](std::string_view word) {
      return key.find(word) != std::string::npos;
    };
    if (!key.starts_with('_') && json[key].value().truthy() &&
        std::ranges::any_of(kArithmeticWords, is_in_key)) {
      json[key].reject_as_unsupported();
    }
  }
}

/// The first of two spellings of a setting that is given.
Setting either(const Setting& first, const Setting& second) {
  return first.given() ? first : second;
}

void read_yarn(const Setting& parameters, double original_context, double context, Rope& rope) {
  const YarnScaling yarn{.factor = parameters["factor"].positive(context / original_context),
                         .original_context = original_context,
                         .slow_turns = parameters["beta_slow"].positive(1),
                         .fast_turns = parameters["beta_fast"].positive(32),
                         .truncates = parameters["truncate"].flag(true)};
  rope.rescale(yarn);
  const Setting gain = parameters["mscale"];
  const Setting loss = parameters["mscale_all_dim"];
  rope.magnitude = parameters["attention_factor"].positive(
      gain.value().truthy() && loss.value().truthy()
          ? yarn.magnitude(gain.positive()) / yarn.magnitude(loss.positive())
          : yarn.magnitude());
  parameters.ignore({"finetuned"});
}

/// transformers 4 writes `rope_theta` and `rope_scaling`; version 5 puts both in `rope_parameters`.
Rope read_rope(const Setting& json, const Config& config) {
  const Setting parameters = either(json["rope_scaling"], json["rope_parameters"]);
  const auto inner_or_outer = [&](std::string_view key) {
    return either(parameters[key], json[key]);
  };
  inner_or_outer("partial_rotary_factor").allow_only(1.0);
  Rope rope(config.head_size, inner_or_outer("rope_theta").positive(10000));

  const auto context = static_cast<double>(config.trained_context);
  const double original_context = either(json["original_max_position_embeddings"],
                                         parameters["original_max_position_embeddings"])
                                      .positive(context);
  const Setting type = either(parameters["rope_type"], parameters["type"]);
  const std::string kind = type.string("default");
  if (kind == "linear") {
    rope.slow_down(parameters["factor"].positive());
  } else if (kind == "llama3") {
    rope.rescale(Llama3Scaling{.factor = parameters["factor"].positive(),
                               .original_context = original_context,
                               .slow_turns = parameters["low_freq_factor"].positive(),
                               .fast_turns = parameters["high_freq_factor"].positive()});
  } else if (kind == "yarn") {
    read_yarn(parameters, original_context, context, rope);
  } else if (kind != "default") {
    type.reject_as_unsupported("only 'default', 'linear', 'llama3' and 'yarn' are");
  }
  parameters.reject_unread();
  return rope;
}

void read_windows(const Setting& json, Config& config) {
  const bool is_mistral = config.architecture == "mistral";
  const Setting size = json["sliding_window"];
  std::optional<std::int64_t> window;
  // A missing size has a default, but null switches the window off.
  if ((is_mistral || json["use_sliding_window"].flag(false)) && size.value() != nullptr) {
    window = size.integer(1, kMaxContext, 4096);
  }
  const std::int64_t first = is_mistral ? 0 : json["max_window_layers"].integer(0, kMaxLayers, 28);
  const Setting types = json["layer_types"];
  if (types.given() && types.list().size() != config.layers.size()) {
    types.reject_as_damaged("one type a layer");
  }
  for (std::int64_t index = 0; LayerConfig & layer : config.layers) {
    const bool slides =
        types.given() ? types.item(index).string() != "full_attention" : index >= first;
    if (slides && types.given()) types.item(index).allow_only("sliding_attention");
    if (slides) layer.window = window;
    ++index;
  }
}

void read_llama_family(const Setting& json, Config& config) {
  const std::string& architecture = config.architecture;
  const bool is_qwen3 = architecture == "qwen3";
  config.trained_context = json["max_position_embeddings"].integer(1, kMaxContext, 2048);
  config.width = json["hidden_size"].integer(1, kMaxWidth);
  config.mlp_width = json["intermediate_size"].integer(1, kMaxWidth);
  config.heads = json["num_attention_heads"].integer(1, kMaxHeads);
  config.kv_heads = json["num_key_value_heads"].integer(1, kMaxHeads, config.heads);
  config.head_size =
      json["head_dim"].integer(1, kMaxHeadSize, is_qwen3 ? 128 : config.width / config.heads);
  config.add_layers(json["num_hidden_layers"].integer(1, kMaxLayers));
  config.rope = read_rope(json, config);
  config.norm_eps = json["rms_norm_eps"].positive(1e-6);
  config.normalizes_heads = is_qwen3;
  config.tied_embeddings = json["tie_word_embeddings"].flag(false);
  json["hidden_act"].allow_only("silu");

  if (architecture == "qwen2") {
    config.qkv_bias = true;
    json["attention_bias"].allow_only(true);
  } else {
    config.qkv_bias = config.attention_output_bias = json["attention_bias"].flag(false);
  }
  config.mlp_bias = json["mlp_bias"].flag(false);
  if (architecture != "llama") read_windows(json, config);
}

Activation read_gpt2_activation(const Setting& setting) {
  const std::string name = setting.string("gelu_new");
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") {
    return Activation::gelu_tanh;
  }
  if (name == "gelu") return Activation::gelu_erf;
  if (name == "relu") return Activation::relu;
  setting.reject_as_unsupported();
}

void read_gpt2(const Setting& json, Config& config) {
  config.trained_context = json["n_positions"].integer(1, kMaxWidth, 1024);
  config.width = json["n_embd"].integer(1, kMaxWidth);
  config.mlp_width = json["n_inner"].integer(1, kMaxWidth, 4 * config.width);
  config.heads = config.kv_heads = json["n_head"].integer(1, kMaxHeads);
  config.head_size = config.width / config.heads;
  if (config.width % config.heads != 0 || config.head_size > kMaxHeadSize) {
    json["n_head"].reject_as_damaged(
        text("a divisor of n_embd that leaves at most {}", kMaxHeadSize));
  }
  config.add_layers(json["n_layer"].integer(1, kMaxLayers));
  config.norm = NormKind::layer;
  config.norm_eps = json["layer_norm_epsilon"].positive(1e-5);
  config.activation = read_gpt2_activation(json["activation_function"]);
  config.qkv_bias = config.attention_output_bias = config.mlp_bias = true;
  config.tied_embeddings = json["tie_word_embeddings"].flag(true);

  const bool scales_by_size = json["scale_attn_weights"].flag(true);
  const bool scales_by_depth = json["scale_attn_by_inverse_layer_idx"].flag(false);
  for (double depth = 1; LayerConfig & layer : config.layers) {
    if (!scales_by_size) layer.attention_scale = 1;
    if (scales_by_depth) layer.attention_scale /= depth++;
  }
}

void read_mamba2_heads(const Setting& json, MambaConfig& mamba) {
  mamba.heads = json["num_heads"].integer(1, kMaxHeads, 128);
  mamba.groups = json["n_groups"].integer(1, kMaxHeads, 8);
  mamba.chunk_size = json["chunk_size"].integer(1, kMaxContext, 256);
  if (mamba.heads * json["head_dim"].integer(1, kMaxHeadSize, 64) != mamba.channels) {
    json["head_dim"].reject_as_damaged("hidden_size * expand / num_heads");
  }
  if (mamba.heads % mamba.groups != 0) json["n_groups"].reject_as_damaged("a divisor of num_heads");

  const Setting limits = json["time_step_limit"];
  if (!limits.given()) return;
  if (limits.list().size() != 2 || !(limits.item(0).number() <= limits.item(1).number())) {
    limits.reject_as_damaged("a lower and an upper limit");
  }
  // The steps come out of softplus, so the usual limits of 0 and infinity change nothing.
  const std::pair range{limits.item(0).number(), limits.item(1).number()};
  if (range.first > 0 || std::isfinite(range.second)) mamba.step_limits = range;
}

void read_mamba(const Setting& json, Config& config) {
  const bool is_mamba2 = config.architecture == "mamba2";
  config.trained_context = kMaxContext;
  config.width = json["hidden_size"].integer(1, kMaxWidth);
  config.layers.resize(json["num_hidden_layers"].integer(1, kMaxLayers));
  config.norm_eps = json["layer_norm_epsilon"].positive(1e-5);
  config.tied_embeddings = json["tie_word_embeddings"].flag(!is_mamba2);
  json["hidden_act"].allow_only("silu");
  json["rms_norm"].allow_only(true);

  MambaConfig& mamba = config.mamba.emplace();
  mamba.channels = config.width * json["expand"].integer(1, kMaxWidth / config.width, 2);
  mamba.states = json["state_size"].integer(1, kMaxHeadSize, is_mamba2 ? 128 : 16);
  mamba.taps = json["conv_kernel"].integer(1, kMaxHeadSize, 4);
  mamba.bias = json["use_bias"].flag(false);
  mamba.conv_bias = json["use_conv_bias"].flag(true);
  if (is_mamba2) {
    read_mamba2_heads(json, mamba);
  } else {
    mamba.channels = json["intermediate_size"].integer(1, kMaxWidth, mamba.channels);
    const Setting rank = json["time_step_rank"];
    const std::int64_t automatic = (config.width + 15) / 16;
    mamba.step_rank = rank.value() == "auto" ? automatic : rank.integer(1, kMaxWidth, automatic);
  }
  // The residual is always f32 here. The next two concern only how training starts, and the rest
  // come from the authors' own format, and transformers does not read them.
  json.ignore({"residual_in_fp32", "rescale_prenorm_residual", "time_step_scale", "fused_add_norm",
               "n_layer", "norm_before_gate"});
}

}  // namespace

Config config_from_json(const Setting& json) {
  const Setting type = json["model_type"];
  Config config{.architecture = type.string()};
  const std::string& name = config.architecture;
  if (name == "gpt2") {
    read_gpt2(json, config);
  } else if (name == "llama" || name == "mistral" || name == "qwen2" || name == "qwen3") {
    read_llama_family(json, config);
  } else if (name == "mamba" || name == "mamba2") {
    read_mamba(json, config);
  } else {
    type.reject_as_unsupported("only llama, mistral, qwen2, qwen3, gpt2, mamba and mamba2 are");
  }
  config.vocabulary = json["vocab_size"].integer(1, kMaxWidth);
  const Setting padding = json["pad_token_id"];
  if (const auto* pad = padding.value().as<std::int64_t>(); pad && config.rope) {
    const std::int64_t row = *pad < 0 ? *pad + config.vocabulary : *pad;
    if (row >= 0 && row < config.vocabulary) config.padding_token = row;
  }
  json["is_causal"].allow_only(true);
  reject_unknown_arithmetic(json);
  return config;
}

}  // namespace stoker::models
