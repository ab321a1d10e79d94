#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/gguf.hpp"
#include "formats/setting.hpp"
#include "models/rope.hpp"

namespace stoker::models {

// Limits on what a file may claim. They are far above real models, and keep products in range.
inline constexpr std::int64_t kMaxLayers = 1 << 12;
inline constexpr std::int64_t kMaxHeads = 1 << 12;
inline constexpr std::int64_t kMaxHeadSize = 1 << 12;
inline constexpr std::int64_t kMaxWidth = 1 << 22;
inline constexpr std::int64_t kMaxContext = std::int64_t{1} << 32;

enum class NormKind : std::uint8_t { rms, layer };
enum class Activation : std::uint8_t { swiglu, gelu_tanh, gelu_erf, relu };

struct LayerConfig {
  double attention_scale = 1;
  std::optional<std::int64_t> window = {};  ///< How many tokens a token sees, itself included.

  /// How many it sees before itself.
  [[nodiscard]] std::optional<std::int64_t> reach() const {
    return window ? std::optional(*window - 1) : std::nullopt;
  }
};

/// The mixer that Mamba and Mamba-2 have in place of attention and an MLP.
struct MambaConfig {
  std::int64_t channels = 0;
  std::int64_t states = 0;  ///< Of each channel.
  std::int64_t taps = 0;
  bool bias = false;
  bool conv_bias = false;

  std::int64_t step_rank = 0;  ///< Mamba only: of the projection that gives dt.

  // Mamba-2 only.
  std::int64_t heads = 0;
  std::int64_t groups = 0;
  std::int64_t chunk_size = 0;
  std::optional<std::pair<double, double>> step_limits = {};

  [[nodiscard]] bool has_heads() const { return heads > 0; }
  /// Mamba-2 convolves b and c along with x.
  [[nodiscard]] std::int64_t conv_channels() const { return channels + 2 * groups * states; }
};

/// All that sets one decoder's arithmetic apart from another's.
struct Config {
  std::string architecture;
  std::int64_t vocabulary = 0;
  std::int64_t trained_context = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  std::vector<LayerConfig> layers = {};

  std::optional<Rope> rope = {};  ///< Without it, positions come from a learned table.
  NormKind norm = NormKind::rms;
  double norm_eps = 0;
  Activation activation = Activation::swiglu;
  bool normalizes_heads = false;  ///< Each head's query and key pass a norm of their own.
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  std::optional<std::int64_t> padding_token = {};  ///< Looking it up does not train its row.

  std::optional<MambaConfig> mamba = {};  ///< With it, nothing about attention or the MLP applies.

  /// Makes `count` layers with plain attention, once `head_size` is set.
  void add_layers(std::int64_t count) {
    layers.assign(static_cast<std::size_t>(count),
                  {.attention_scale = 1 / std::sqrt(static_cast<double>(head_size))});
  }
};

/// A learned table of positions has an end.
void check_context(const Config& config, std::int64_t context);

/// From the content of a config.json.
Config config_from_json(const formats::Setting& json);
Config config_from_gguf(const formats::Gguf& gguf);

}  // namespace stoker::models
