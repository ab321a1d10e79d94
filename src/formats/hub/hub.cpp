#include "formats/hub/hub.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "formats/file.hpp"
#include "formats/hub/settings.hpp"
#include "formats/safetensors.hpp"

namespace stoker::formats {
namespace {

void fetch_needed(Repository& repository, std::string_view source, std::string_view file) {
  if (!repository.fetch(file)) fail(ErrorCode::io, "'{}' on the hub has no {}", source, file);
}

bool has_weights(const Repository& repository) {
  if (repository.has_cached(kWeightsFile)) return true;
  return repository.has_cached(kShardIndexFile) &&
         std::ranges::all_of(
             shard_names(repository.path_of(kShardIndexFile)),
             [&](const std::string& shard) { return repository.has_cached(shard); });
}

/// transformers caches a model and its tokenizer apart, so either may be there alone.
bool is_complete(const Repository& repository) {
  const auto is_settled = [&](std::string_view file) {
    return repository.has_cached(file) || repository.is_known_to_lack(file) || hub_is_offline();
  };
  return repository.has_cached("config.json") && is_settled("tokenizer.json") &&
         is_settled("tokenizer_config.json") && has_weights(repository);
}

void fetch_weights(Repository& repository, std::string_view source) {
  if (repository.fetch(kWeightsFile)) return;
  if (!repository.fetch(kShardIndexFile)) {
    fail(ErrorCode::unsupported, "'{}' on the hub has no weights in the safetensors format",
         source);
  }
  for (const std::string& shard : shard_names(repository.path_of(kShardIndexFile))) {
    fetch_needed(repository, source, shard);
  }
}

/// The files that `is_complete` looks for come last, so a broken download never passes for whole.
void fetch_folder(Repository& repository, std::string_view source) {
  fetch_needed(repository, source, "config.json");
  if (!hub_is_offline()) {
    for (const char* file : {"generation_config.json", "special_tokens_map.json",
                             "chat_template.jinja", "tokenizer_config.json", "tokenizer.json"}) {
      repository.fetch(file);
    }
  }
  fetch_weights(repository, source);
}

}  // namespace

std::string locate_model(std::string_view source, const DownloadCallback& on_progress) {
  std::string path(source);
  if (is_file(path) || is_folder(path)) return path;

  const std::size_t name_end = source.find('/', source.find('/') + 1);
  const std::string name(source.substr(0, name_end));
  const bool names_file = name_end != std::string_view::npos;
  if (!is_repository_name(name) || names_file != source.ends_with(".gguf") ||
      (names_file && is_folder(name))) {
    fail(ErrorCode::io, "'{}' is not a file, a folder or the name of a model on the hub", source);
  }
  Repository repository(name, on_progress);
  if (names_file) {
    const std::string_view file = source.substr(name_end + 1);
    fetch_needed(repository, name, file);
    return repository.path_of(file);
  }
  if (!is_complete(repository)) fetch_folder(repository, source);
  return repository.snapshot();
}

}  // namespace stoker::formats
