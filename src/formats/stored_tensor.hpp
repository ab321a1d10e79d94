#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "formats/file.hpp"
#include "stoker/dims.hpp"
#include "stoker/dtype.hpp"
#include "stoker/format.hpp"

namespace stoker::formats {

/// How weights are held: one by one, or in quantised blocks.
using Encoding = std::variant<DType, Format>;

std::string_view name_of(Encoding encoding);
/// The dtype or format of that name, if Stoker has one.
std::optional<Encoding> find_encoding(std::string_view name);
/// A dtype's block is one element.
BlockSize block_size(Encoding encoding);

/// Where in a file a dense, row-major tensor lies.
struct StoredTensor {
  std::string name;
  std::shared_ptr<const File> file;
  Encoding encoding;
  Dims shape;
  std::int64_t offset = 0;

  [[nodiscard]] std::int64_t bytes() const;
};

/// Of two that have one shape.
bool have_same_content(const StoredTensor& a, const StoredTensor& b);

/// The tensors of a checkpoint, by name.
using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// Adds `tensor`, whose offset counts from `data_start`, once it is known to lie inside its file.
const StoredTensor& add_tensor(StoredTensors& tensors, StoredTensor tensor,
                               std::int64_t data_start);
/// Of the tensors of one file. Shared bytes would let a small file fill any memory.
void expect_apart(const StoredTensors& tensors);

}  // namespace stoker::formats
