#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "stoker/model.hpp"

namespace stoker {

struct QuantizeModelOptions {
  /// Required. As `ModelOptions::dtype`: a format such as "q4_k", or "f32", "f16" or "bf16".
  std::string format{};
  int threads = 0;  ///< 0 takes all that the process may use.
  ProgressCallback on_progress{};
};

struct QuantizedModel {
  std::int64_t file_bytes = 0;
  std::map<std::string, std::int64_t> weight_bytes;  ///< By dtype or format.
};

/// Writes the model at `source`, which is as for `Model`, as a GGUF file with its tokenizer and
/// chat template. `path` changes only once the whole file is on the disk.
QuantizedModel quantize_model(std::string_view source, const std::string& path,
                              const QuantizeModelOptions& options);

}  // namespace stoker
