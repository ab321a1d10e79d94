#pragma once

#include <string>
#include <string_view>

#include "formats/value.hpp"

namespace stoker::formats::jinja {

/// Runs a template. One that needs more of Jinja than is here gives an error that names the part.
std::string render(std::string_view source, Value::Map variables);

}  // namespace stoker::formats::jinja
