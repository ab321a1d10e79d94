#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/contract.hpp"
#include "stoker/device.hpp"
#include "stoker/dtype.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

using Token = std::int32_t;

/// How far a download, or the loading of the weights, has come.
struct Progress {
  enum class Stage : std::uint8_t { download, load };

  Stage stage;
  std::string_view name;  ///< The file that is downloaded, or the model that is loaded.
  std::int64_t done_bytes;
  std::int64_t total_bytes;  ///< The last report on a name has `done_bytes == total_bytes`.
};

using ProgressCallback = std::function<void(const Progress&)>;

struct ModelOptions {
  Device device = Device::open("cpu");
  /// What the matrices become while they load: "f32", "f16", "bf16", or a format such as "q4_0".
  /// By default they stay as the file has them.
  std::optional<std::string> dtype{};
  Contract contract{};
  /// The most tokens that the cache holds. By default the model's own limit, up to 4096.
  std::optional<std::int64_t> context{};
  /// By default f32 for an f32 model, bf16 for a bf16 model, and f16 for any other.
  std::optional<DType> kv_dtype{};
  ProgressCallback on_progress{};
};

struct ModelInfo {
  std::string architecture;  ///< As in config.json: "llama", "qwen3", "gpt2", ...
  std::string dtype;         ///< The dtype or format that holds most of the weights.
  DType kv_dtype = DType::f32;
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::int64_t weight_bytes = 0;
  std::int64_t cache_bytes = 0;
  bool has_chat_template = false;
};

struct Message {
  std::string role;  ///< "system", "user" or "assistant".
  std::string content;
};

struct GenerateOptions {
  std::int64_t max_tokens = 64;
  double temperature = 0;  ///< 0 takes the likeliest token.
  std::int64_t top_k = 0;  ///< 0 keeps all.
  double top_p = 1;
  std::uint64_t seed = 0;
  /// Gets the text as it grows, always in whole UTF-8 characters. It may throw to end the call,
  /// but must not run this model.
  std::function<void(std::string_view)> on_text{};
  /// The same with the prompt's index, which a list of prompts takes in place of `on_text`.
  std::function<void(std::size_t, std::string_view)> on_prompt_text{};
};

struct Generation {
  enum class Stop : std::uint8_t { end_of_text, max_tokens, context_full };

  std::string text;           ///< What follows the prompt, without special tokens.
  std::vector<Token> tokens;  ///< The new tokens, with the end-of-text token if one came.
  Stop stop = Stop::max_tokens;
  std::int64_t prompt_tokens = 0;
  double prefill_seconds = 0;  ///< Until the first new token.
  double decode_seconds = 0;   ///< For the `tokens.size() - 1` tokens after it.
};

/// A decoder-only language model with its tokenizer and the cache of one sequence. Calls from
/// several threads take turns.
class Model {
 public:
  /// `source` is a folder as transformers saves it, a GGUF file, or a Hugging Face hub name.
  explicit Model(std::string_view source, const ModelOptions& options = {});
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  [[nodiscard]] const ModelInfo& info() const;
  [[nodiscard]] const Device& device() const;

  /// Adds special tokens, such as the one that begins a text, as transformers does.
  [[nodiscard]] std::vector<Token> encode(std::string_view text) const;
  /// A conversation in the model's chat format, up to where the assistant's reply begins.
  [[nodiscard]] std::vector<Token> encode_chat(std::span<const Message> messages) const;
  /// Special tokens are spelled out. Bytes that are not UTF-8 become U+FFFD.
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;

  /// The f32 logits [tokens.size(), vocabulary] of a new sequence.
  [[nodiscard]] Tensor logits(std::span<const Token> tokens);

  /// Starts a new sequence with `prompt` and continues it.
  Generation generate(std::span<const Token> prompt, const GenerateOptions& options = {});
  Generation generate(std::string_view prompt, const GenerateOptions& options = {});
  /// Continues prompts of any lengths together, which is faster than one by one, and empties the
  /// cache. Prompt i draws as it would alone with the seed `seed + i`.
  std::vector<Generation> generate(std::span<const std::vector<Token>> prompts,
                                   const GenerateOptions& options = {});
  std::vector<Generation> generate(std::span<const std::string> prompts,
                                   const GenerateOptions& options = {});

  /// Empties the cache.
  void reset();
  /// Appends `tokens` to the cached sequence and gives the last one's f32 logits [vocabulary],
  /// which the next call overwrites. It does not wait for the device, and needs no tokenizer.
  Tensor feed(std::span<const Token> tokens);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace stoker
