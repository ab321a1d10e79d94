#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace stoker::cli {

void print_json(const Json& value) {
  // A path need not be UTF-8.
  fmt::print("{}\n", value.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_table(const std::vector<TableRow>& rows) {
  std::vector<std::size_t> widths;
  for (const TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const TableRow& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

std::string describe(const Device& device) {
  const DeviceInfo& info = device.info();
  if (info.backend != Backend::cpu) return fmt::format("{}, {}", info.name, info.description);
  return fmt::format("{}, {}, {} thread{}", info.name, info.description, device.threads(),
                     device.threads() == 1 ? "" : "s");
}

std::string describe(const experimental::Signature& dtypes) {
  std::string inputs;
  for (const DType dtype : std::span(dtypes).first(dtypes.size() - 1)) {
    inputs += fmt::format("{} ", to_string(dtype));
  }
  return fmt::format("{}-> {}", inputs, to_string(dtypes.back()));
}

std::string describe(const experimental::Choice& choice) {
  if (choice.tiling == experimental::Tiling{}) return choice.row->name;
  return fmt::format("{} {}", choice.row->name, to_string(choice.tiling));
}

Json identify(const Device& device) {
  return {{"device", device.info().name},
          {"description", device.info().description},
          {"threads", device.threads()}};
}

Json identify(const experimental::Kernel& kernel) {
  Json dtypes = Json::array();
  for (const DType dtype : kernel.dtypes) dtypes.push_back(to_string(dtype));
  return {{"op", kernel.op},
          {"backend", to_string(kernel.backend)},
          {"kernel", kernel.name},
          {"dtypes", dtypes}};
}

std::string format_bytes(double bytes) {
  if (bytes >= 1e9) return fmt::format("{:.2f} GB", bytes / 1e9);
  if (bytes >= 1e7) return fmt::format("{:.0f} MB", bytes / 1e6);
  if (bytes >= 1e6) return fmt::format("{:.1f} MB", bytes / 1e6);
  return fmt::format("{:.1f} kB", bytes / 1e3);
}

}  // namespace stoker::cli
