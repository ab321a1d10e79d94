#pragma once

#include <string>
#include <string_view>

#include "formats/setting.hpp"

namespace stoker::formats {

/// Also takes the infinities and NaN that JSON lacks, as Python spells them (`Infinity`) and as
/// transformers 5 does (`{"__float__": "Infinity"}`). `file` names the source in messages.
Setting parse_json(std::string_view json, const std::string& file);

/// Of a file that holds one object.
Setting read_json(const std::string& path);

/// A setting that is not given if there is no such file.
Setting read_optional_json(const std::string& path);

}  // namespace stoker::formats
