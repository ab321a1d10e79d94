// Results that are slow to make and safe to lose, such as compiled kernels.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace stoker {

/// $STOKER_CACHE, else "stoker" under $XDG_CACHE_HOME or ~/.cache. Empty if none is set.
std::filesystem::path cache_folder();

/// A short name for `text`. Not cryptographic.
std::string fingerprint(std::string_view text);

/// What is stored for `key` in the folder `kind`, else what `make` gives, which is then stored.
/// A damaged entry is made again, and a folder that cannot be written only costs time.
std::string cached_on_disk(std::string_view kind, const std::string& key,
                           const std::function<std::string()>& make);

}  // namespace stoker
