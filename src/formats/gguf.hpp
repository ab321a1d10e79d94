#pragma once

#include <string>

#include "formats/setting.hpp"
#include "formats/stored_tensor.hpp"

namespace stoker::formats {

struct Gguf {
  Setting metadata;       ///< One flat map, with keys such as "llama.block_count".
  StoredTensors tensors;  ///< Shapes are row-major, the reverse of the file's order.
};

Gguf read_gguf(const std::string& path);

}  // namespace stoker::formats
