#include <fmt/core.h>

#include <algorithm>

#include "ceilings.hpp"
#include "commands.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "resolve.hpp"
#include "stoker/error.hpp"
#include "stoker/experimental/verify.hpp"
#include "workload.hpp"

namespace stoker::cli {
namespace {

using experimental::Operator;

struct Case {
  Workload workload;
  std::string description;

  Timing timing = {};
  double memory_share = 0;
  double compute_share = 0;
  std::string why_skipped = {};
};

void time_case(Case& entry, const Device& device, Ceilings& ceilings) {
  try {
    entry.timing = measure(entry.workload, device);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_kernel) throw;
    entry.why_skipped = error.what();
    return;
  }
  const auto& [kernel, cost, seconds] = entry.timing;
  entry.memory_share = cost.bytes / seconds / ceilings.bytes_per_second();
  entry.compute_share = cost.flops / seconds / ceilings.flops_per_second(entry.workload.dtypes);
}

Json to_json(const Case& entry) {
  Json fields = {{"op", entry.workload.op->name}, {"case", entry.description}};
  if (!entry.why_skipped.empty()) {
    fields["skipped"] = entry.why_skipped;
    return fields;
  }
  fields["kernel"] = entry.timing.kernel;
  fields["seconds"] = entry.timing.seconds;
  fields["bytes"] = entry.timing.cost.bytes;
  fields["flops"] = entry.timing.cost.flops;
  fields["memory_share"] = entry.memory_share;
  fields["compute_share"] = entry.compute_share;
  return fields;
}

Json to_json(const std::vector<Case>& cases, const Device& device, const Ceilings& ceilings) {
  Json report = identify(device);
  report["ceilings"]["bytes_per_s"] = ceilings.bytes_per_second();
  for (const auto& [dtype, rate] : ceilings.matmul_rates()) {
    report["ceilings"]["flops_per_s"][std::string(to_string(dtype))] = rate;
  }
  for (const Case& entry : cases) report["cases"].push_back(to_json(entry));
  return report;
}

TableRow to_row(const Case& entry) {
  const std::string& op = entry.workload.op->name;
  if (!entry.why_skipped.empty()) return {op, "none fits", "", "", "", entry.description};
  const auto& [kernel, cost, seconds] = entry.timing;
  const auto rate = [](double per_second, double share) {
    return fmt::format("{:9.1f} {:4.0f}%", per_second / 1e9, share * 100);
  };
  return {op,
          kernel,
          fmt::format("{:10.2f}", seconds * 1e6),
          rate(cost.bytes / seconds, entry.memory_share),
          rate(cost.flops / seconds, entry.compute_share),
          entry.description};
}

void print_text(const std::vector<Case>& cases, const Device& device, const Ceilings& ceilings) {
  fmt::print("{}\nceilings: copy {:.1f} GB/s", describe(device), ceilings.bytes_per_second() / 1e9);
  for (const auto& [dtype, rate] : ceilings.matmul_rates()) {
    fmt::print(", {} matmul {:.0f} GFLOP/s", to_string(dtype), rate / 1e9);
  }
  fmt::print("\n\n");
  std::vector<TableRow> table = {
      {"OPERATOR", "KERNEL", "  TIME, us", "     GB/S SHARE", "  GFLOP/S SHARE", "CASE"}};
  for (const Case& entry : cases) table.push_back(to_row(entry));
  print_table(table);
}

void time_cases(std::vector<Case>& cases, const Device& device, Ceilings& ceilings) {
  ProgressBar bar;
  for (Case& entry : cases) {
    bar.update(&entry - cases.data(), std::ssize(cases),
               fmt::format("{}: {}", entry.workload.op->name, entry.description));
    time_case(entry, device, ceilings);
  }
}

}  // namespace

void bench_ops(const BenchOpsFlags& flags, Output output) {
  std::vector<Case> cases;
  for (const Operator* op : find_operators(flags.op)) {
    for (const Workload& workload : benchmarks_of(*op, flags.dtype, flags.contract)) {
      cases.push_back({workload, experimental::describe(*op, workload.sample) +
                                     (workload.packed ? "; packed" : "")});
    }
  }
  if (cases.empty()) throw UsageError("no benchmark has that operator and dtype");

  const Device device = open_device(flags.device);
  Ceilings ceilings(device);
  time_cases(cases, device, ceilings);

  if (output == Output::json) {
    print_json(to_json(cases, device, ceilings));
  } else {
    print_text(cases, device, ceilings);
  }
}

}  // namespace stoker::cli
