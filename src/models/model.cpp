#include "stoker/model.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "core/fail.hpp"
#include "formats/hub/hub.hpp"
#include "models/decoder.hpp"
#include "models/generate.hpp"
#include "models/mamba.hpp"

namespace stoker {
namespace {

using models::Checkpoint;
using models::Config;

/// A model's full context can need a cache several times the size of its weights.
constexpr std::int64_t kDefaultContext = 4096;
/// Mamba's memory does not grow with the sequence.
constexpr std::int64_t kMambaContext = 1 << 20;

/// Runs `action`, and reports a lack of host memory as every other failure is reported.
template <class Action>
auto guarded(std::string_view purpose, const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "there is not enough host memory to {}", purpose);
  }
}

auto reporter(const ModelOptions& options, Progress::Stage stage) {
  return [&options, stage](std::string_view name, std::int64_t done, std::int64_t total) {
    if (options.on_progress) options.on_progress({stage, name, done, total});
  };
}

std::int64_t choose_context(const Config& config, const ModelOptions& options) {
  const std::int64_t context = options.context.value_or(
      std::min(config.trained_context, config.mamba ? kMambaContext : kDefaultContext));
  models::check_context(config, context);
  return context;
}

DType choose_kv_dtype(const models::WeightTypes& types, const ModelOptions& options) {
  const DType dtype =
      options.kv_dtype.value_or(types.is_quantised() ? DType::f16 : types.activations());
  require(models::is_model_dtype(dtype), "kv_dtype must be f32, f16 or bf16, got {}", dtype);
  return dtype;
}

/// The host hands out more memory than it has, and ends the process when that is touched. So a
/// context that cannot fit is refused before anything is allocated.
std::int64_t checked_cache_bytes(const Config& config, const ModelInfo& info,
                                 const Device& device) {
  const std::int64_t cached = 2 * std::ssize(config.layers) * config.kv_heads * config.head_size *
                              static_cast<std::int64_t>(size_of(info.kv_dtype));
  const std::int64_t rope_tables = 2 * config.head_size * std::int64_t{sizeof(float)};
  const double needed =
      static_cast<double>(info.context) * static_cast<double>(cached + rope_tables);
  const auto available = static_cast<double>(device.info().memory_bytes);
  if (needed > available) {
    fail(ErrorCode::out_of_memory,
         "a context of {} needs {:.1f} GB of memory, but {} has {:.1f} GB", info.context,
         needed / 1e9, device.info().name, available / 1e9);
  }
  return info.context * cached;
}

/// Loads the weights, and fills in `info` on the way.
std::unique_ptr<models::Network> load_network(const Checkpoint& checkpoint, std::string_view name,
                                              const ModelOptions& options, ModelInfo& info) {
  const Config& config = checkpoint.config;
  const models::WeightTypes types(checkpoint.tensors, options.dtype);
  info.architecture = config.architecture;
  info.vocabulary = config.vocabulary;
  info.has_chat_template = checkpoint.language.chat_template.has_value();
  info.context = choose_context(config, options);
  info.kv_dtype = choose_kv_dtype(types, options);
  if (config.mamba) info.kv_dtype = DType::f32;
  info.cache_bytes = config.mamba ? models::Mamba::state_bytes(config)
                                  : checked_cache_bytes(config, info, options.device);

  models::Weights weights =
      load_weights(checkpoint, types, options.device,
                   std::bind_front(reporter(options, Progress::Stage::load), name));
  for (std::int64_t most = 0; const auto& [encoding, bytes] : weights.bytes) {
    info.weight_bytes += bytes;
    if (bytes > most) info.dtype = formats::name_of(encoding);
    most = std::max(most, bytes);
  }
  if (config.mamba) {
    return std::make_unique<models::Mamba>(config, std::move(weights), types.activations(),
                                           info.context, options.contract);
  }
  return std::make_unique<models::Decoder>(config, std::move(weights), types.activations(),
                                           info.context, options.contract);
}

}  // namespace

void models::check_context(const Config& config, std::int64_t context) {
  require(context > 0, "the context must be positive, got {}", context);
  require(config.rope || context <= config.trained_context,
          "a context of {} is more than the {} positions that this model has", context,
          config.trained_context);
}

