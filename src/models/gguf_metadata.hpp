#pragma once

#include <string>
#include <vector>

#include "models/checkpoint.hpp"

namespace stoker::models {

/// What a GGUF file says of a model, beside its weights.
struct GgufMetadata {
  std::string architecture;
  formats::Value::Map entries = {};
  std::vector<float> rope_divisors = {};  ///< The tensor rope_freqs.weight, unless it is empty.
};

/// Throws unless llama.cpp runs weights of this type.
void expect_runnable_format(formats::Encoding format);

/// Throws if GGUF cannot express the model. `format` is what its matrices will mostly be.
GgufMetadata gguf_metadata(const Checkpoint& checkpoint, formats::Encoding format);

}  // namespace stoker::models
