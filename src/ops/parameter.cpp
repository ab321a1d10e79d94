#include "stoker/experimental/parameter.hpp"

#include <array>

#include "core/fail.hpp"
#include "expr/graph.hpp"

namespace stoker::experimental {
namespace {

template <class T>
const T& expect(const Value& value, std::string_view wanted) {
  static constexpr auto kKinds = std::to_array<std::string_view>(
      {"nothing", "a bool", "an integer", "a real number", "text", "a list of integers"});
  require(std::holds_alternative<T>(value), "expected {}, got {}", wanted,
          kKinds.at(value.index()));
  return std::get<T>(value);
}

}  // namespace

void assign(bool& field, const Value& value) { field = expect<bool>(value, "a bool"); }

void assign(std::int64_t& field, const Value& value) {
  field = expect<std::int64_t>(value, "an integer");
}

void assign(double& field, const Value& value) {
  const auto* integer = std::get_if<std::int64_t>(&value);
  field = integer ? static_cast<double>(*integer) : expect<double>(value, "a number");
}

void assign(Dims& field, const Value& value) { field = expect<Dims>(value, "a list of integers"); }

void assign(DType& field, const Value& value) {
  field = parse_dtype(expect<std::string>(value, "a dtype's name"));
}

void assign(Format& field, const Value& value) {
  field = parse_format(expect<std::string>(value, "a format's name"));
}

void assign(Formula& field, const Value& value) {
  field = Formula::parse(expect<std::string>(value, "a formula as text"));
}

Value value_of(DType field) { return std::string(to_string(field)); }

Value value_of(Format field) { return std::string(to_string(field)); }

Value value_of(const Formula& field) {
  return field.defined() ? Value(field.graph().source) : Value();
}

}  // namespace stoker::experimental