struct Model::State {
  State(Checkpoint checkpoint, std::string_view name, const ModelOptions& options)
      : network(load_network(checkpoint, name, options, info)),
        sequence(*network, info.kv_dtype),
        language(std::move(checkpoint.language)),
        path(checkpoint.path) {}

  [[nodiscard]] const formats::Tokenizer& tokenizer() const {
    if (!language.tokenizer) {
      fail(ErrorCode::unsupported,
           "{} has no tokenizer (a tokenizer.json, or a vocabulary in the GGUF), so it takes only "
           "token ids",
           path);
    }
    return *language.tokenizer;
  }

  ModelInfo info;
  std::unique_ptr<models::Network> network;
  models::Sequence sequence;
  std::mutex sequence_mutex;
  models::Language language;
  std::string path;
};

Model::Model(std::string_view source, const ModelOptions& options)
    : state_(guarded("load the model", [&] {
        const std::string path =
            formats::locate_model(source, reporter(options, Progress::Stage::download));
        return std::make_unique<State>(models::open_checkpoint(path), source, options);
      })) {}

Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

const ModelInfo& Model::info() const { return state_->info; }

const Device& Model::device() const { return state_->network->device(); }

std::vector<Token> Model::encode(std::string_view text) const {
  return guarded("encode the text", [&] { return state_->tokenizer().encode(text); });
}

std::vector<Token> Model::encode_chat(std::span<const Message> messages) const {
  const auto& chat_template = state_->language.chat_template;
  if (!chat_template) fail(ErrorCode::unsupported, "{} has no chat template", state_->path);
  require(!messages.empty(), "a conversation needs at least one message");
  return guarded("encode the conversation", [&] {
    formats::Value::List conversation;
    for (const auto& [role, content] : messages) {
      conversation.emplace_back(formats::Value::Map{{"role", role}, {"content", content}});
    }
    // The template writes the special tokens itself.
    return state_->tokenizer().encode_bare(chat_template->render(std::move(conversation)));
  });
}

std::string Model::decode(std::span<const Token> tokens) const {
  const formats::Tokenizer& tokenizer = state_->tokenizer();
  const std::int64_t vocabulary = std::max(info().vocabulary, tokenizer.size());
  for (const Token token : tokens) models::check_token(token, vocabulary);
  return guarded("decode the tokens", [&] { return tokenizer.decode(tokens); });
}

Tensor Model::logits(std::span<const Token> tokens) {
  const std::scoped_lock lock(state_->sequence_mutex);
  state_->sequence.clear();
  return guarded("run the model", [&] { return state_->sequence.append_with_all_logits(tokens); });
}

Generation Model::generate(std::span<const Token> prompt, const GenerateOptions& options) {
  const std::scoped_lock lock(state_->sequence_mutex);
  return guarded("run the model", [&] {
    return models::generate(state_->sequence, state_->language, prompt, options);
  });
}

Generation Model::generate(std::string_view prompt, const GenerateOptions& options) {
  return generate(encode(prompt), options);
}

std::vector<Generation> Model::generate(std::span<const std::vector<Token>> prompts,
                                        const GenerateOptions& options) {
  const std::scoped_lock lock(state_->sequence_mutex);
  return guarded("run the model", [&] {
    std::vector<Generation> results =
        models::generate_all(state_->sequence, state_->language, info(), prompts, options);
    state_->sequence.clear();
    return results;
  });
}

std::vector<Generation> Model::generate(std::span<const std::string> prompts,
                                        const GenerateOptions& options) {
  std::vector<std::vector<Token>> encoded(prompts.size());
  std::ranges::transform(prompts, encoded.begin(), std::bind_front(&Model::encode, this));
  return generate(encoded, options);
}

void Model::reset() {
  const std::scoped_lock lock(state_->sequence_mutex);
  state_->sequence.clear();
}

Tensor Model::feed(std::span<const Token> tokens) {
  const std::scoped_lock lock(state_->sequence_mutex);
  return guarded("run the model", [&] { return state_->sequence.append(tokens).reshape({-1}); });
}

}  // namespace stoker
