#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "commands.hpp"
#include "report.hpp"
#include "resolve.hpp"

namespace stoker::cli {
namespace {

/// Under mpirun, a machine's ranks take its GPUs in turn, unless the flag names one.
DeviceFlags for_this_rank(DeviceFlags flags) {
  const char* local_rank = std::getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  if (local_rank == nullptr || flags.name.find(':') != std::string::npos) return flags;
  const DeviceInfo first = open_device(flags).info();
  std::vector<DeviceInfo> alike = devices();
  std::erase_if(alike, [&](const DeviceInfo& other) {
    return other.backend != first.backend || other.software != first.software ||
           !other.why_absent.empty();
  });
  flags.name = alike[std::strtoul(local_rank, nullptr, 10) % alike.size()].name;
  return flags;
}

Finetuned train_with_progress(const FinetuneFlags& flags, const Device& device) {
  ProgressBar bar;
  FinetuneOptions options = flags.options;
  options.device = device;
  options.data_parallel = true;
  options.on_progress = [&](const Progress& progress) { show(bar, progress); };
  options.on_step = [&](const FinetuneStep& done) {
    const std::string caption = fmt::format("step {}/{}, loss {:.4f}, {:.0f} tokens/s", done.step,
                                            options.steps, done.loss, done.tokens_per_second);
    if (done.step == options.steps) {
      bar.finish(caption);
    } else {
      bar.update(done.step, options.steps, caption);
    }
  };
  return stoker::finetune(flags.source, options);
}

}  // namespace

void finetune(const FinetuneFlags& flags, Output output) {
  const Device device = open_device(for_this_rank(flags.device));
  const Finetuned run = train_with_progress(flags, device);
  if (run.rank != 0) return;
  if (output == Output::json) {
    Json report = identify(device);
    report.update({{"path", flags.options.out},
                   {"ranks", run.ranks},
                   {"collectives", run.collectives},
                   {"steps", run.losses.size()},
                   {"resumed_from", run.resumed_from},
                   {"tokens_per_s", run.tokens_per_second},
                   {"device_bytes", run.device_bytes},
                   {"losses", run.losses}});
    print_json(report);
    return;
  }
  const std::string resumed =
      run.resumed_from > 0 ? fmt::format(", resumed after {}", run.resumed_from) : "";
  std::vector<TableRow> table{
      {"model", flags.options.out},
      {"steps", fmt::format("{}{}", run.losses.size(), resumed)},
      {"loss", fmt::format("{:.4f} at first, {:.4f} at last", run.losses[0], run.losses.back())},
      {"tokens/s", fmt::format("{:.0f}", run.tokens_per_second)},
      {"device", describe(device)},
      {"memory", format_bytes(static_cast<double>(run.device_bytes))}};
  if (run.collectives != "none") {
    table.push_back({"ranks", fmt::format("{}, through {}", run.ranks, run.collectives)});
  }
  print_table(table);
}

}  // namespace stoker::cli
