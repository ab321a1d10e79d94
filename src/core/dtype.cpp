#include "stoker/dtype.hpp"

#include <array>

#include "core/names.hpp"

namespace stoker {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"f64", "f32", "f16", "bf16", "u8", "i8", "i16", "i32", "u32", "i64", "f8e4m3", "bool"});

}  // namespace

std::string_view to_string(DType dtype) { return kNames.at(static_cast<std::size_t>(dtype)); }

DType parse_dtype(std::string_view name) { return parse_name<DType>("dtype", kNames, name); }

}  // namespace stoker
