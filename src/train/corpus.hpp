#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "models/checkpoint.hpp"

namespace stoker::train {

using ByteProgress = std::function<void(std::int64_t done_bytes, std::int64_t total_bytes)>;

/// The tokens of a file of text or of JSON Lines, its documents end to end.
std::vector<formats::Token> read_corpus(const std::string& path, const models::Checkpoint& model,
                                        const ByteProgress& on_progress);

}  // namespace stoker::train
