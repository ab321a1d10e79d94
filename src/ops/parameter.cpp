#include "stoker/experimental/parameter.hpp"

#include <array>

#include "core/fail.hpp"

namespace stoker::experimental {
namespace {

template <class T>
const T& expect(const Value& value, std::string_view wanted) {
  static constexpr auto kKinds =
      std::to_array<std::string_view>({"nothing", "a bool", "an integer", "a real number", "text",
                                       "a list of integers", "a formula"});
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

void assign(Scalar& field, const Value& value) {
  if (const auto* truth = std::get_if<bool>(&value)) {
    field = *truth;
  } else if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    field = *integer;
  } else {
    field = expect<double>(value, "a number");
  }
}

void assign(std::string& field, const Value& value) { field = expect<std::string>(value, "text"); }

void assign(Integers& field, const Value& value) {
  const auto* integer = std::get_if<std::int64_t>(&value);
  field = integer ? Integers{*integer} : expect<Integers>(value, "a list of integers");
}

void assign(Dims& field, const Value& value) {
  const auto* integer = std::get_if<std::int64_t>(&value);
  field = integer ? Dims{*integer} : Dims(expect<Integers>(value, "a list of integers"));
}

void assign(DType& field, const Value& value) {
  field = parse_dtype(expect<std::string>(value, "a dtype's name"));
}

void assign(Format& field, const Value& value) {
  field = parse_format(expect<std::string>(value, "a format's name"));
}

void assign(Formula& field, const Value& value) {
  const auto* source = std::get_if<std::string>(&value);
  field = source ? Formula::parse(*source) : expect<Formula>(value, "a formula, or its text");
}

Value value_of(const Scalar& field) {
  return field.is_integer() ? Value(field.integer()) : Value(field.real());
}

Value value_of(const Dims& field) { return Integers(field.begin(), field.end()); }

Value value_of(DType field) { return std::string(to_string(field)); }

Value value_of(Format field) { return std::string(to_string(field)); }

Value value_of(const Formula& field) { return field.defined() ? Value(field) : Value(); }

}  // namespace stoker::experimental
