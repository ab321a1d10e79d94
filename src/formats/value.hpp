#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace stoker::formats {

/// An immutable tree of plain data: a JSON document, GGUF metadata, or a chat template's variable.
/// Copies share their lists and maps.
class Value {
 public:
  using List = std::vector<Value>;
  using Map = std::vector<std::pair<std::string, Value>>;

  /// The value of a key that is missing, which is not the same as null.
  Value();
  Value(std::nullptr_t);
  Value(bool flag);
  Value(std::int64_t integer);
  Value(double number);
  Value(std::string string);
  Value(const char* string);
  Value(List list);
  Value(Map map);

  // These are out of line because a variant's own are slow to compile.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  /// The content if it is a `T`, else null.
  template <class T>
  [[nodiscard]] const T* as() const {
    if constexpr (std::is_same_v<T, List> || std::is_same_v<T, Map>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&content_);
      return shared != nullptr ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&content_);
    }
  }

  template <class T>
  [[nodiscard]] bool is() const {
    return as<T>() != nullptr;
  }

  [[nodiscard]] bool missing() const { return is<std::monostate>(); }

  /// As Python tests a value: false if missing, null, false, zero or empty.
  [[nodiscard]] bool truthy() const;

  /// A map's entry, the last one if the key repeats. Missing if there is none or this is no map.
  [[nodiscard]] Value operator[](std::string_view key) const;

  /// Numbers are equal by value, whether they are integers or not.
  friend bool operator==(const Value& a, const Value& b);

 private:
  std::variant<std::monostate, std::nullptr_t, bool, std::int64_t, double, std::string,
               std::shared_ptr<const List>, std::shared_ptr<const Map>>
      content_;
};

/// A short description for messages.
std::string to_string(const Value& value);

}  // namespace stoker::formats
