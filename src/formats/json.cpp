#include "formats/json.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "formats/file.hpp"

namespace stoker::formats {
namespace {

constexpr std::size_t kMaxDepth = 64;
/// A tokenizer of 262,144 tokens has under two million.
constexpr std::int64_t kMaxValues = 1 << 22;

constexpr std::string_view kFloatTag = "__float__";
constexpr std::pair<std::string_view, double> kSpecialFloats[]{
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
    {"NaN", std::numeric_limits<double>::quiet_NaN()}};

/// What is learnt of a text before anything is allocated for its values.
struct Survey {
  explicit Survey(std::string_view json) {
    for (std::size_t at = 0; at < json.size(); ++at) {
      const char next = json[at];
      if (next == '"') {
        while (++at < json.size() && json[at] != '"') at += json[at] == '\\' ? 1 : 0;
      } else if (next == ',' || next == '[' || next == '{') {
        ++values;
      } else if (next == 'I' || next == 'N' || next == '-') {
        at += note_special_float(json.substr(at));
      }
    }
  }

  /// Gives how many of its letters follow the first.
  std::size_t note_special_float(std::string_view rest) {
    for (const auto& [name, number] : kSpecialFloats) {
      if (!rest.starts_with(name) || std::ssize(special_floats) > values) continue;
      if (values <= kMaxValues) special_floats.push_back(rest.substr(0, name.size()));
      return name.size() - 1;
    }
    return 0;
  }

  std::int64_t values = 0;
  std::vector<std::string_view> special_floats;  ///< Where they stand in the text.
};

/// The parser knows no bare `Infinity`, so each becomes the tagged form.
std::string with_tags(std::string_view json, std::span<const std::string_view> special_floats) {
  std::string tagged;
  const char* taken = json.begin();
  for (const std::string_view word : special_floats) {
    tagged.append(taken, word.begin()).append(text(R"({{"{}":"{}"}})", kFloatTag, word));
    taken = word.end();
  }
  return tagged.append(taken, json.end());
}

/// Builds a Value from the parser's events, with no second tree in between.
class Builder {
 public:
  Builder(std::string_view json, std::string_view file) : json_(json), file_(file) {}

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
    if (position > json_.size())
      fail(ErrorCode::bad_file, "{}: invalid JSON: it is cut short", file_);
    const std::string_view before = json_.substr(0, position - 1);
    const auto lines = std::ranges::count(before, '\n');
    fail(ErrorCode::bad_file, "{}: invalid JSON near {}column {}", file_,
         lines > 0 ? text("line {}, ", lines + 1) : "", before.size() - before.rfind('\n'));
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

  std::string_view json_;
  std::string_view file_;
  std::vector<Container> open_;
  Value root_;
};

}  // namespace

Setting parse_json(std::string_view json, const std::string& file) {
  const Survey survey(json);
  if (survey.values > kMaxValues) {
    fail(ErrorCode::bad_file, "{}: JSON holds more than {} values", file, kMaxValues);
  }
  std::string tagged;
  if (!survey.special_floats.empty()) json = tagged = with_tags(json, survey.special_floats);
  Builder builder(json, file);
  nlohmann::json::sax_parse(json, &builder);
  return {builder.take(), file};
}

Setting read_json(const std::string& path) {
  const std::string json = read_text(path);
  if (!first_content(json).starts_with('{')) File(path).reject_as("JSON");
  return parse_json(json, path);
}

Setting read_optional_json(const std::string& path) {
  return is_file(path) ? read_json(path) : Setting({}, path);
}

}  // namespace stoker::formats
