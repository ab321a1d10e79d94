#include "formats/hub/cache_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "core/fail.hpp"
#include "formats/file.hpp"

namespace stoker::formats {
namespace {

namespace fs = std::filesystem;

void make_folder_of(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(ErrorCode::io, "cannot make {}: {}", folder.native(), error.message());
}

int open_for_appending(const std::string& path) {
  make_folder_of(path);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_io("write", path);
  return descriptor;
}

}  // namespace

CacheFile::CacheFile(std::string path)
    : path_(std::move(path)),
      descriptor_(open_for_appending(path_)),
      size_(lseek(descriptor_, 0, SEEK_END)) {}

CacheFile::~CacheFile() { close(descriptor_); }

void CacheFile::lock() const {
  while (flock(descriptor_, LOCK_EX) != 0) {
    if (errno != EINTR) fail_io("lock", path_);
  }
}

void CacheFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_io("write", path_);
    bytes.remove_prefix(static_cast<std::size_t>(written));
    size_ += written;
  }
}

void CacheFile::clear() {
  if (ftruncate(descriptor_, 0) != 0) fail_io("write", path_);
  size_ = 0;
}

void CacheFile::publish_as(const std::string& path) const {
  if (fsync(descriptor_) != 0 || std::rename(path_.c_str(), path.c_str()) != 0) {
    fail_io("write", path);
  }
}

void link_to(const std::string& target, const std::string& link) {
  make_folder_of(link);
  if (is_file(link)) return;
  unlink(link.c_str());  // It may lead to a blob that was deleted.
  const fs::path relative = fs::path(target).lexically_relative(fs::path(link).parent_path());
  if (symlink(relative.c_str(), link.c_str()) != 0) fail_io("link", link);
}

}  // namespace stoker::formats
