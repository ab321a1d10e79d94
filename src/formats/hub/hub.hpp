#pragma once

#include <string>
#include <string_view>

#include "formats/hub/repository.hpp"

namespace stoker::formats {

/// The folder or GGUF file that `source` stands for. A path that exists is itself. A hub name,
/// "owner/model" or "owner/model/file.gguf", is downloaded unless the cache holds it.
std::string locate_model(std::string_view source, const DownloadCallback& on_progress);

}  // namespace stoker::formats
