#include "formats/stored_tensor.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace stoker::formats {
namespace {

template <class Parsed>
std::optional<Encoding> try_parse(Parsed (*parse)(std::string_view), std::string_view name) {
  try {
    return parse(name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

[[noreturn]] void reject(const StoredTensor& tensor, std::string_view problem) {
  fail(ErrorCode::bad_file, "{}: tensor '{}' {}", tensor.file->path(), tensor.name, problem);
}

}  // namespace

std::string_view name_of(Encoding encoding) {
  return std::visit([](auto kind) { return to_string(kind); }, encoding);
}

std::optional<Encoding> find_encoding(std::string_view name) {
  const std::optional<Encoding> dtype = try_parse(parse_dtype, name);
  return dtype ? dtype : try_parse(parse_format, name);
}

BlockSize block_size(Encoding encoding) {
  if (const auto* format = std::get_if<Format>(&encoding)) return stoker::block_size(*format);
  return {.weights = 1, .bytes = static_cast<std::int64_t>(size_of(std::get<DType>(encoding)))};
}

std::int64_t StoredTensor::bytes() const {
  const BlockSize block = block_size(encoding);
  if ((shape.empty() ? 1 : shape[-1]) % block.weights != 0) {
    reject(*this, text("of shape {} is not made of whole {} blocks", shape, name_of(encoding)));
  }
  std::int64_t size = block.bytes;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(size, extent, &size)) {
      reject(*this, text("has the impossible shape {}", shape));
    }
  }
  return size / block.weights;
}

bool have_same_content(const StoredTensor& a, const StoredTensor& b) {
  constexpr std::int64_t kPiece = 1 << 20;
  if (a.encoding != b.encoding) return false;
  for (std::int64_t at = 0; at < a.bytes(); at += kPiece) {
    const std::int64_t size = std::min(kPiece, a.bytes() - at);
    if (a.file->read(a.offset + at, size) != b.file->read(b.offset + at, size)) return false;
  }
  return true;
}

const StoredTensor& add_tensor(StoredTensors& tensors, StoredTensor tensor,
                               std::int64_t data_start) {
  const std::int64_t available = tensor.file->size() - data_start;
  if (tensor.offset < 0 || tensor.offset > available ||
      tensor.bytes() > available - tensor.offset) {
    reject(tensor, "reaches past the end of the file, which may be cut short");
  }
  tensor.offset += data_start;
  const auto [entry, added] = tensors.emplace(tensor.name, tensor);
  if (!added) reject(tensor, "appears twice");
  return entry->second;
}

void expect_apart(const StoredTensors& tensors) {
  std::multimap<std::int64_t, const StoredTensor*> by_offset;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.bytes() > 0) by_offset.emplace(tensor.offset, &tensor);
  }
  for (const StoredTensor* last = nullptr; const auto& [offset, tensor] : by_offset) {
    if (last != nullptr && offset < last->offset + last->bytes()) {
      reject(*tensor, text("overlaps '{}'", last->name));
    }
    last = tensor;
  }
}

}  // namespace stoker::formats
