#pragma once

#include <string>
#include <string_view>

#include "formats/setting.hpp"

namespace stoker::formats {

/// `file` names the source in messages.
Setting parse_json(std::string_view json, const std::string& file);

Setting read_json(const std::string& path);

/// Also takes the infinities and NaN that JSON lacks, as Python spells them (`Infinity`) and as
/// transformers 5 does (`{"__float__": "Infinity"}`).
Setting read_config_json(const std::string& path);

/// A setting that is not given if there is no such file.
Setting read_optional_json(const std::string& path);

}  // namespace stoker::formats
