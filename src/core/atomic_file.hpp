#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stoker {

/// Writes a file, which appears at its path whole or not at all.
class AtomicFile {
 public:
  /// Ends the name of a file that a killed process may leave behind.
  static constexpr std::string_view kPartial = ".partial";

  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::string_view bytes);
  /// Gives the file's size.
  std::int64_t publish();

 private:
  std::string path_;
  std::string partial_path_;
  int descriptor_ = -1;
  bool nameless_ = true;
  std::int64_t size_ = 0;
};

/// A name beside `path` that no other writer takes, in this process or any other.
std::string partial_path_for(const std::string& path);

void write_atomically(const std::string& path, std::string_view content);

}  // namespace stoker
