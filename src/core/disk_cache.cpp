#include "core/disk_cache.hpp"

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

#include "core/atomic_file.hpp"
#include "core/fail.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kFingerprintLength = 16;

/// An entry is the fingerprint of the rest, then the key, then the contents.
std::optional<std::string> read_entry(const fs::path& path, const std::string& key) {
  std::ostringstream buffer;
  buffer << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view entry = buffer.view();
  if (entry.size() < kFingerprintLength) return std::nullopt;
  const std::string_view body = entry.substr(kFingerprintLength);
  if (!entry.starts_with(fingerprint(body)) || !body.starts_with(key)) return std::nullopt;
  return std::string(body.substr(key.size()));
}

/// Through a rename, so that other processes see all of it or nothing.
void write_entry(const fs::path& path, const std::string& body) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path draft = partial_path_for(path);
  std::ofstream file(draft, std::ios::binary);
  file << fingerprint(body) << body;
  file.close();
  if (file) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
}

}  // namespace

fs::path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"STOKER_CACHE", ""}, {"XDG_CACHE_HOME", "stoker"}, {"HOME", ".cache/stoker"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return fs::path(value) / below;
  }
  return {};
}

std::string fingerprint(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return stoker::text("{:016x}", hash);
}

std::string cached_on_disk(std::string_view kind, const std::string& key,
                           const std::function<std::string()>& make) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return make();
  const fs::path path = folder / kind / fingerprint(key);
  if (std::optional<std::string> stored = read_entry(path, key)) return *std::move(stored);
  std::string made = make();
  write_entry(path, key + made);
  return made;
}

}  // namespace stoker
