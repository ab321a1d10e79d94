#pragma once

#include <span>

namespace stoker::cuda {

struct SourceFile {
  const char* path;  ///< As an #include names it.
  const char* text;
};

/// The kernels' sources, which the build embeds.
std::span<const SourceFile> source_files();

}  // namespace stoker::cuda
