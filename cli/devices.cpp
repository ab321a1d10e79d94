#include "commands.hpp"
#include "report.hpp"

namespace stoker::cli {
namespace {

Json to_json(const DeviceInfo& info) {
  const bool present = info.why_absent.empty();
  return {{"name", info.name},
          {"backend", to_string(info.backend)},
          {"available", present},
          {"software", info.software},
          {"description", info.description},
          {"memory_bytes", info.memory_bytes},
          {"why_absent", present ? Json() : Json(info.why_absent)}};
}

TableRow to_row(const DeviceInfo& info) {
  if (!info.why_absent.empty()) return {info.name, "absent", info.why_absent};
  return {info.name, format_bytes(static_cast<double>(info.memory_bytes)), info.description};
}

}  // namespace

void list_devices(Output output) {
  if (output == Output::json) {
    Json list = Json::array();
    for (const DeviceInfo& info : devices()) list.push_back(to_json(info));
    print_json(list);
  } else {
    std::vector<TableRow> table = {{"DEVICE", "MEMORY", "DESCRIPTION"}};
    for (const DeviceInfo& info : devices()) table.push_back(to_row(info));
    print_table(table);
  }
}

}  // namespace stoker::cli
