#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/atomic_file.hpp"
#include "core/fail.hpp"
#include "formats/json.hpp"

namespace stoker::formats {
namespace {

constexpr std::int64_t kLengthBytes = 8;
constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
constexpr std::size_t kMaxShards = 4096;
constexpr const char* kMetadata = "__metadata__";

using NamedDType = std::pair<std::string_view, DType>;
constexpr auto kDTypes = std::to_array<NamedDType>({{"F64", DType::f64},
                                                    {"F32", DType::f32},
                                                    {"F16", DType::f16},
                                                    {"BF16", DType::bf16},
                                                    {"U8", DType::u8},
                                                    {"I8", DType::i8},
                                                    {"I16", DType::i16},
                                                    {"I32", DType::i32},
                                                    {"U32", DType::u32},
                                                    {"I64", DType::i64},
                                                    {"F8_E4M3", DType::f8e4m3},
                                                    {"BOOL", DType::boolean}});

DType read_dtype(const Setting& setting) {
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
  if (length <= 0 || (length > kMaxTextBytes && file.read(kLengthBytes, 1) != "{")) {
    file.reject_as("safetensors");
  }
  if (length > kMaxTextBytes) {
    fail(ErrorCode::bad_file, "{}: the header is larger than the limit of {} bytes", file.path(),
         kMaxTextBytes);
  }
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
    if (shards.size() > kMaxShards) {
      weight_map.reject_as_damaged(text("at most {} shards", kMaxShards));
    }
  }
  return shards;
}

}  // namespace

StoredTensors read_safetensors(const std::string& path) {
  const auto file = std::make_shared<const File>(path);
  const std::string json = read_header(*file);
  const Setting header = parse_json(json, path);
  if (std::ssize(header.map()) > kMaxTensors) {
    header.reject_as_damaged(text("at most {} tensors", kMaxTensors));
  }
  StoredTensors tensors;
  for (const auto& [name, value] : header.map()) {
    if (name == kMetadata) continue;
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
  expect_apart(tensors);
  return tensors;
}

Setting read_safetensors_metadata(const std::string& path) {
  return parse_json(read_header(File(path)), path)[kMetadata];
}

void write_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors,
                       const std::map<std::string, std::string>& metadata) {
  const auto bytes_of = [](const Tensor& x) { return x.numel() * size_of(x.dtype()); };
  nlohmann::json entries{{kMetadata, metadata}};
  for (std::size_t offset = 0; const auto& [name, tensor] : tensors) {
    entries[name] = {
        {"dtype", std::ranges::find(kDTypes, tensor.dtype(), &NamedDType::second)->first},
        {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
        {"data_offsets", {offset, offset + bytes_of(tensor)}}};
    offset += bytes_of(tensor);
  }
  std::string header = entries.dump();
  header.append(-header.size() % kLengthBytes, ' ');  // Aligns the data.
  const std::int64_t length = std::ssize(header);

  AtomicFile file(path);
  file.append({reinterpret_cast<const char*>(&length), kLengthBytes});
  file.append(header);
  for (std::string bytes; const auto& [name, tensor] : tensors) {
    bytes.resize(bytes_of(tensor));
    tensor.read(std::as_writable_bytes(std::span(bytes)));
    file.append(bytes);
  }
  file.publish();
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
