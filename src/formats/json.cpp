#include "formats/json.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "formats/file.hpp"

namespace stoker::formats {
namespace {

constexpr std::size_t kMaxDepth = 64;

constexpr std::string_view kFloatTag = "__float__";
constexpr std::pair<std::string_view, double> kSpecialFloats[]{
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
    {"NaN", std::numeric_limits<double>::quiet_NaN()}};

/// The parser knows no bare `Infinity`, so each becomes the tagged form.
std::string tag_special_floats(std::string_view json) {
  std::string tagged;
  for (bool in_string = false; !json.empty();) {
    const auto* special = std::ranges::find_if(kSpecialFloats, [&](const auto& entry) {
      return !in_string && json.starts_with(entry.first);
    });
    if (special != std::end(kSpecialFloats)) {
      tagged += text(R"({{"{}":"{}"}})", kFloatTag, special->first);
      json.remove_prefix(special->first.size());
      continue;
    }
    const std::string_view next = json.substr(0, in_string && json.front() == '\\' ? 2 : 1);
    if (next == "\"") in_string = !in_string;
    tagged += next;
    json.remove_prefix(next.size());
  }
  return tagged;
}

/// Builds a Value from the parser's events, with no second tree in between.
class Builder {
 public:
  explicit Builder(std::string_view file) : file_(file) {}

  Value take() { return std::move(root_); }

  bool null() { return add(nullptr); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(std::int64_t integer) { return add(integer); }
  bool number_unsigned(std::uint64_t integer) {
    return std::in_range<std::int64_t>(integer) ? add(static_cast<std::int64_t>(integer))
                                                : add(static_cast<double>(integer));
  }
  bool number_float(double number, const std::string& /*spelling*/) { return add(number); }
  bool string(const std::string& string) { return add(string); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_array(std::size_t /*size*/) { return open(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool key(const std::string& key) {
    open_.back().map.emplace_back(key, Value());
    return true;
  }
  bool end_array() { return close(std::move(open_.back().list)); }
  bool end_object() {
    Value::Map& map = open_.back().map;
    if (map.size() == 1 && map.front().first == kFloatTag) {
      for (const auto& [name, number] : kSpecialFloats) {
        if (map.front().second == Value(std::string(name))) return close(number);
      }
    }
    return close(std::move(map));
  }

  [[noreturn]] bool parse_error(std::size_t position, const std::string& /*token*/,
                                const std::exception& /*error*/) {
    fail(ErrorCode::bad_file, "{}: invalid JSON near byte {}", file_, position);
  }

 private:
  /// An object has a key by the time that a value comes, so an empty `map` marks an array.
  struct Container {
    Value::List list;
    Value::Map map;
  };

  bool add(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().map.empty()) {
      open_.back().list.push_back(std::move(value));
    } else {
      open_.back().map.back().second = std::move(value);
    }
    return true;
  }

  bool open() {
    if (open_.size() == kMaxDepth) {
      fail(ErrorCode::bad_file, "{}: JSON is nested more than {} deep", file_, kMaxDepth);
    }
    open_.emplace_back();
    return true;
  }

  bool close(Value value) {
    open_.pop_back();
    return add(std::move(value));
  }

  std::string_view file_;
  std::vector<Container> open_;
  Value root_;
};

}  // namespace

Setting parse_json(std::string_view json, const std::string& file) {
  Builder builder(file);
  nlohmann::json::sax_parse(json, &builder);
  return {builder.take(), file};
}

Setting read_json(const std::string& path) { return parse_json(read_text(path), path); }

Setting read_config_json(const std::string& path) {
  return parse_json(tag_special_floats(read_text(path)), path);
}

Setting read_optional_json(const std::string& path) {
  return is_file(path) ? read_json(path) : Setting({}, path);
}

}  // namespace stoker::formats
