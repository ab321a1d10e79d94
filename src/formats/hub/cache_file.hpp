// The writes to the download cache, which other processes may be using too.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stoker::formats {

/// A file that is open for appending. It is made, with its folders, if it is not there.
class CacheFile {
 public:
  explicit CacheFile(std::string path);
  CacheFile(const CacheFile&) = delete;
  CacheFile& operator=(const CacheFile&) = delete;
  ~CacheFile();

  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Waits until no other process holds the file, and holds it until it is closed.
  void lock() const;
  void append(std::string_view bytes);
  void clear();
  /// Moves the file, once all of it is on the disk.
  void publish_as(const std::string& path) const;

 private:
  std::string path_;
  int descriptor_;
  std::int64_t size_;
};

/// Makes `link` lead to `target` by a relative path, so that the cache can be moved.
void link_to(const std::string& target, const std::string& link);

}  // namespace stoker::formats
