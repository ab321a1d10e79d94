#include "resolve.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <tuple>

#include "report.hpp"
#include "stoker/error.hpp"

namespace stoker::cli {
namespace {

using experimental::Kernel;
using experimental::Operator;
using experimental::table;

constexpr std::int64_t kSmallFileBytes = 100'000;

}  // namespace

void show(ProgressBar& bar, const Progress& progress) {
  // A model's small settings files come and go too quickly to watch.
  if (0 < progress.total_bytes && progress.total_bytes < kSmallFileBytes) return;
  const bool download = progress.stage == Progress::Stage::download;
  const std::string caption =
      fmt::format("{} {} ({})", download ? "downloading" : "loading", progress.name,
                  format_bytes(static_cast<double>(progress.total_bytes)));
  if (download && progress.done_bytes == progress.total_bytes) {
    bar.finish(caption);
  } else {
    bar.update(progress.done_bytes, progress.total_bytes, caption);
  }
}

Device open_device(const DeviceFlags& flags) {
  try {
    return Device::open(flags.name, {.threads = flags.threads});
  } catch (const Error& error) {
    if (error.code() == ErrorCode::invalid_argument) throw UsageError(error.what());
    throw;
  }
}

Model load_model(const ModelFlags& flags) {
  ProgressBar bar;
  return Model(flags.source,
               {.device = open_device(flags.device),
                .dtype = flags.dtype,
                .contract = flags.contract,
                .context = flags.context,
                .kv_dtype = flags.kv_dtype,
                .on_progress = [&bar](const Progress& progress) { show(bar, progress); }});
}

std::vector<Token> random_tokens(const Model& model, std::int64_t count) {
  std::minstd_rand random;
  std::uniform_int_distribution<Token> draw(0, static_cast<Token>(model.info().vocabulary - 1));
  std::vector<Token> tokens(static_cast<std::size_t>(count));
  for (Token& token : tokens) token = draw(random);
  return tokens;
}

std::vector<const Operator*> find_operators(const std::optional<std::string>& name) {
  if (!name) return table().operators();
  try {
    return {&table().find(*name)};
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

std::vector<const Kernel*> find_rows(const std::optional<std::string>& name) {
  std::vector<const Kernel*> rows = table().kernels();
  if (name) {
    const Operator& op = *find_operators(name).front();
    std::erase_if(rows, [&op](const Kernel* row) { return row->op != op.name; });
  }
  std::ranges::stable_sort(
      rows, {}, [](const Kernel* row) { return std::tie(row->op, row->backend, row->name); });
  return rows;
}

}  // namespace stoker::cli
