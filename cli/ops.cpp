#include <fmt/format.h>

#include <set>

#include "commands.hpp"
#include "report.hpp"
#include "resolve.hpp"

namespace stoker::cli {
namespace {

using experimental::ErrorBound;
using experimental::Guarantee;
using experimental::Kernel;
using experimental::Layouts;
using Rows = std::vector<const Kernel*>;

Backend backend_of(const std::string& device) {
  // `devices` lists absent backends too, which opening would refuse.
  for (const DeviceInfo& info : devices()) {
    if (to_string(info.backend) == device.substr(0, device.find(':'))) return info.backend;
  }
  return open_device({.name = device}).info().backend;
}

std::string to_string(Layouts layouts) {
  switch (layouts) {
    case Layouts::dense: return "dense";
    case Layouts::rows: return "rows";
    case Layouts::strided: return "strided";
  }
  return {};
}

Json to_json(const Kernel& row) {
  const Guarantee& guarantee = *row.guarantee;
  Json entry = identify(row);
  entry["strided"] = row.layouts == Layouts::strided;
  entry["packed"] = row.packed;
  entry["guarantee"] = {{"precision", to_string(guarantee.precision)},
                        {"repeatable", guarantee.repeatable},
                        {"batch_invariant", guarantee.batch_invariant},
                        {"error",
                         {{"ulps", guarantee.error.ulps},
                          {"absolute", guarantee.error.absolute},
                          {"relative", guarantee.error.relative},
                          {"rounds_activations", guarantee.error.rounds_activations}}}};
  return entry;
}

std::string format_bound(const ErrorBound& bound) {
  std::vector<std::string> terms;
  if (bound.ulps > 0) terms.push_back(fmt::format("{:g} ULP", bound.ulps));
  if (bound.absolute > 0) terms.push_back(fmt::format("{:.2g} absolute", bound.absolute));
  if (bound.relative > 0) terms.push_back(fmt::format("{:.2g} relative", bound.relative));
  if (terms.empty()) terms.emplace_back("exact");
  return fmt::format("{}{}", fmt::join(terms, " or "),
                     bound.rounds_activations ? " + 8-bit activations" : "");
}

std::string format_promises(const Guarantee& guarantee) {
  return fmt::format("{}{}{}", to_string(guarantee.precision),
                     guarantee.repeatable ? ", repeatable" : "",
                     guarantee.batch_invariant ? ", batch-invariant" : "");
}

/// A line for each row.
void print_details(const Rows& rows) {
  std::vector<TableRow> table = {{"BACKEND", "KERNEL", "DTYPES", "LAYOUT", "GUARANTEE", "ERROR"}};
  for (const Kernel* row : rows) {
    table.push_back({std::string(to_string(row->backend)), row->name, describe(row->dtypes),
                     to_string(row->layouts) + (row->packed ? ", packed" : ""),
                     format_promises(*row->guarantee), format_bound(row->guarantee->error)});
  }
  print_table(table);
}

/// A line for each run of rows that differ only in their dtypes.
void print_overview(const Rows& rows) {
  std::vector<TableRow> table = {{"OPERATOR", "BACKEND", "KERNEL", "FIRST INPUT"}};
  std::set<DType> listed;
  for (const Kernel* row : rows) {
    TableRow line = {row->op, std::string(to_string(row->backend)), row->name};
    if (!std::equal(line.begin(), line.end(), table.back().begin())) {
      table.emplace_back(std::move(line)).emplace_back();
      listed.clear();
    }
    const DType dtype = row->dtypes.front();
    if (listed.insert(dtype).second) table.back().back() += fmt::format("{} ", to_string(dtype));
  }
  print_table(table);
}

}  // namespace

void list_ops(const OpsFlags& flags, Output output) {
  Rows rows = find_rows(flags.op);
  if (flags.device) {
    const Backend backend = backend_of(*flags.device);
    std::erase_if(rows, [backend](const Kernel* row) { return row->backend != backend; });
  }

  if (output == Output::json) {
    Json list = Json::array();
    for (const Kernel* row : rows) list.push_back(to_json(*row));
    print_json(list);
  } else if (flags.op) {
    fmt::print("{}: {}\n\n", *flags.op, experimental::table().find(*flags.op).summary);
    print_details(rows);
  } else {
    print_overview(rows);
  }
}

}  // namespace stoker::cli
