#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "stoker/expr.hpp"
#include "stoker/format.hpp"
#include "stoker/scalar.hpp"
#include "stoker/tensor.hpp"

namespace stoker::experimental {

using Integers = std::vector<std::int64_t>;

/// A parameter's value, as a binding passes it. Enumerators travel as text, as a formula may.
using Value =
    std::variant<std::monostate, bool, std::int64_t, double, std::string, Integers, Formula>;

/// An operator's option struct, with its type erased.
using AnyOptions = std::shared_ptr<void>;

/// A copy of the option struct at `original`, or the defaults if that is null.
template <class Options>
AnyOptions make_options(const void* original) {
  return std::make_shared<Options>(original ? *static_cast<const Options*>(original) : Options{});
}

/// Gives bindings a field of an option struct by name.
struct Parameter {
  std::string name;
  /// Throws if the value does not suit the field.
  std::function<void(void* options, const Value& value)> set;
  std::function<Value(const void* options)> get;
};

void assign(bool& field, const Value& value);
void assign(std::int64_t& field, const Value& value);
void assign(double& field, const Value& value);
void assign(Scalar& field, const Value& value);
void assign(std::string& field, const Value& value);
/// A lone integer is a list of one.
void assign(Integers& field, const Value& value);
void assign(Dims& field, const Value& value);
void assign(DType& field, const Value& value);
void assign(Format& field, const Value& value);
void assign(Formula& field, const Value& value);
template <class T>
void assign(std::optional<T>& field, const Value& value) {
  field.reset();
  if (!std::holds_alternative<std::monostate>(value)) assign(field.emplace(), value);
}
template <class T>
void assign(ScalarOrTensor<T>& field, const Value& value) {
  assign(field.scalar, value);
}

inline Value value_of(bool field) { return field; }
inline Value value_of(std::int64_t field) { return field; }
inline Value value_of(double field) { return field; }
Value value_of(const Scalar& field);
Value value_of(const Dims& field);
Value value_of(DType field);
Value value_of(Format field);
Value value_of(const Formula& field);
template <class T>
Value value_of(const std::optional<T>& field) {
  return field ? value_of(*field) : Value{};
}
template <class T>
Value value_of(const ScalarOrTensor<T>& field) {
  return value_of(field.scalar);
}

/// For a field of any other type, declare `assign` and `value_of` in that type's namespace.
template <class Options, class T>
Parameter parameter(std::string name, T Options::* field) {
  return {std::move(name),
          [field](void* options, const Value& value) {
            assign(static_cast<Options*>(options)->*field, value);
          },
          [field](const void* options) {
            return value_of(static_cast<const Options*>(options)->*field);
          }};
}

}  // namespace stoker::experimental
