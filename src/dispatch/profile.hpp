#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <unordered_set>

#include "dispatch/profile_file.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker {

/// The rows and tilings that `tune` found fastest.
class Profile {
 public:
  explicit Profile(ProfileEntries entries);

  /// The process's. The first call reads it, unless `use_profile` came before.
  static const Profile& in_use();

  /// Among the rows of the call's key. An entry whose row has changed is ignored, with a warning.
  [[nodiscard]] std::optional<experimental::Choice> choice_for(
      std::span<const experimental::Kernel* const> rows, const experimental::Call& call) const;

 private:
  void warn_once(const ProfileEntries::value_type& stale) const;

  ProfileEntries entries_;
  /// Of the calls' first inputs. It spares most other calls the microseconds of their description.
  std::unordered_set<std::uint64_t> element_counts_;
  mutable std::mutex mutex_;
  mutable std::set<const ProfileEntry*> warned_of_;
};

}  // namespace stoker
