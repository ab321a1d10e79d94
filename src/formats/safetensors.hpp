#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/stored_tensor.hpp"

namespace stoker::formats {

/// A model's folder has one of these two.
inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

StoredTensors read_safetensors(const std::string& path);

/// The files that a shard index names, each once, relative to the index's folder.
std::vector<std::string> shard_names(const std::string& index_path);

/// Each tensor comes from the shard that the index gives for it, whatever other shards hold.
StoredTensors read_sharded_safetensors(const std::string& index_path);

}  // namespace stoker::formats
