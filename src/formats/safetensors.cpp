#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "formats/json.hpp"

namespace stoker::formats {
namespace {

constexpr std::int64_t kLengthBytes = 8;
constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();

DType read_dtype(const Setting& setting) {
  using enum DType;
  static constexpr auto kDTypes =
      std::to_array<std::pair<std::string_view, DType>>({{"F64", f64},
                                                         {"F32", f32},
                                                         {"F16", f16},
                                                         {"BF16", bf16},
                                                         {"U8", u8},
                                                         {"I8", i8},
                                                         {"I16", i16},
                                                         {"I32", i32},
                                                         {"U32", u32},
                                                         {"I64", i64},
                                                         {"F8_E4M3", f8e4m3},
                                                         {"BOOL", boolean}});
  for (const auto& [name, dtype] : kDTypes) {
    if (name == setting.string()) return dtype;
  }
  setting.reject_as_unsupported();
}

Dims read_dims(const Setting& setting) {
  if (setting.list().size() > kMaxRank) setting.reject_as_unsupported("it has too many axes");
  Dims dims;
  for (const Setting& item : setting.items()) dims.push_back(item.integer(0, kLargest));
  return dims;
}

std::string read_header(const File& file) {
  if (file.size() <= kLengthBytes) file.reject_as("safetensors");
  std::int64_t length = 0;
  file.read(0, kLengthBytes, &length);
  if (length <= 0 || length > kMaxTextBytes) file.reject_as("safetensors");
  return file.read(kLengthBytes, length);
}

/// The names of the tensors in each shard.
std::map<std::string, std::vector<std::string>> read_index(const std::string& path) {
  std::map<std::string, std::vector<std::string>> shards;
  const Setting weight_map = read_json(path)["weight_map"];
  for (const auto& [name, value] : weight_map.map()) {
    const Setting shard(value, path, "weight_map." + name);
    if (!stays_inside(shard.string())) shard.reject_as_damaged("a file in the model's folder");
    shards[shard.string()].push_back(name);
  }
  return shards;
}

}  // namespace

StoredTensors read_safetensors(const std::string& path) {
  const auto file = std::make_shared<const File>(path);
  const std::string json = read_header(*file);
  const Setting header = parse_json(json, path);
  StoredTensors tensors;
  for (const auto& [name, value] : header.map()) {
    if (name == "__metadata__") continue;
    const Setting entry(value, path, name);
    const Setting offsets = entry["data_offsets"];
    const Dims range = read_dims(offsets);
    if (range.size() != 2) offsets.reject_as_damaged("a pair");
    const StoredTensor& tensor = add_tensor(tensors,
                                            {.name = name,
                                             .file = file,
                                             .encoding = read_dtype(entry["dtype"]),
                                             .shape = read_dims(entry["shape"]),
                                             .offset = range[0]},
                                            kLengthBytes + std::ssize(json));
    if (range[1] - range[0] != tensor.bytes()) {
      fail(ErrorCode::bad_file, "{}: tensor '{}' of shape {} needs {} bytes, but has {}", path,
           name, tensor.shape, tensor.bytes(), range[1] - range[0]);
    }
  }
  return tensors;
}

std::vector<std::string> shard_names(const std::string& index_path) {
  std::vector<std::string> names;
  for (const auto& [shard, tensors] : read_index(index_path)) names.push_back(shard);
  return names;
}

StoredTensors read_sharded_safetensors(const std::string& index_path) {
  const std::string folder = index_path.substr(0, index_path.rfind('/') + 1);
  StoredTensors tensors;
  for (const auto& [shard, names] : read_index(index_path)) {
    StoredTensors held = read_safetensors(folder + shard);
    for (const std::string& name : names) {
      if (!held.contains(name)) {
        fail(ErrorCode::bad_file, "{}: tensor '{}' is not in {}", index_path, name, shard);
      }
      tensors.insert(held.extract(name));
    }
  }
  return tensors;
}

}  // namespace stoker::formats
