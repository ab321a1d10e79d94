#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace stoker::formats {

/// A file that is read piece by piece. It is never mapped, so it takes none of the process's
/// memory, and a file that shrinks gives an error rather than a signal.
class File {
 public:
  explicit File(std::string path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

  void read(std::int64_t offset, std::int64_t bytes, void* destination) const;
  [[nodiscard]] std::string read(std::int64_t offset, std::int64_t bytes) const;

  /// Refuses the file as not being of `format`, and says what it is if that can be told.
  [[noreturn]] void reject_as(std::string_view format) const;

 private:
  std::string path_;
  int descriptor_;
  std::int64_t size_ = 0;
};

/// The most that a JSON file, a template or a header may take. Real ones stay under 40 MB.
inline constexpr std::int64_t kMaxTextBytes = 100'000'000;

/// Of one file. The largest models have some thousands.
inline constexpr std::int64_t kMaxTensors = 1 << 16;

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string read_text(const std::string& path);
/// What follows a byte order mark and white space.
std::string_view first_content(std::string_view text);

bool is_file(const std::string& path);
bool is_folder(const std::string& path);

/// Whether `name`, taken as a path relative to some folder, stays inside it.
bool stays_inside(std::string_view name);

}  // namespace stoker::formats
