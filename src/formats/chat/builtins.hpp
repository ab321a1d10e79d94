#pragma once

#include <string>
#include <string_view>

#include "formats/value.hpp"

namespace stoker::formats::jinja {

/// Runs an operator ("+"), a filter ("|trim"), a test ("is defined"), a method (".strip") or a
/// function ("range"). They are looked up only when reached, so the parts of a template that
/// serve tool calls need none.
Value call_builtin(std::string_view name, const Value::List& arguments);

/// As `{{ value }}` prints it.
std::string printed(const Value& value);

/// What a loop over `value` visits.
Value::List items_of(const Value& value);

}  // namespace stoker::formats::jinja
