#pragma once

#include <span>

#include "models/checkpoint.hpp"
#include "models/sequence.hpp"
#include "stoker/model.hpp"

namespace stoker::models {

/// Starts `sequence` anew. Without a tokenizer, the result has tokens but no text.
Generation generate(Sequence& sequence, const Language& language, std::span<const Token> prompt,
                    const GenerateOptions& options);

}  // namespace stoker::models
