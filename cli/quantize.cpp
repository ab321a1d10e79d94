#include <fmt/core.h>

#include "commands.hpp"
#include "report.hpp"
#include "resolve.hpp"

namespace stoker::cli {
namespace {

QuantizedModel write_with_progress(const QuantizeFlags& flags) {
  ProgressBar bar;
  QuantizeModelOptions options = flags.options;
  options.on_progress = [&](const Progress& progress) {
    if (progress.stage == Progress::Stage::download) {
      show(bar, progress);
    } else {
      bar.update(progress.done_bytes, progress.total_bytes, fmt::format("writing {}", flags.path));
    }
  };
  return quantize_model(flags.source, flags.path, options);
}

}  // namespace

void quantize(const QuantizeFlags& flags, Output output) {
  const QuantizedModel written = write_with_progress(flags);
  if (output == Output::json) {
    print_json({{"path", flags.path},
                {"bytes", written.file_bytes},
                {"weight_bytes", written.weight_bytes}});
    return;
  }
  std::vector<TableRow> table{{flags.path, format_bytes(static_cast<double>(written.file_bytes))}};
  for (const auto& [type, bytes] : written.weight_bytes) {
    table.push_back({"  " + type, format_bytes(static_cast<double>(bytes))});
  }
  print_table(table);
}

}  // namespace stoker::cli
