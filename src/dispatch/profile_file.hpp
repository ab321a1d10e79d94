// A profile as it is stored. docs/tuning.md gives the format.
#pragma once

#include <compare>
#include <map>
#include <string>

namespace stoker {

struct ProfileKey {
  std::string device;
  std::string call;

  auto operator<=>(const ProfileKey&) const = default;
};

struct ProfileEntry {
  std::string row;
  std::string revision;
  std::string tiling;
};

using ProfileEntries = std::map<ProfileKey, ProfileEntry>;

/// Fails with `io`, `bad_file`, or for a later version of the format, `unsupported`.
ProfileEntries read_profile(const std::string& path);
void write_profile(const std::string& path, const ProfileEntries& entries);

}  // namespace stoker
