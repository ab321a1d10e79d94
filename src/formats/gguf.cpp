#include "formats/gguf.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "formats/gguf_types.hpp"

namespace stoker::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "model files are read as they lie");

// The largest vocabularies need about a million values.
constexpr std::int64_t kMaxValues = 1 << 22;
constexpr std::int64_t kMaxKeys = 4096;
constexpr std::int64_t kLongestName = 65535;
constexpr int kMaxNesting = 4;
constexpr std::int64_t kReadAhead = 1 << 16;

/// Reads the header's fields in order.
class HeaderReader {
 public:
  explicit HeaderReader(const File& file) : file_(file) {}

  [[nodiscard]] std::int64_t position() const { return position_; }

  template <class T>
  T number() {
    const std::string_view bytes = take(sizeof(T));
    T value{};
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::int64_t count(std::int64_t most, std::string_view what) {
    const auto count = number<std::uint64_t>();
    if (std::cmp_greater(count, most)) {
      reject(text("claims too many {} ({}, where the limit is {})", what, count, most));
    }
    // Whatever is counted takes a byte at least.
    if (std::cmp_greater(count, file_.size() - position_)) reject("is cut short");
    return static_cast<std::int64_t>(count);
  }

  std::string name() { return std::string(take(count(kLongestName, "bytes in a name"))); }

  Value value(ValueType type, int nesting = 0) {
    switch (type) {
      case ValueType::u8: return std::int64_t{number<std::uint8_t>()};
      case ValueType::i8: return std::int64_t{number<std::int8_t>()};
      case ValueType::u16: return std::int64_t{number<std::uint16_t>()};
      case ValueType::i16: return std::int64_t{number<std::int16_t>()};
      case ValueType::u32: return std::int64_t{number<std::uint32_t>()};
      case ValueType::i32: return std::int64_t{number<std::int32_t>()};
      case ValueType::u64:
      case ValueType::i64: return number<std::int64_t>();
      case ValueType::f32: return double{number<float>()};
      case ValueType::f64: return number<double>();
      case ValueType::boolean: return flag();
      case ValueType::string: return std::string(take(count(kMaxTextBytes, "bytes in a string")));
      case ValueType::array: break;
    }
    return array(nesting);
  }

  ValueType value_type() {
    const auto type = number<std::uint32_t>();
    if (type > static_cast<std::uint32_t>(ValueType::f64)) {
      reject(text("has a value of unknown type {}", type));
    }
    return static_cast<ValueType>(type);
  }

  [[noreturn]] void reject(std::string_view problem) const {
    fail(ErrorCode::bad_file, "{}: the header {} at byte {}", file_.path(), problem, position_);
  }

 private:
  bool flag() {
    const auto byte = number<std::uint8_t>();
    if (byte > 1) reject(text("has a flag of {}", byte));
    return byte == 1;
  }

  Value array(int nesting) {
    if (nesting == kMaxNesting) reject("nests arrays too deeply");
    const ValueType type = value_type();
    const std::int64_t size = count(values_left_, "items in an array");
    values_left_ -= size;
    Value::List items;
    items.reserve(static_cast<std::size_t>(size));
    while (std::ssize(items) < size) items.push_back(value(type, nesting + 1));
    return items;
  }

  std::string_view take(std::int64_t bytes) {
    const std::int64_t left = file_.size() - position_;
    if (bytes > left) reject("is cut short");
    if (bytes > kMaxTextBytes - position_)
      reject(text("passes the limit of {} bytes", kMaxTextBytes));
    if (bytes > std::ssize(unread_)) {
      buffer_ = file_.read(position_, std::min(left, std::max(bytes, kReadAhead)));
      unread_ = buffer_;
    }
    const std::string_view taken = unread_.substr(0, static_cast<std::size_t>(bytes));
    unread_.remove_prefix(taken.size());
    position_ += bytes;
    return taken;
  }

  const File& file_;
  std::string buffer_;
  std::string_view unread_;
  std::int64_t position_ = 0;
  std::int64_t values_left_ = kMaxValues;
};

Value read_metadata(HeaderReader& header, std::int64_t count) {
  Value::Map entries;
  for (std::set<std::string> keys; std::ssize(entries) < count;) {
    std::string key = header.name();
    if (!keys.insert(key).second) header.reject(text("repeats the key '{}'", key));
    entries.emplace_back(std::move(key), header.value(header.value_type()));
  }
  return entries;
}

StoredTensor read_tensor(HeaderReader& header, const std::shared_ptr<const File>& file) {
  std::string name = header.name();
  const auto rank = header.number<std::uint32_t>();
  if (rank > kMaxRank) header.reject(text("gives tensor '{}' {} axes", name, rank));
  std::vector<std::int64_t> extents(rank);
  for (std::uint32_t axis = rank; axis-- > 0;) extents[axis] = header.number<std::int64_t>();

  const auto type = header.number<std::uint32_t>();
  const std::string_view type_name = type < kTensorTypes.size() ? kTensorTypes.at(type) : "";
  const std::optional<Encoding> encoding = find_encoding(type_name);
  if (!encoding) {
    fail(ErrorCode::unsupported, "{}: tensor '{}' has type {}, which is not supported",
         file->path(), name, type_name.empty() ? text("{}", type) : type_name);
  }
  return {.name = std::move(name),
          .file = file,
          .encoding = *encoding,
          .shape = Dims(extents),
          .offset = header.number<std::int64_t>()};
}

void check_version(std::uint32_t version, const std::string& path) {
  if (version == 2 || version == 3) return;
  if (__builtin_bswap32(version) == 3) {
    fail(ErrorCode::unsupported, "{}: big-endian GGUF files are not supported", path);
  }
  fail(ErrorCode::unsupported, "{}: GGUF version {} is not supported; only 2 and 3 are", path,
       version);
}

std::int64_t read_alignment(const Setting& setting) {
  const std::int64_t alignment = setting.integer(8, 1 << 30, 32);
  if (alignment % 8 != 0) setting.reject_as_damaged("a multiple of 8");
  return alignment;
}

}  // namespace

Gguf read_gguf(const std::string& path) {
  const auto file = std::make_shared<const File>(path);
  if (file->size() < 4 || file->read(0, 4) != "GGUF") file->reject_as("GGUF");
  HeaderReader header(*file);
  header.number<std::uint32_t>();  // The magic.
  check_version(header.number<std::uint32_t>(), path);
  const std::int64_t tensor_count = header.count(kMaxTensors, "tensors");
  const std::int64_t key_count = header.count(kMaxKeys, "keys");
  Gguf gguf{.metadata = Setting(read_metadata(header, key_count), path), .tensors = {}};

  std::vector<StoredTensor> listed;
  while (std::ssize(listed) < tensor_count) listed.push_back(read_tensor(header, file));
  const std::int64_t alignment = read_alignment(gguf.metadata["general.alignment"]);
  const std::int64_t data_start = (header.position() + alignment - 1) / alignment * alignment;
  for (StoredTensor& tensor : listed) {
    if (tensor.offset % alignment != 0) {
      fail(ErrorCode::bad_file, "{}: tensor '{}' is not aligned to {} bytes", path, tensor.name,
           alignment);
    }
    add_tensor(gguf.tensors, std::move(tensor), data_start);
  }
  expect_apart(gguf.tensors);
  // Another version would give the same names to other layouts of blocks.
  if (std::ranges::any_of(gguf.tensors, [](const auto& entry) {
        return std::holds_alternative<Format>(entry.second.encoding);
      })) {
    gguf.metadata["general.quantization_version"].allow_only(std::int64_t{2});
  }
  return gguf;
}

}  // namespace stoker::formats
