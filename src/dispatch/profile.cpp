#include "dispatch/profile.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <deque>
#include <filesystem>

#include "core/disk_cache.hpp"
#include "core/fail.hpp"
#include "dispatch/describe.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/experimental/tuning.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;
using experimental::Choice;
using experimental::Tiling;

std::string key_of(const experimental::DeviceInterface& device) {
  const DeviceInfo& info = device.info();
  const std::string key = text("{} {}", info.backend, info.description);
  return info.backend == Backend::cpu ? text("{}, threads={}", key, device.options().threads) : key;
}

/// The product of the first shape in a call's description.
std::uint64_t first_element_count(std::string_view call) {
  const std::string_view shape = call.substr(0, call.find(']'));
  std::uint64_t count = 1;
  for (std::size_t at = shape.find('['); at < shape.size(); at = shape.find(' ', at + 1)) {
    std::uint64_t extent = 1;
    std::from_chars(shape.data() + at + 1, shape.data() + shape.size(), extent);
    count *= extent;
  }
  return count;
}

std::string cached_path() {
  const fs::path folder = cache_folder();
  return folder.empty() ? "" : folder / "profile.tsv";
}

/// A profile that was asked for must be sound. The cache's only saves time.
ProfileEntries read_default() {
  const std::string path = experimental::default_profile_path();
  if (path.empty()) return {};
  if (std::getenv("STOKER_PROFILE") != nullptr) return read_profile(path);
  try {
    std::error_code absent;
    if (fs::exists(path, absent)) return read_profile(path);
  } catch (const Error& error) {
    warn(text("running untuned: {}", error.what()));
  }
  return {};
}

/// What a file holds before it is added to. Only the cache's is given up if it is damaged.
ProfileEntries read_earlier(const std::string& path) {
  try {
    std::error_code absent;
    if (fs::exists(path, absent) && !fs::is_empty(path, absent)) return read_profile(path);
  } catch (const Error& error) {
    if (path != cached_path() || error.code() != ErrorCode::bad_file) throw;
  }
  return {};
}

/// Keeps two processes that tune at once from losing each other's entries.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail_io("open", folder.string());
    flock(descriptor_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

 private:
  int descriptor_;
};

std::atomic<const Profile*> current = nullptr;
std::mutex switching;

const Profile& put_in_use(ProfileEntries entries) {
  // None is ever destroyed, since other threads may be reading it.
  static std::deque<Profile>& all = *new std::deque<Profile>;
  current.store(&all.emplace_back(std::move(entries)), std::memory_order_release);
  return all.back();
}

}  // namespace

Profile::Profile(ProfileEntries entries) : entries_(std::move(entries)) {
  for (const auto& [key, entry] : entries_) element_counts_.insert(first_element_count(key.call));
}

const Profile& Profile::in_use() {
  if (const Profile* profile = current.load(std::memory_order_acquire)) return *profile;
  const std::scoped_lock lock(switching);
  const Profile* profile = current.load();
  return profile ? *profile : put_in_use(read_default());
}

std::optional<Choice> Profile::choice_for(std::span<const experimental::Kernel* const> rows,
                                          const experimental::Call& call) const {
  if (!element_counts_.contains(call.input(0).numel())) return std::nullopt;
  const auto found = entries_.find({key_of(*call.device), describe_call(call)});
  if (found == entries_.end()) return std::nullopt;
  const ProfileEntry& entry = found->second;
  for (const experimental::Kernel* row : rows) {
    if (row->name != entry.row || std::to_string(row->revision) != entry.revision) continue;
    if (entry.tiling == to_string(Tiling{})) return Choice{row, {}, true};
    for (const Tiling& tiling : row->tilings) {
      if (entry.tiling == to_string(tiling)) return Choice{row, tiling, true};
    }
  }
  warn_once(*found);
  return std::nullopt;
}

void Profile::warn_once(const ProfileEntries::value_type& stale) const {
  const auto& [key, entry] = stale;
  const std::scoped_lock lock(mutex_);
  if (!warned_of_.insert(&entry).second) return;
  warn(
      text("the profile is stale for {}: there is no row {} of revision {} with the tiling {}; "
           "run `stoker tune` again",
           key.call, entry.row, entry.revision, entry.tiling));
}

std::string experimental::default_profile_path() {
  const char* pinned = std::getenv("STOKER_PROFILE");
  return pinned != nullptr ? pinned : cached_path();
}

void experimental::save_profile(const std::string& path, const Device& device,
                                std::span<const Tuned> results) {
  require(!path.empty(), "a profile needs a path");
  const fs::path folder = fs::absolute(path).parent_path();
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(ErrorCode::io, "cannot make {}: {}", folder.string(), error.message());
  const FolderLock lock(folder);
  ProfileEntries entries = read_earlier(path);
  for (const Tuned& result : results) {
    const Choice& best = result.best.choice;
    entries[{key_of(device.implementation()), result.call}] = {
        best.row->name, std::to_string(best.row->revision), to_string(best.tiling)};
  }
  write_profile(path, entries);
}

void experimental::use_profile(const std::string& path) {
  ProfileEntries entries = path.empty() ? ProfileEntries{} : read_profile(path);
  const std::scoped_lock lock(switching);
  put_in_use(std::move(entries));
}

}  // namespace stoker
