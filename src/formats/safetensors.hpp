#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/setting.hpp"
#include "formats/stored_tensor.hpp"
#include "stoker/tensor.hpp"

namespace stoker::formats {

/// A model's folder has one of these two.
inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

StoredTensors read_safetensors(const std::string& path);
/// The header's strings by name. Not given if it has none.
Setting read_safetensors_metadata(const std::string& path);

/// The file appears whole or not at all. The tensors may be on any device.
void write_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors,
                       const std::map<std::string, std::string>& metadata);

/// The files that a shard index names, each once, relative to the index's folder.
std::vector<std::string> shard_names(const std::string& index_path);

/// Each tensor comes from the shard that the index gives for it, whatever other shards hold.
StoredTensors read_sharded_safetensors(const std::string& index_path);

}  // namespace stoker::formats
