#pragma once

#include <string>

#include "binding.hpp"
#include "stoker/experimental/operator.hpp"

namespace stoker::python {

/// The signature and the docstring, as Python reads them from a built-in function.
std::string manual_of(const experimental::Operator& op);

}  // namespace stoker::python
