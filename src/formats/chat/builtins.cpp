#include "formats/chat/builtins.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "formats/chat/syntax.hpp"
#include "formats/file.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats::jinja {
namespace {

using Integer = std::int64_t;
using List = Value::List;

/// Jinja's own limit in a sandbox.
constexpr Integer kMaxRange = 100'000;
/// An item takes 40 bytes, however short the text that it was cut from.
constexpr std::size_t kMaxPieces = 1 << 22;

void add_piece(List& pieces, std::string piece) {
  if (pieces.size() == kMaxPieces) reject_template("it cuts a text into too many pieces");
  pieces.emplace_back(std::move(piece));
}

/// A built-in's arguments. Those that were left out are missing values.
class Arguments {
 public:
  Arguments(std::string_view builtin, const List& values) : builtin_(builtin), values_(values) {}

  [[nodiscard]] const List& all() const { return values_; }

  const Value& operator[](std::size_t index) const {
    static const Value missing;
    return index < values_.size() ? values_[index] : missing;
  }

  template <class T>
  [[nodiscard]] const T& get(std::size_t index) const {
    if (!(*this)[index].is<T>()) reject(index);
    return *(*this)[index].as<T>();
  }

  [[nodiscard]] const std::string& string(std::size_t index) const {
    return get<std::string>(index);
  }

  /// Small enough that arithmetic on two cannot overflow.
  [[nodiscard]] Integer integer(std::size_t index) const {
    if (!std::in_range<std::int32_t>(get<Integer>(index))) reject(index);
    return get<Integer>(index);
  }

  [[noreturn]] void reject(std::size_t index) const {
    reject_template(text("it gives '{}' the value {}", builtin_, (*this)[index]));
  }

