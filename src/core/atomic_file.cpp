#include "core/atomic_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <utility>

#include "core/fail.hpp"

namespace stoker {
namespace {

std::string link_to(int descriptor) { return text("/proc/self/fd/{}", descriptor); }

}  // namespace

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)), partial_path_(partial_path_for(path_)) {
  std::error_code unknown;
  const std::filesystem::file_status existing = std::filesystem::status(path_, unknown);
  if (exists(existing) && !is_regular_file(existing)) {
    fail(ErrorCode::io, "cannot write {}: it is not a regular file", path_);
  }
  // A file without a name leaves nothing behind if the process is killed.
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  if (std::filesystem::is_directory("/proc/self/fd", unknown)) {
    descriptor_ =
        open(folder.empty() ? "." : folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  }
  nameless_ = descriptor_ >= 0;
  if (!nameless_) {
    descriptor_ = open(partial_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) fail_io("write", path_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!nameless_) unlink(partial_path_.c_str());
}

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_io("write", path_);
    bytes.remove_prefix(written);
    size_ += written;
  }
}

std::int64_t AtomicFile::publish() {
  if (fsync(descriptor_) != 0) fail_io("write", path_);
  // A link cannot replace a file, so the file takes another name first.
  if (nameless_ && linkat(AT_FDCWD, link_to(descriptor_).c_str(), AT_FDCWD, partial_path_.c_str(),
                          AT_SYMLINK_FOLLOW) != 0) {
    fail_io("write", path_);
  }
  nameless_ = false;
  if (std::rename(partial_path_.c_str(), path_.c_str()) != 0) fail_io("write", path_);
  return size_;
}

std::string partial_path_for(const std::string& path) {
  // Containers that share a folder reuse each other's process numbers.
  std::random_device bits;
  return text("{}.{}{}", path, std::uint64_t{bits()} << 32U | bits(), AtomicFile::kPartial);
}

void write_atomically(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.append(content);
  file.publish();
}

}  // namespace stoker
