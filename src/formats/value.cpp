#include "formats/value.hpp"

#include <optional>

#include "core/fail.hpp"

namespace stoker::formats {
namespace {

std::optional<double> number_in(const Value& value) {
  if (const auto* integer = value.as<std::int64_t>()) return static_cast<double>(*integer);
  if (const auto* number = value.as<double>()) return *number;
  return std::nullopt;
}

template <class T>
bool both_hold_same(const Value& a, const Value& b) {
  return a.is<T>() && b.is<T>() && *a.as<T>() == *b.as<T>();
}

}  // namespace

Value::Value() = default;
Value::Value(std::nullptr_t) : content_(nullptr) {}
Value::Value(bool flag) : content_(flag) {}
Value::Value(std::int64_t integer) : content_(integer) {}
Value::Value(double number) : content_(number) {}
Value::Value(std::string string) : content_(std::move(string)) {}
Value::Value(const char* string) : content_(std::string(string)) {}
Value::Value(List list) : content_(std::make_shared<const List>(std::move(list))) {}
Value::Value(Map map) : content_(std::make_shared<const Map>(std::move(map))) {}

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

bool Value::truthy() const {
  if (const auto* flag = as<bool>()) return *flag;
  if (const auto* string = as<std::string>()) return !string->empty();
  if (const auto* list = as<List>()) return !list->empty();
  if (const auto* map = as<Map>()) return !map->empty();
  return number_in(*this).value_or(0) != 0;
}

Value Value::operator[](std::string_view key) const {
  Value found;
  if (const auto* map = as<Map>()) {
    for (const auto& [name, value] : *map) {
      if (name == key) found = value;
    }
  }
  return found;
}

bool operator==(const Value& a, const Value& b) {
  if (number_in(a)) return number_in(a) == number_in(b);
  return both_hold_same<std::monostate>(a, b) || both_hold_same<std::nullptr_t>(a, b) ||
         both_hold_same<bool>(a, b) || both_hold_same<std::string>(a, b) ||
         both_hold_same<Value::List>(a, b) || both_hold_same<Value::Map>(a, b);
}

std::string to_string(const Value& value) {
  if (const auto* flag = value.as<bool>()) return text("{}", *flag);
  if (const auto* integer = value.as<std::int64_t>()) return text("{}", *integer);
  if (const auto* number = value.as<double>()) return text("{}", *number);
  if (const auto* string = value.as<std::string>()) return text("'{:.80}'", *string);
  if (value.is<Value::List>()) return "[...]";
  if (value.is<Value::Map>()) return "{...}";
  return value.missing() ? "missing" : "null";
}

}  // namespace stoker::formats