 private:
  std::string_view builtin_;
  const List& values_;
};

using In = const Arguments&;

std::string concatenate(std::string left, std::string_view right) {
  if (std::ssize(left) + std::ssize(right) > kMaxTextBytes) reject_template("its text is too long");
  left += right;
  return left;
}

std::string joined(const List& items, std::string_view separator) {
  std::string result;
  for (const Value& item : items) {
    if (&item != items.data()) result += separator;
    result = concatenate(std::move(result), printed(item));
  }
  return result;
}

Value add(In in) {
  if (in[0].is<std::string>()) return concatenate(in.string(0), in.string(1));
  if (!in[0].is<List>()) return in.integer(0) + in.integer(1);
  List both = in.get<List>(0);
  for (const Value& item : in.get<List>(1)) both.push_back(item);
  if (std::ssize(both) > kMaxRange) in.reject(1);
  return both;
}

/// Rounds down, as Python does.
Integer quotient(In in) {
  const Integer a = in.integer(0);
  const Integer b = in.integer(1);
  if (b == 0) in.reject(1);
  return a / b - static_cast<Integer>(a % b != 0 && (a < 0) != (b < 0));
}

Value contains(In in) {
  if (in[1].is<std::string>()) return in.string(1).find(in.string(0)) != std::string::npos;
  return std::ranges::count(items_of(in[1]), in[0]) > 0;
}

Value item_at(const List& items, Integer index) {
  if (index < 0) index += std::ssize(items);
  return index >= 0 && index < std::ssize(items) ? items[static_cast<std::size_t>(index)] : Value();
}

Value subscript(In in) {
  if (in[0].missing()) in.reject(0);
  if (in[1].is<std::string>()) return in[0][in.string(1)];
  return in[0].is<List>() ? item_at(in.get<List>(0), in.integer(1))
                          : item_at(items_of(in[0]), in.integer(1));
}

List count_from(Integer start, Integer stop, Integer step) {
  if (step == 0 || (stop - start) / step > kMaxRange) reject_template("it has an endless range");
  List numbers;
  for (Integer at = start; step > 0 ? at < stop : at > stop; at += step) numbers.emplace_back(at);
  return numbers;
}

Value range(In in) {
  if (in[1].missing()) return count_from(0, in.integer(0), 1);
  return count_from(in.integer(0), in.integer(1), in[2].missing() ? 1 : in.integer(2));
}

Value slice(In in) {
  const List items = items_of(in[0]);
  const Integer step = in[3].missing() ? 1 : in.integer(3);
  if (step == 0) in.reject(3);
  const Integer lowest = step > 0 ? 0 : -1;
  const Integer highest = std::ssize(items) + lowest;
  const auto bound = [&](std::size_t index, Integer fallback) {
    if (in[index].missing()) return fallback;
    const Integer at = in.integer(index);
    return std::clamp(at < 0 ? at + std::ssize(items) : at, lowest, highest);
  };
  const Integer stop = bound(2, step > 0 ? highest : lowest);
  List part;
  for (Integer at = bound(1, step > 0 ? lowest : highest); (stop - at) * step > 0; at += step) {
    part.push_back(item_at(items, at));
  }
  return in[0].is<std::string>() ? Value(joined(part, "")) : Value(std::move(part));
}

Value make_map(In in) {
  Value::Map map;
  for (std::size_t i = 0; i < in.all().size(); i += 2) map.emplace_back(in.string(i), in[i + 1]);
  return map;
}

Value make_namespace(In in) { return in[0].missing() ? Value::Map() : in.get<Value::Map>(0); }

Value lookup(In in) {
  Value found = subscript(in);
  if (!found.missing()) return found;
  return in[2].missing() ? nullptr : in[2];
}

Value or_default(In in) {
  const bool lacking = in[2].truthy() ? !in[0].truthy() : in[0].missing();
  if (!lacking) return in[0];
  return in[1].missing() ? "" : in[1];
}

Value map_items(In in) {
  List pairs;
  for (const auto& [key, value] : in.get<Value::Map>(0)) pairs.emplace_back(List{key, value});
  return pairs;
}

Value strip(In in, bool left, bool right) {
  const std::string whole = printed(in[0]);
  std::string_view rest = whole;
  const auto goes = [&](std::optional<Character> character) {
    if (!character) return false;
    if (in[1].missing()) return is_space(character->code);
    return in.string(1).find(to_utf8(character->code)) != std::string::npos;
  };
  while (left && goes(first_character(rest))) rest.remove_prefix(first_character(rest)->bytes);
  while (right && goes(last_character(rest))) rest.remove_suffix(last_character(rest)->bytes);
  return std::string(rest);
}

Value split(In in) {
  const std::string& separator = in.string(1);
  if (separator.empty()) in.reject(1);
  List parts;
  std::string_view rest = in.string(0);
  for (std::size_t at = 0; (at = rest.find(separator)) != std::string_view::npos;) {
    add_piece(parts, std::string(rest.substr(0, at)));
    rest.remove_prefix(at + separator.size());
  }
  parts.emplace_back(std::string(rest));
  return parts;
}

Value replace(In in) {
  if (in.string(1).empty()) in.reject(1);
  return joined(*split(in).as<List>(), in.string(2));
}

/// Templates change the case of role names only, so ASCII is enough.
Value recase(In in, bool upper_first, bool upper_rest) {
  std::string word = in.string(0);
  for (bool upper = upper_first; char& letter : word) {
    if (static_cast<unsigned char>(letter) > 127) in.reject(0);
    if (upper && letter >= 'a' && letter <= 'z') letter -= 'a' - 'A';
    if (!upper && letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    upper = upper_rest;
  }
  return word;
}

Value select_by_field(In in, bool wanted) {
  List chosen;
  for (const Value& item : items_of(in[0])) {
    Value verdict = item[in.string(1)];
    if (!in[2].missing()) {
      verdict = call_builtin("is " + in.string(2),
                             in[3].missing() ? List{verdict} : List{verdict, in[3]});
    }
    if (verdict.truthy() == wanted) chosen.push_back(item);
  }
  return chosen;
}

Value format_now(In in) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> buffer{};
  return std::string(buffer.data(),
                     std::strftime(buffer.data(), buffer.size(), in.string(0).c_str(), &local));
}

Value refuse(In in) {
  fail(ErrorCode::invalid_argument, "the model's chat template refuses the messages: {}",
       printed(in[0]));
}

Value length(In in) {
  if (in[0].is<List>()) return std::ssize(in.get<List>(0));
  if (in[0].is<Value::Map>()) return std::ssize(in.get<Value::Map>(0));
  if (in[0].missing()) return Integer{0};
  return std::ranges::count_if(in.string(0), [](char byte) { return (byte & 0xC0) != 0x80; });
}

Value is_iterable(In in) {
  return in[0].is<List>() || in[0].is<Value::Map>() || in[0].is<std::string>() || in[0].missing();
}

struct Builtin {
  std::string_view name;
  std::size_t most_arguments;
  Value (*run)(In);
};

constexpr std::size_t kAny = SIZE_MAX;

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"+", 2, add},
    {"-", 2, [](In in) -> Value { return in.integer(0) - in.integer(1); }},
    {"*", 2, [](In in) -> Value { return in.integer(0) * in.integer(1); }},
    {"//", 2, [](In in) -> Value { return quotient(in); }},
    {"%", 2, [](In in) -> Value { return in.integer(0) - quotient(in) * in.integer(1); }},
    {"~", 2, [](In in) -> Value { return joined(in.all(), ""); }},
    {"==", 2, [](In in) -> Value { return in[0] == in[1]; }},
    {"!=", 2, [](In in) -> Value { return in[0] != in[1]; }},
    {"<", 2, [](In in) -> Value { return in.integer(0) < in.integer(1); }},
    {"<=", 2, [](In in) -> Value { return in.integer(0) <= in.integer(1); }},
    {">", 2, [](In in) -> Value { return in.integer(0) > in.integer(1); }},
    {">=", 2, [](In in) -> Value { return in.integer(0) >= in.integer(1); }},
    {"not", 1, [](In in) -> Value { return !in[0].truthy(); }},
    {"in", 2, contains},
    {"[]", 2, subscript},
    {"[:]", 4, slice},
    {"[,]", kAny, [](In in) -> Value { return in.all(); }},
    {"{}", kAny, make_map},

    {"is defined", 1, [](In in) -> Value { return !in[0].missing(); }},
    {"is undefined", 1, [](In in) -> Value { return in[0].missing(); }},
    {"is none", 1, [](In in) -> Value { return in[0] == nullptr; }},
    {"is true", 1, [](In in) -> Value { return in[0] == true; }},
    {"is false", 1, [](In in) -> Value { return in[0] == false; }},
    {"is string", 1, [](In in) -> Value { return in[0].is<std::string>(); }},
    {"is mapping", 1, [](In in) -> Value { return in[0].is<Value::Map>(); }},
    {"is iterable", 1, is_iterable},
    {"is sequence", 1, is_iterable},
    {"is equalto", 2, [](In in) -> Value { return in[0] == in[1]; }},

    {"|default", 3, or_default},
    {"|length", 1, length},
    {"|list", 1, [](In in) -> Value { return items_of(in[0]); }},
    {"|first", 1, [](In in) { return item_at(items_of(in[0]), 0); }},
    {"|last", 1, [](In in) { return item_at(items_of(in[0]), -1); }},
    {"|join", 2, [](In in) -> Value { return joined(items_of(in[0]), printed(in[1])); }},
    {"|selectattr", 4, [](In in) { return select_by_field(in, true); }},
    {"|rejectattr", 4, [](In in) { return select_by_field(in, false); }},
    {"|items", 1, map_items},
    {"|string", 1, [](In in) -> Value { return printed(in[0]); }},
    {"|trim", 2, [](In in) { return strip(in, true, true); }},
    {"|replace", 3, replace},
    {"|upper", 1, [](In in) { return recase(in, true, true); }},
    {"|lower", 1, [](In in) { return recase(in, false, false); }},
    {"|capitalize", 1, [](In in) { return recase(in, true, false); }},

    {".get", 3, lookup},
    {".items", 1, map_items},
    {".strip", 2, [](In in) { return strip(in, true, true); }},
    {".lstrip", 2, [](In in) { return strip(in, true, false); }},
    {".rstrip", 2, [](In in) { return strip(in, false, true); }},
    {".split", 2, split},
    {".replace", 3, replace},
    {".startswith", 2, [](In in) -> Value { return in.string(0).starts_with(in.string(1)); }},
    {".endswith", 2, [](In in) -> Value { return in.string(0).ends_with(in.string(1)); }},

    {"namespace", 1, make_namespace},
    {"range", 3, range},
    {"strftime_now", 1, format_now},
    {"raise_exception", 1, refuse},
});

}  // namespace

