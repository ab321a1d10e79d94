#include "stoker/finetune.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <new>
#include <utility>

#include "core/disk_cache.hpp"
#include "core/fail.hpp"
#include "formats/hub/hub.hpp"
#include "train/run_folder.hpp"
#include "train/trainer.hpp"

namespace stoker::train {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = Collectives::Seconds;

constexpr std::int64_t kDefaultContext = 512;
/// Of steps, and of a step's tokens on one rank. It keeps every product of them in range.
constexpr std::int64_t kMaxCount = std::int64_t{1} << 28;

void check_options(const FinetuneOptions& options) {
  require(!options.data.empty() && !options.out.empty(), "data and out must both name a path");
  require(options.dtype == DType::f32 || options.dtype == DType::bf16,
          "dtype must be f32 or bf16, got {}", options.dtype);
  for (const auto& [name, count] : {std::pair{"steps", options.steps},
                                    {"batch", options.batch},
                                    {"context", options.context.value_or(1)},
                                    {"accumulate", options.accumulate},
                                    {"timeout", options.timeout_seconds}}) {
    require(count > 0 && count <= kMaxCount, "{} must be from 1 to {}, got {}", name, kMaxCount,
            count);
  }
  for (const auto& [name, value] : {std::pair{"lr", options.lr},
                                    {"weight decay", options.weight_decay},
                                    {"clip", options.clip},
                                    {"warmup", static_cast<double>(options.warmup)},
                                    {"save every", static_cast<double>(options.save_every)}}) {
    require(value >= 0 && value <= std::numeric_limits<float>::max(),
            "{} must be a number from 0 up that fits f32, got {}", name, value);
  }
}

FinetuneOptions with_context(FinetuneOptions options, const models::Config& config) {
  const std::int64_t context =
      options.context.value_or(std::min(config.trained_context, kDefaultContext));
  models::check_context(config, context);
  require(options.batch * context <= kMaxCount / options.accumulate,
          "batch, context and accumulate make a step of more than {} tokens", kMaxCount);
  options.context = context;
  return options;
}

/// Of the settings and the start of each tensor, which tell a model from its own fine-tunes too.
std::string fingerprint_of(const models::Checkpoint& model) {
  constexpr std::int64_t kSampleBytes = 1 << 16;
  std::string samples = formats::read_text(model.path + "/config.json");
  for (const auto& [name, tensor] : model.tensors) {
    samples +=
        fingerprint(tensor.file->read(tensor.offset, std::min(kSampleBytes, tensor.bytes())));
  }
  return fingerprint(samples);
}

RunSettings settings_of(const models::Checkpoint& model, std::span<const Token> tokens,
                        const FinetuneOptions& options, int ranks) {
  const std::string_view bytes(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  const auto spell = [](const auto& value) { return text("{}", value); };
  return {{"model", text("{} ({})", model.config.architecture, fingerprint_of(model))},
          {"data", text("{} tokens ({})", tokens.size(), fingerprint(bytes))},
          {"ranks", spell(ranks)},
          {"batch", spell(options.batch)},
          {"context", spell(*options.context)},
          {"accumulate", spell(options.accumulate)},
          {"lr", spell(options.lr)},
          {"warmup", spell(options.warmup)},
          {"weight-decay", spell(options.weight_decay)},
          {"clip", spell(options.clip)},
          {"shuffle", spell(options.shuffle)},
          {"seed", spell(options.seed)},
          {"dtype", spell(options.dtype)},
          {"precision", spell(options.contract.precision)},
          {"repeatable", spell(options.contract.repeatable)},
          {"batch-invariant", spell(options.contract.batch_invariant)}};
}

/// One rank's part of a run. Only rank 0 reads weights, writes files and reports progress.
class Run {
 public:
  Run(std::string_view source, const FinetuneOptions& options, Collectives& peers)
      : peers_(peers),
        leads_(peers.rank() == 0),
        options_(options),
        model_(open_model(source)),
        name_(source) {
    options_ = with_context(options, model_.config);
  }

  Finetuned run() && {
    Sequences sequences = read_data();
    const TrainableDecoder decoder(model_, options_.device, options_.dtype, *options_.context,
                                   options_.contract);
    Trainer trainer(decoder, options_, peers_);
    check_memory(trainer.bytes());
    load(decoder.parameters());
    trainer.begin(result_.resumed_from > 0);
    train(trainer, sequences, decoder.parameters());
    peers_.finish();
    if (folder_) {
      folder_->save_plot(result_.losses);
      folder_->save_model(decoder.parameters(), decoder.tied(), model_.path);
    }
    result_.rank = peers_.rank();
    result_.ranks = peers_.ranks();
    result_.collectives = peers_.name();
    return std::move(result_);
  }

 private:
  void report(Progress::Stage stage, std::string_view name, std::int64_t done,
              std::int64_t total) const {
    if (leads_ && options_.on_progress) options_.on_progress({stage, name, done, total});
  }

  [[nodiscard]] ByteProgress loading(std::string_view name) const {
    return std::bind_front(&Run::report, this, Progress::Stage::load, name);
  }

  [[nodiscard]] models::Checkpoint open_model(std::string_view source) const {
    const std::string path = formats::locate_model(
        source, std::bind_front(&Run::report, this, Progress::Stage::download));
    if (!formats::is_folder(path)) {
      fail(ErrorCode::unsupported, "{} is a file; training needs a folder as transformers saves it",
           source);
    }
    models::Checkpoint model = models::open_checkpoint(path);
    if (model.config.mamba) {
      fail(ErrorCode::unsupported, "{} is a {} model; only the Llama family and GPT-2 are trained",
           source, model.config.architecture);
    }
    return model;
  }

  /// Also opens the folder, whose run must have had the same data.
  Sequences read_data() {
    std::vector<Token> tokens = read_corpus(options_.data, model_, loading(options_.data));
    const std::int64_t context = *options_.context;
    if (std::ssize(tokens) <= context) {
      fail(ErrorCode::bad_file, "{} has {} tokens, but a context of {} needs at least {}",
           options_.data, tokens.size(), context, context + 1);
    }
    const RunSettings settings = settings_of(model_, tokens, options_, peers_.ranks());
    expect_same_on_all_ranks("steps", std::to_string(options_.steps));
    for (const auto& [name, value] : settings) expect_same_on_all_ranks(name, value);
    if (leads_) folder_.emplace(options_.out, settings);
    return {std::move(tokens), context,
            options_.shuffle ? std::optional(options_.seed) : std::nullopt};
  }

  void expect_same_on_all_ranks(const std::string& name, const std::string& value) const {
    if (peers_.ranks() == 1) return;
    const std::string own = fingerprint(value);
    const Tensor all = Tensor::empty(options_.device, DType::u8, {peers_.ranks(), std::ssize(own)});
    peers_.all_gather(all, Tensor::from_host(options_.device, DType::u8, {std::ssize(own)},
                                             std::as_bytes(std::span(own))));
    const std::vector<std::uint8_t> found = all.to_vector<std::uint8_t>();
    require(std::equal(own.begin(), own.end(), found.begin()),
            "rank {} differs from rank 0 in its {}: {}", peers_.rank(), name, value);
  }

  /// The host hands out more memory than it has, and ends the process when that is touched.
  void check_memory(std::int64_t needed) {
    const DeviceInfo& device = options_.device.info();
    if (std::cmp_greater(needed, device.memory_bytes)) {
      fail(ErrorCode::out_of_memory,
           "training needs {:.1f} GB, but {} has {:.1f} GB; lower the batch and accumulate instead",
           static_cast<double>(needed) / 1e9, device.name,
           static_cast<double>(device.memory_bytes) / 1e9);
    }
    result_.device_bytes = needed;
  }

  void load(const Parameters& parameters) {
    std::vector<float>& losses = result_.losses;
    if (folder_ && folder_->has_checkpoint()) {
      losses = folder_->load_checkpoint(parameters, loading(options_.out));
      require(std::ssize(losses) <= options_.steps,
              "steps is {}, but the checkpoint in {} is already at step {}", options_.steps,
              options_.out, losses.size());
    } else if (folder_) {
      load_tensors(parameters.named(&Parameter::p), model_.tensors, loading(name_));
    }
    result_.resumed_from = of_rank_0(std::vector{std::ssize(losses)})[0];
    saved_step_ = result_.resumed_from;
    losses.resize(result_.resumed_from);
    if (!losses.empty()) losses = of_rank_0(losses);
  }

  template <class T>
  [[nodiscard]] std::vector<T> of_rank_0(const std::vector<T>& values) const {
    const Tensor shared = Tensor::from_host(options_.device, {std::ssize(values)}, values);
    peers_.broadcast(shared);
    return shared.to_vector<T>();
  }

  /// Weights are saved only once the next step's loss has shown them sound, so the loop measures
  /// one step more than it takes.
  void train(Trainer& trainer, Sequences& sequences, const Parameters& parameters) {
    const auto tokens = static_cast<double>(options_.batch * *options_.context *
                                            options_.accumulate * peers_.ranks());
    std::vector<double> rates;
    Clock::time_point start = Clock::now();
    for (std::int64_t step = result_.resumed_from + 1;; ++step) {
      const Measures measures = trainer.measure(step, sequences);
      rates.push_back(tokens / Seconds(Clock::now() - start).count());
      check_finite(step, measures);
      save_if_due(step - 1, parameters);
      if (step > options_.steps) break;

      result_.losses.push_back(static_cast<float>(measures.loss));
      if (leads_ && options_.on_step) options_.on_step({step, measures.loss, rates.back()});
      start = Clock::now();
      trainer.update(step, measures);
    }
    // The first has no update in it, and touches all memory for the first time.
    const auto timed = std::span(rates).subspan(1);
    std::ranges::sort(timed);
    if (!timed.empty()) result_.tokens_per_second = timed[(timed.size() - 1) / 2];
  }

  void check_finite(std::int64_t step, const Measures& measures) const {
    if (std::isfinite(measures.loss) && std::isfinite(measures.gradient_norm)) return;
    const bool blames_loss = !std::isfinite(measures.loss);
    const double value = blames_loss ? measures.loss : measures.gradient_norm;
    fail(ErrorCode::out_of_range, "the {} is {} after {} steps; {}{}",
         blames_loss ? "loss" : "gradient's norm", std::isnan(value) ? "NaN" : "infinite", step - 1,
         step > 1 ? "try a lower learning rate" : "the model's own weights give that",
         saved_step_ > 0 ? text(". The checkpoint of step {} is intact", saved_step_) : "");
  }

  void save_if_due(std::int64_t done, const Parameters& parameters) {
    const std::int64_t every = options_.save_every;
    if (every == 0 || done == saved_step_ || (done % every != 0 && done != options_.steps)) return;
    if (folder_) {
      folder_->save_checkpoint(parameters, result_.losses);
      folder_->save_plot(result_.losses);
    }
    saved_step_ = done;
  }

  Collectives& peers_;
  bool leads_;
  FinetuneOptions options_;
  models::Checkpoint model_;
  std::string_view name_;
  std::optional<RunFolder> folder_;
  std::int64_t saved_step_ = 0;
  Finetuned result_;
};

}  // namespace
}  // namespace stoker::train

stoker::Finetuned stoker::finetune(std::string_view source, const FinetuneOptions& options) try {
  train::check_options(options);
  const auto peers =
      options.data_parallel
          ? train::join_ranks(options.device, std::chrono::seconds(options.timeout_seconds))
          : train::work_alone();
  return train::Run(source, options, *peers).run();
} catch (const std::bad_alloc&) {
  fail(ErrorCode::out_of_memory, "there is not enough host memory to train the model");
}
