#include "formats/safetensors.hpp"

#include "harness.hpp"

namespace stoker::fuzz {
namespace {

std::string with_length(const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string header = R"({"__metadata__":{"format":"pt"},
      "a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},
      "b":{"dtype":"BF16","shape":[2,3],"data_offsets":[3,15]},
      "c":{"dtype":"F32","shape":[],"data_offsets":[15,19]},
      "d":{"dtype":"I64","shape":[0,9],"data_offsets":[19,19]}})";
  return {with_length(header) + std::string(19, 'x'), header,
          R"(  {"metadata":{"total_size":8},"weight_map":{"a":"1.safetensors","b":"x/2"}})"};
}

/// The input is a whole file, a header alone (whose length a mutation would spoil), or an index.
void parse(std::string_view input) {
  if (input.starts_with("  ")) {
    for (const std::string& name : formats::shard_names(as_file(input))) {
      expect(!name.starts_with('/') && !name.starts_with("../"), "a shard lies in the folder");
    }
    return;
  }
  const std::string path = input.starts_with("{\"")
                               ? as_file(with_length(std::string(input)) + std::string(64, 'x'))
                               : as_file(input);
  for (const auto& [name, tensor] : formats::read_safetensors(path)) {
    expect(tensor.offset >= 0 && tensor.offset + tensor.bytes() <= tensor.file->size(),
           "a tensor lies in its file");
  }
  formats::read_safetensors_metadata(path);
}

}  // namespace stoker::fuzz