Value call_builtin(std::string_view name, const List& arguments) {
  const auto* builtin = std::ranges::find(kBuiltins, name, &Builtin::name);
  if (builtin == kBuiltins.end()) reject_template(text("it uses '{}'", name));
  if (arguments.size() > builtin->most_arguments) {
    reject_template(text("it gives '{}' {} arguments", name, arguments.size()));
  }
  return builtin->run(Arguments(name, arguments));
}

std::string printed(const Value& value) {
  if (value.missing()) return "";
  if (value.is<std::nullptr_t>()) return "None";
  if (value.is<bool>()) return value.truthy() ? "True" : "False";
  if (value.is<Integer>()) return to_string(value);
  if (!value.is<std::string>()) reject_template(text("it prints {}", value));
  return *value.as<std::string>();
}

List items_of(const Value& value) {
  if (value.is<List>()) return *value.as<List>();
  List items;
  if (const auto* map = value.as<Value::Map>()) {
    for (const auto& entry : *map) items.emplace_back(entry.first);
  } else if (const auto* string = value.as<std::string>()) {
    for (std::string_view rest = *string; const auto next = first_character(rest);) {
      add_piece(items, to_utf8(next->code));
      rest.remove_prefix(next->bytes);
    }
  } else if (!value.missing()) {
    reject_template(text("it takes {} for a list", value));
  }
  return items;
}

}  // namespace stoker::formats::jinja
