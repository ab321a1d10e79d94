#pragma once

#include <span>
#include <vector>

#include "models/checkpoint.hpp"
#include "models/sequence.hpp"
#include "stoker/model.hpp"

namespace stoker::models {

/// Starts `sequence` anew. Without a tokenizer, the result has tokens but no text.
Generation generate(Sequence& sequence, const Language& language, std::span<const Token> prompt,
                    const GenerateOptions& options);

/// Continues the prompts together. Only where the network has no paged cache does it use
/// `sequence`, for one after the other.
std::vector<Generation> generate_all(Sequence& sequence, const Language& language,
                                     const ModelInfo& info,
                                     std::span<const std::vector<Token>> prompts,
                                     const GenerateOptions& options);

}  // namespace stoker::models
