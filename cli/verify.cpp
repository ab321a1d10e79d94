#include "stoker/experimental/verify.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>

#include "commands.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "resolve.hpp"
#include "stoker/error.hpp"

namespace stoker::cli {
namespace {

using experimental::Kernel;
using experimental::Verdict;

struct Result {
  const Kernel* row = nullptr;
  Verdict verdict;

  [[nodiscard]] bool failed() const { return !verdict.failure.empty(); }
  [[nodiscard]] bool skipped() const { return !failed() && verdict.checked == 0; }
  [[nodiscard]] std::string status() const {
    return failed() ? "failed" : skipped() ? "skipped" : "passed";
  }
  [[nodiscard]] std::string reason() const {
    return skipped() ? verdict.why_declined : verdict.failure;
  }
};

struct Tally {
  int passed = 0;
  int failed = 0;
  int skipped = 0;
  int calls = 0;
  double worst_share = 0;

  void add(const Result& result) {
    ++(result.failed() ? failed : result.skipped() ? skipped : passed);
    calls += result.verdict.checked;
    worst_share = std::max(worst_share, result.verdict.worst_share);
  }
};

std::string name_of(const Kernel& row) {
  return fmt::format("{} {} ({})", row.op, row.name, describe(row.dtypes));
}

Verdict verify_row(const Kernel& row, const Device& device) {
  try {
    return experimental::verify(row, device);
  } catch (const std::exception& error) {
    return {.failure = error.what()};
  }
}

/// A GPU's rows spend their time being compiled, which all host threads can share. The CPU's go
/// one at a time, so that each has the thread team.
std::vector<Result> verify_rows(const std::vector<const Kernel*>& rows, const Device& device) {
  const int workers = device.info().backend == Backend::cpu ? 1 : Device::open("cpu").threads();
  std::vector<Result> results(rows.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&](ProgressBar* bar) {
    for (std::size_t i = next++; i < rows.size(); i = next++) {
      if (bar) bar->update(static_cast<std::int64_t>(i), std::ssize(rows), name_of(*rows[i]));
      results[i] = {rows[i], verify_row(*rows[i], device)};
    }
  };
  std::vector<std::jthread> others;
  for (int i = 1; i < workers; ++i) others.emplace_back(work, nullptr);
  ProgressBar bar;
  work(&bar);
  others.clear();
  return results;
}

Json to_json(const std::vector<Result>& results, const Tally& total, const Device& device) {
  Json report = identify(device);
  report["passed"] = total.passed;
  report["failed"] = total.failed;
  report["skipped"] = total.skipped;
  for (const Result& result : results) {
    Json entry = identify(*result.row);
    entry["status"] = result.status();
    entry["calls"] = result.verdict.checked;
    entry["share_of_bound"] = result.verdict.worst_share;
    entry["reason"] = result.reason().empty() ? Json() : Json(result.reason());
    report["rows"].push_back(entry);
  }
  return report;
}

void print_text(const std::vector<Result>& results, const Tally& total, const Device& device) {
  std::map<std::pair<std::string, std::string>, Tally> by_kernel;
  for (const Result& result : results) by_kernel[{result.row->op, result.row->name}].add(result);

  std::vector<TableRow> table = {{"OPERATOR", "KERNEL", "ROWS PASSED", "CALLS", "WORST ERROR"}};
  for (const auto& [key, tally] : by_kernel) {
    table.push_back(
        {key.first, key.second,
         fmt::format("{} of {}", tally.passed, tally.passed + tally.failed + tally.skipped),
         std::to_string(tally.calls), fmt::format("{:3.0f}% of bound", tally.worst_share * 100)});
  }
  fmt::print("{}\n\n", describe(device));
  print_table(table);
  fmt::print("\n");
  for (const Result& result : results) {
    if (result.failed() || result.skipped()) {
      fmt::print("{}: {}: {}\n", result.status(), name_of(*result.row), result.reason());
    }
  }
  fmt::print("{} passed, {} failed, {} skipped\n", total.passed, total.failed, total.skipped);
}

}  // namespace

void verify(const VerifyFlags& flags, Output output) {
  std::vector<const Kernel*> rows = find_rows(flags.op);
  const Device device = open_device(flags.device);
  std::erase_if(rows, [&](const Kernel* row) { return row->backend != device.info().backend; });

  const std::vector<Result> results = verify_rows(rows, device);
  Tally total;
  for (const Result& result : results) total.add(result);

  if (output == Output::json) {
    print_json(to_json(results, total, device));
  } else {
    print_text(results, total, device);
  }
  if (total.failed > 0) {
    throw std::runtime_error(fmt::format("{} of {} rows failed", total.failed, rows.size()));
  }
  if (total.passed == 0) {
    throw std::runtime_error(fmt::format("no row can run on {}", device.info().name));
  }
}

}  // namespace stoker::cli
