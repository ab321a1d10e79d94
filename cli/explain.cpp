#include <fmt/core.h>

#include "call_text.hpp"
#include "commands.hpp"
#include "report.hpp"
#include "resolve.hpp"
#include "stoker/error.hpp"

namespace stoker::cli {
namespace {

using experimental::Bid;
using experimental::Explanation;

Explanation explanation_of(const ExplainFlags& flags, const Device& device) {
  const experimental::Operator& op = *find_operators(flags.op).front();
  const ParsedCall call = parse_call(op, flags.arguments);
  try {
    return experimental::explain(op, call.inputs, device, call.options.get(), flags.contract);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::invalid_argument) throw UsageError(error.what());
    throw;
  }
}

/// Under `batch_invariant` the cost model only ranks, since size must not choose.
std::optional<double> estimate(const Bid& bid, const Contract& contract) {
  return bid.declined || contract.batch_invariant ? std::nullopt : std::optional(bid.seconds);
}

Json to_json(const Explanation& found, const Device& device, const Contract& contract) {
  Json report = identify(device);
  report["call"] = found.call;
  report["flops"] = found.cost.flops;
  report["bytes"] = found.cost.bytes;
  for (const Bid& bid : found.bids) {
    const std::optional<double> seconds = estimate(bid, contract);
    report["rows"].push_back({{"kernel", bid.row->name},
                              {"estimated_seconds", seconds ? Json(*seconds) : Json()},
                              {"declined", bid.declined ? Json(bid.declined) : Json()}});
  }
  report["winner"] = nullptr;
  if (found.winner) {
    report["winner"] = {{"kernel", found.winner->row->name},
                        {"tiling", to_string(found.winner->tiling)},
                        {"from_profile", found.winner->from_profile}};
  }
  return report;
}

void print_text(const Explanation& found, const Device& device, const Contract& contract) {
  fmt::print("{}\n{}\n{:.3g} GFLOP, {}\n\n", describe(device), found.call, found.cost.flops / 1e9,
             format_bytes(found.cost.bytes));
  std::vector<TableRow> table = {{"KERNEL", "ESTIMATE, us", "VERDICT"}};
  for (const Bid& bid : found.bids) {
    const std::optional<double> seconds = estimate(bid, contract);
    const bool wins = found.winner && found.winner->row == bid.row;
    table.push_back({bid.row->name, seconds ? fmt::format("{:12.2f}", *seconds * 1e6) : "",
                     bid.declined ? fmt::format("declines: {}", bid.declined)
                     : wins       ? "wins"
                                  : "qualifies"});
  }
  print_table(table);
  if (!found.winner) return;
  fmt::print("\nThe {} chooses {}.\n", found.winner->from_profile ? "profile" : "cost model",
             describe(*found.winner));
}

}  // namespace

void explain(const ExplainFlags& flags, Output output) {
  const Device device = open_device(flags.device);
  const Explanation found = explanation_of(flags, device);
  if (output == Output::json) {
    print_json(to_json(found, device, flags.contract));
  } else {
    print_text(found, device, flags.contract);
  }
  if (!found.winner) throw Error(ErrorCode::no_kernel, "no kernel takes this call");
}

}  // namespace stoker::cli
