#pragma once

#include <span>

namespace stoker::vulkan {

struct SourceFile {
  const char* path;  ///< As an #include names it.
  const char* text;
};

/// The shaders' sources, which the build embeds.
std::span<const SourceFile> source_files();

}  // namespace stoker::vulkan
