#include "train/run_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/atomic_file.hpp"
#include "core/fail.hpp"
#include "formats/safetensors.hpp"
#include "models/stager.hpp"
#include "train/loss_plot.hpp"

namespace stoker::train {
namespace {

namespace fs = std::filesystem;
using formats::is_file;

constexpr std::string_view kCheckpointFile = "checkpoint.stoker";
constexpr std::string_view kPlotFile = "loss.svg";
constexpr const char* kFormat = "stoker-finetune";
/// Goes up when the tensors, the settings, or the order of the data change their meaning.
constexpr const char* kVersion = "1";
constexpr const char* kLosses = "losses";

constexpr const char* kCopiedFiles[]{
    "generation_config.json", "tokenizer.json",  "tokenizer_config.json",
    "chat_template.jinja",    "tokenizer.model", "special_tokens_map.json",
    "added_tokens.json",      "vocab.json",      "merges.txt"};

NamedTensors state_of(const Parameters& parameters) {
  NamedTensors state = parameters.named(&Parameter::p, "weights/");
  state.merge(parameters.named(&Parameter::m, "first_moments/"));
  state.merge(parameters.named(&Parameter::v, "second_moments/"));
  return state;
}

std::string config_of(const std::string& origin, bool tied) {
  const std::string path = origin + "/config.json";
  auto config = nlohmann::json::parse(formats::read_text(path), nullptr, false);
  if (!config.is_object()) fail(ErrorCode::bad_file, "{} is not plain JSON", path);
  // transformers 4 reads the first of these, and version 5 the second.
  config["torch_dtype"] = config["dtype"] = "float32";
  config["tie_word_embeddings"] = tied;
  return config.dump(2) + "\n";
}

}  // namespace

void load_tensors(const NamedTensors& targets, const formats::StoredTensors& stored,
                  const ByteProgress& on_progress) {
  std::int64_t done = 0;
  std::int64_t total = 0;
  for (const auto& [name, target] : targets) total += stored.at(name).bytes();
  models::Stager stager(targets.begin()->second.device(),
                        [&](std::int64_t bytes) { on_progress(done += bytes, total); });
  for (const auto& [name, target] : targets) {
    const Tensor staged = stager.stage({&stored.at(name), 1}, DType::f32);
    target.write(std::as_bytes(std::span(static_cast<float*>(staged.data()), staged.numel())));
  }
}

RunFolder::Lock::Lock(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(ErrorCode::io, "cannot make the folder {}: {}", folder, error.message());
  descriptor_ = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor_ < 0) fail_io("open", folder);
  // A file system that has no locks is no reason to stop.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor_);
    fail(ErrorCode::io, "another run is writing to {}", folder);
  }
}

RunFolder::Lock::~Lock() { close(descriptor_); }

RunFolder::RunFolder(std::string path, RunSettings settings)
    : path_(std::move(path)), settings_(std::move(settings)), lock_(path_) {
  if (has_checkpoint()) {
    check_checkpoint();
  } else if (is_file(file(formats::kWeightsFile)) || is_file(file(formats::kShardIndexFile))) {
    fail(ErrorCode::invalid_argument,
         "{} holds a model, but no checkpoint to resume; choose another folder", path_);
  }
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, ignored)) {
    const fs::path name = entry.path().filename();
    const fs::path target = name.stem().stem();  // Without the writer's number.
    if (name.extension() == AtomicFile::kPartial &&
        (target == kCheckpointFile || target == formats::kWeightsFile)) {
      fs::remove(entry, ignored);
    }
  }
  // Finds a folder that cannot be written before any work is done.
  const AtomicFile trial(file(kCheckpointFile));
}

std::string RunFolder::file(std::string_view name) const { return fs::path(path_) / name; }

bool RunFolder::has_checkpoint() const { return is_file(file(kCheckpointFile)); }

void RunFolder::check_checkpoint() const {
  const formats::Setting saved = formats::read_safetensors_metadata(file(kCheckpointFile));
  if (saved["format"].string() != kFormat) saved["format"].reject_as_damaged(kFormat);
  if (saved["version"].string() != kVersion) {
    saved["version"].reject_as_unsupported(text("this Stoker reads version {}", kVersion));
  }
  std::string changes;
  for (const auto& [name, value] : settings_) {
    const std::string before = saved[name].string();
    if (before != value) changes += text("\n  {} was {}, and is now {}", name, before, value);
  }
  if (changes.empty()) return;
  fail(ErrorCode::invalid_argument,
       "{} is of another run; resume it with its own settings, or choose another folder:{}",
       saved.file(), changes);
}

std::vector<float> RunFolder::load_checkpoint(const Parameters& parameters,
                                              const ByteProgress& on_progress) const {
  const std::string path = file(kCheckpointFile);
  const formats::StoredTensors stored = formats::read_safetensors(path);
  const auto expect = [&](const std::string& name, const auto& fits) -> const auto& {
    const auto found = stored.find(name);
    if (found == stored.end() || found->second.encoding != formats::Encoding(DType::f32) ||
        !fits(found->second.shape)) {
      fail(ErrorCode::bad_file, "{}: tensor '{}' is missing or does not fit the model", path, name);
    }
    return found->second;
  };
  const NamedTensors state = state_of(parameters);
  for (const auto& entry : state) {
    expect(entry.first, [&](const Dims& shape) { return shape == entry.second.shape(); });
  }
  load_tensors(state, stored, on_progress);

  const formats::StoredTensor& history =
      expect(kLosses, [](const Dims& shape) { return shape.size() == 1 && shape[0] > 0; });
  std::vector<float> losses(history.shape[0]);
  history.file->read(history.offset, history.bytes(), losses.data());
  return losses;
}

void RunFolder::save_checkpoint(const Parameters& parameters,
                                const std::vector<float>& losses) const {
  NamedTensors tensors = state_of(parameters);
  tensors[kLosses] = Tensor::from_host(Device::open("cpu"), {std::ssize(losses)}, losses);
  RunSettings metadata = settings_;
  metadata.insert({{"format", kFormat}, {"version", kVersion}});
  formats::write_safetensors(file(kCheckpointFile), tensors, metadata);
}

void RunFolder::save_plot(std::span<const float> losses) const {
  write_atomically(file(kPlotFile), plot_losses(losses));
}

void RunFolder::save_model(const Parameters& parameters, bool tied,
                           const std::string& origin) const {
  write_atomically(file("config.json"), config_of(origin, tied));
  for (const char* name : kCopiedFiles) {
    const std::string original = fs::path(origin) / name;
    if (is_file(original)) write_atomically(file(name), formats::read_text(original));
  }
  // The weights come last, so a folder that has them is complete.
  formats::write_safetensors(file(formats::kWeightsFile), parameters.named(&Parameter::p),
                             {{"format", "pt"}});
}

}  // namespace stoker::train
