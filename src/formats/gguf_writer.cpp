#include "formats/gguf_writer.hpp"

#include <algorithm>
#include <utility>

#include "formats/gguf_types.hpp"

namespace stoker::formats {
namespace {

constexpr std::int64_t kAlignment = 32;

std::int64_t padding_after(std::int64_t bytes) { return -bytes & (kAlignment - 1); }

class Header {
 public:
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

  template <class T>
  void number(auto value) {
    const auto typed = static_cast<T>(value);
    bytes_.append(reinterpret_cast<const char*>(&typed), sizeof(typed));
  }

  void string(std::string_view value) {
    number<std::uint64_t>(value.size());
    bytes_ += value;
  }

  void entry(std::string_view key, const Value& value) {
    const ValueType type = type_of({&value, 1}, ValueType::u32);
    string(key);
    number<std::uint32_t>(type);
    put(value, type);
  }

 private:
  /// The one type of `values`. Integers that fit take the type `narrow`.
  static ValueType type_of(std::span<const Value> values, ValueType narrow) {
    if (values.empty() || values[0].is<std::string>()) return ValueType::string;
    if (values[0].is<bool>()) return ValueType::boolean;
    if (values[0].is<double>()) return ValueType::f32;
    if (values[0].is<Value::List>()) return ValueType::array;
    const auto fits = [narrow](const Value& value) {
      const std::int64_t integer = *value.as<std::int64_t>();
      return narrow == ValueType::u32 ? std::in_range<std::uint32_t>(integer)
                                      : std::in_range<std::int32_t>(integer);
    };
    return std::ranges::all_of(values, fits) ? narrow : ValueType::i64;
  }

  void put(const Value& value, ValueType type) {
    switch (type) {
      case ValueType::string: string(*value.as<std::string>()); break;
      case ValueType::boolean: number<std::uint8_t>(*value.as<bool>()); break;
      case ValueType::f32: number<float>(*value.as<double>()); break;
      case ValueType::i64: number<std::int64_t>(*value.as<std::int64_t>()); break;
      case ValueType::array: put(*value.as<Value::List>()); break;
      default: number<std::uint32_t>(*value.as<std::int64_t>());
    }
  }

  void put(const Value::List& items) {
    const ValueType type = type_of(items, ValueType::i32);
    number<std::uint32_t>(type);
    number<std::uint64_t>(items.size());
    for (const Value& item : items) put(item, type);
  }

  std::string bytes_;
};

}  // namespace

void GgufWriter::write_header(const Value::Map& metadata, std::span<const StoredTensor> tensors) {
  Header header;
  for (const char letter : std::string_view("GGUF")) header.number<char>(letter);
  header.number<std::uint32_t>(3);
  header.number<std::uint64_t>(tensors.size());
  header.number<std::uint64_t>(metadata.size());
  for (const auto& [key, value] : metadata) header.entry(key, value);
  for (std::int64_t offset = 0; const StoredTensor& tensor : tensors) {
    header.string(tensor.name);
    header.number<std::uint32_t>(tensor.shape.size());
    for (int axis = tensor.shape.size() - 1; axis >= 0; --axis) {
      header.number<std::int64_t>(tensor.shape[axis]);
    }
    header.number<std::uint32_t>(std::ranges::find(kTensorTypes, name_of(tensor.encoding)) -
                                 kTensorTypes.begin());
    header.number<std::int64_t>(offset);
    offset += tensor.bytes() + padding_after(tensor.bytes());
  }
  append_padded(header.bytes());
}

void GgufWriter::append_padded(std::string_view bytes) {
  file_.append(bytes);
  file_.append(std::string(padding_after(std::ssize(bytes)), '\0'));
}

}  // namespace stoker::formats
