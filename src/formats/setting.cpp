#include "formats/setting.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.hpp"

namespace stoker::formats {
namespace {

// Each key is looked up by a search, and each item costs a Setting.
constexpr std::size_t kMaxKeys = 4096;
constexpr std::size_t kMaxItems = 1 << 18;

}  // namespace

Setting::Setting(Value value, std::string file, std::string path)
    : value_(std::move(value)), file_(std::move(file)), path_(std::move(path)) {}

template <class T>
const T& Setting::expect(std::string_view expectation) const {
  if (!value_.is<T>()) reject_as_damaged(expectation);
  return *value_.as<T>();
}

bool Setting::given() const { return !value_.missing() && !value_.is<std::nullptr_t>(); }

Setting Setting::operator[](std::string_view key) const {
  if (given()) expect<Value::Map>("an object");
  read_keys_.emplace_back(key);
  return {value_[key], file_, text("{}{}{}", path_, path_.empty() ? "" : ".", key.substr(0, 200))};
}

Setting Setting::item(std::int64_t index) const {
  return {list().at(static_cast<std::size_t>(index)), file_, text("{}[{}]", path_, index)};
}

std::vector<Setting> Setting::items() const {
  std::vector<Setting> items;
  if (!given()) return items;
  if (list().size() > kMaxItems) reject_as_damaged(text("at most {} items", kMaxItems));
  while (items.size() < list().size()) items.push_back(item(std::ssize(items)));
  return items;
}

bool Setting::flag(std::optional<bool> fallback) const {
  return fallback && !given() ? *fallback : expect<bool>("true or false");
}

std::int64_t Setting::integer(std::int64_t least, std::int64_t most,
                              std::optional<std::int64_t> fallback) const {
  std::optional<std::int64_t> integer = given() ? std::nullopt : fallback;
  if (const auto* exact = value_.as<std::int64_t>()) integer = *exact;
  // Python writes 8192.0 for a size that was multiplied by a float.
  if (const auto* real = value_.as<double>();
      real != nullptr && std::abs(*real) <= 0x1p53 && *real == std::trunc(*real)) {
    integer = static_cast<std::int64_t>(*real);
  }
  if (!integer || *integer < least || *integer > most) {
    reject_as_damaged(text("an integer from {} to {}", least, most));
  }
  return *integer;
}

double Setting::number() const {
  const auto* integer = value_.as<std::int64_t>();
  return integer != nullptr ? static_cast<double>(*integer) : expect<double>("a number");
}

double Setting::positive(std::optional<double> fallback) const {
  if (fallback && !given()) return *fallback;
  if (!std::isfinite(number()) || number() <= 0) reject_as_damaged("a positive number");
  return number();
}

std::string Setting::string(std::optional<std::string_view> fallback) const {
  return fallback && !given() ? std::string(*fallback) : expect<std::string>("a string");
}

const Value::List& Setting::list() const { return expect<Value::List>("a list"); }

const Value::Map& Setting::map() const { return expect<Value::Map>("an object"); }

void Setting::allow_only(const Value& supported) const {
  if (given() && value_ != supported) reject_as_unsupported(text("only {} is", supported));
}

void Setting::ignore(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) read_keys_.emplace_back(key);
}

std::vector<std::string> Setting::unread() const {
  std::vector<std::string> keys;
  if (!given()) return keys;
  if (map().size() > kMaxKeys) reject_as_damaged(text("at most {} settings", kMaxKeys));
  for (const auto& [key, value] : map()) {
    if (std::ranges::find(read_keys_, key) == read_keys_.end()) keys.push_back(key);
  }
  return keys;
}

void Setting::reject_unread() const {
  for (const std::string& key : unread()) (*this)[key].reject_as_unsupported();
}

void Setting::reject_as_unsupported(std::string_view advice) const {
  fail(ErrorCode::unsupported, "{}: {} = {} is not supported{}{}", file_, path_, value_,
       advice.empty() ? "" : "; ", advice);
}

void Setting::reject_as_damaged(std::string_view expectation) const {
  fail(ErrorCode::bad_file, "{}: {} should be {}, but is {}", file_,
       path_.empty() ? "the content" : path_, expectation, value_);
}

}  // namespace stoker::formats
