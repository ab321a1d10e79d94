#include "dispatch/profile_file.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "core/atomic_file.hpp"
#include "core/fail.hpp"

namespace stoker {
namespace {

constexpr std::string_view kMagic = "stoker-profile ";
constexpr std::string_view kVersion = "1";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
// Tuning a model adds some dozens of lines.
constexpr std::uintmax_t kMostBytes = 32 << 20;
constexpr std::ptrdiff_t kMostLines = 1 << 18;

std::vector<std::string_view> split(std::string_view whole, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t begin = 0; begin <= whole.size();) {
    const std::size_t end = std::min(whole.find(separator, begin), whole.size());
    const std::string_view part = whole.substr(begin, end - begin);
    parts.push_back(part.substr(0, part.find_last_not_of(" \r") + 1));
    begin = end + 1;
  }
  return parts;
}

std::string read_whole(const std::string& path) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) fail(ErrorCode::io, "cannot read the profile {}: {}", path, error.message());
  if (bytes > kMostBytes) {
    fail(ErrorCode::bad_file, "{} is larger than a profile's limit of {} bytes", path, kMostBytes);
  }
  const std::ifstream file(path, std::ios::binary);
  if (!file) fail_io("read the profile", path);
  std::ostringstream content;
  content << file.rdbuf();
  return std::move(content).str();
}

void check_heading(std::string_view heading, const std::string& path) {
  if (heading.starts_with(kByteOrderMark)) heading.remove_prefix(kByteOrderMark.size());
  if (!heading.starts_with(kMagic)) {
    fail(ErrorCode::bad_file, "{} is not a profile: it does not begin with \"{}{}\"", path, kMagic,
         kVersion);
  }
  if (const std::string_view version = heading.substr(kMagic.size()); version != kVersion) {
    fail(ErrorCode::unsupported, "the profile {} has version {:.20}, and this Stoker reads {}",
         path, version, kVersion);
  }
}

}  // namespace

ProfileEntries read_profile(const std::string& path) {
  const std::string content = read_whole(path);
  if (std::ranges::count(content, '\n') > kMostLines) {
    fail(ErrorCode::bad_file, "{} is longer than a profile's limit of {} lines", path, kMostLines);
  }
  const std::vector<std::string_view> lines = split(content, '\n');
  check_heading(lines.front(), path);
  ProfileEntries entries;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    if (lines[i].empty() || lines[i].starts_with('#')) continue;
    if (const auto count = std::ranges::count(lines[i], '\t') + 1; count != 5) {
      fail(ErrorCode::bad_file, "{}, line {}: expected 5 fields with tabs between them, got {}",
           path, i + 1, count);
    }
    const std::vector<std::string_view> parts = split(lines[i], '\t');
    const std::vector<std::string> fields(parts.begin(), parts.end());
    entries[{fields[0], fields[1]}] = {fields[2], fields[3], fields[4]};
  }
  return entries;
}

void write_profile(const std::string& path, const ProfileEntries& entries) {
  std::string content = text("{}{}\n# device\tcall\trow\trevision\ttiling\n", kMagic, kVersion);
  for (const auto& [key, entry] : entries) {
    content +=
        text("{}\t{}\t{}\t{}\t{}\n", key.device, key.call, entry.row, entry.revision, entry.tiling);
  }
  write_atomically(path, content);
}

}  // namespace stoker
