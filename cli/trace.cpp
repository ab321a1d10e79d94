#include "trace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <system_error>

#include "ceilings.hpp"
#include "report.hpp"
#include "stoker/error.hpp"
#include "stoker/experimental/timeline.hpp"

namespace stoker::cli {
namespace {

double microseconds(double seconds) { return std::round(seconds * 1e9) / 1e3; }
double thousandths(double share) { return std::round(share * 1e3) / 1e3; }

Json event_of(const experimental::TimedLaunch& launch, Ceilings& ceilings) {
  const experimental::Kernel& row = *launch.row;
  const auto [flops, bytes] = launch.cost;
  const double memory_share = bytes / launch.seconds / ceilings.bytes_per_second();
  const double compute_share = flops / launch.seconds / ceilings.flops_per_second(row.dtypes);
  return {{"name", row.op},
          {"ph", "X"},
          {"pid", 1},
          {"tid", 1},
          {"ts", microseconds(launch.start)},
          {"dur", microseconds(launch.seconds)},
          {"args",
           {{"kernel", row.name},
            {"call", launch.call},
            {"flops", flops},
            {"bytes", bytes},
            {"memory_share", thousandths(memory_share)},
            {"compute_share", thousandths(compute_share)},
            {"ceiling_share", thousandths(std::max(memory_share, compute_share))}}}};
}

void check(const std::ofstream& file, const std::string& path) {
  if (file) return;
  throw Error(ErrorCode::io,
              fmt::format("cannot write {}: {}", path, std::generic_category().message(errno)));
}

}  // namespace

void write_trace(const std::string& path, const Device& device,
                 const std::function<void()>& calls) {
  // A wrong path is refused before the run, and a run that fails spoils no earlier trace.
  check(std::ofstream(path, std::ios::app), path);
  const std::vector<experimental::TimedLaunch> launches = experimental::timeline(calls);
  Ceilings ceilings(device);

  std::ofstream file(path);
  const Json process = {
      {"name", "process_name"}, {"ph", "M"}, {"pid", 1}, {"args", {{"name", describe(device)}}}};
  file << R"({"traceEvents": [)" << '\n' << process;
  for (const experimental::TimedLaunch& launch : launches) {
    file << ",\n" << event_of(launch, ceilings);
  }
  file << "\n]}\n";
  file.close();
  check(file, path);
}

}  // namespace stoker::cli
