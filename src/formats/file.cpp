#include "formats/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/fail.hpp"

namespace stoker::formats {
namespace {

/// What a file that begins with `start` is, among those that get taken for a model's.
std::string_view recognise(std::string_view start) {
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    return "it is UTF-16 text; save it as UTF-8";
  }
  if (start.starts_with("PK\3\4")) return "it is a zip archive, as PyTorch's own checkpoints are";
  if (start.starts_with("GGUF")) return "it is a GGUF file";
  if (start.size() > 10 && start.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6)) {
    return "it is a safetensors file; give the folder that holds it and its config.json";
  }
  const std::string_view content = first_content(start);
  if (content.empty()) return "it is empty";
  if (content.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer; `git lfs pull` fetches the file";
  }
  return content.starts_with('<') ? "it is a web page" : "";
}

}  // namespace

File::File(std::string path)
    // O_NONBLOCK keeps a named pipe from hanging the call; regular files ignore it.
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_io("open", path_);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail(ErrorCode::io, "{} is not a regular file", path_);
  }
  size_ = status.st_size;
}

File::~File() { close(descriptor_); }

void File::read(std::int64_t offset, std::int64_t bytes, void* destination) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(destination) + done,
                              static_cast<std::size_t>(bytes - done), offset + done);
    if (got == 0) fail(ErrorCode::bad_file, "{}: the file is cut short", path_);
    if (got < 0 && errno != EINTR) fail_io("read", path_);
    if (got > 0) done += got;
  }
}

std::string File::read(std::int64_t offset, std::int64_t bytes) const {
  if (bytes > size_ - offset) fail(ErrorCode::bad_file, "{}: the file is cut short", path_);
  std::string content(static_cast<std::size_t>(bytes), '\0');
  read(offset, bytes, content.data());
  return content;
}

void File::reject_as(std::string_view format) const {
  const std::string_view hint = recognise(read(0, std::min<std::int64_t>(size_, 4096)));
  fail(ErrorCode::bad_file, "{} is not a {} file{}{}", path_, format, hint.empty() ? "" : ": ",
       hint);
}

std::string_view first_content(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

std::string read_text(const std::string& path) {
  const File file(path);
  if (file.size() > kMaxTextBytes) {
    fail(ErrorCode::bad_file, "{} is larger than the limit of {} bytes", path, kMaxTextBytes);
  }
  return file.read(0, file.size());
}

bool is_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && !S_ISDIR(status.st_mode);
}

bool is_folder(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

bool stays_inside(std::string_view name) {
  const std::string enclosed = text("/{}/", name);
  return enclosed.find("//") == std::string::npos && enclosed.find("/../") == std::string::npos &&
         enclosed.find('\0') == std::string::npos;
}

}  // namespace stoker::formats
