// How results are printed: as a table for people, or as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "stoker/device.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::cli {

using Json = nlohmann::ordered_json;
using TableRow = std::vector<std::string>;

void print_json(const Json& value);

/// Aligns the columns. A row may be shorter than the others.
void print_table(const std::vector<TableRow>& rows);

/// As in "cpu, AMD EPYC (AVX2), 2 threads".
std::string describe(const Device& device);
/// As in "f32 bf16 -> f32".
std::string describe(const experimental::Signature& dtypes);
/// As in "gemm", or with a tiling "gemm 128x64x0".
std::string describe(const experimental::Choice& choice);

/// The fields that name a device, or a row of the kernel table.
Json identify(const Device& device);
Json identify(const experimental::Kernel& kernel);

/// In decimal units, as in "269 MB" or "1.42 GB".
std::string format_bytes(double bytes);

}  // namespace stoker::cli
