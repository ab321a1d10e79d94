#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/value.hpp"

namespace stoker::formats {

/// A value together with its place in a file, so that each complaint names both. It remembers
/// which of its keys were asked for, so that the others cannot be ignored by mistake.
class Setting {
 public:
  Setting(Value value, std::string file, std::string path = {});

  [[nodiscard]] const Value& value() const { return value_; }
  [[nodiscard]] const std::string& file() const { return file_; }
  /// Neither missing nor null.
  [[nodiscard]] bool given() const;

  /// The entries of a setting that is not given are all missing.
  Setting operator[](std::string_view key) const;
  /// `index` must lie inside the list.
  [[nodiscard]] Setting item(std::int64_t index) const;
  /// A list's items; none if the setting is not given.
  [[nodiscard]] std::vector<Setting> items() const;

  // The fallback stands for a setting that is not given. Without one, that is an error.
  [[nodiscard]] bool flag(std::optional<bool> fallback = {}) const;
  [[nodiscard]] std::int64_t integer(std::int64_t least, std::int64_t most,
                                     std::optional<std::int64_t> fallback = {}) const;
  [[nodiscard]] double number() const;
  /// A finite number above zero.
  [[nodiscard]] double positive(std::optional<double> fallback = {}) const;
  [[nodiscard]] std::string string(std::optional<std::string_view> fallback = {}) const;

  // For long collections, where a Setting for each item would be slow.
  [[nodiscard]] const Value::List& list() const;
  [[nodiscard]] const Value::Map& map() const;

  /// Refuses a setting that is given as anything but `supported`.
  void allow_only(const Value& supported) const;
  /// Counts keys as understood although nothing depends on them.
  void ignore(std::initializer_list<std::string_view> keys) const;
  /// The keys that were neither asked for nor ignored.
  [[nodiscard]] std::vector<std::string> unread() const;
  void reject_unread() const;

  [[noreturn]] void reject_as_unsupported(std::string_view advice = {}) const;
  [[noreturn]] void reject_as_damaged(std::string_view expectation) const;

 private:
  template <class T>
  const T& expect(std::string_view expectation) const;

  Value value_;
  std::string file_;
  std::string path_;
  mutable std::vector<std::string> read_keys_;
};

}  // namespace stoker::formats
