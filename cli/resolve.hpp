// From the names on the command line to the things that they name.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands.hpp"
#include "progress.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/model.hpp"

namespace stoker::cli {

Device open_device(const DeviceFlags& flags);

void show(ProgressBar& bar, const Progress& progress);

/// Shows the progress of the download and of the loading.
Model load_model(const ModelFlags& flags);

std::vector<Token> random_tokens(const Model& model, std::int64_t count);

/// The operator called `name`, or all of them.
std::vector<const experimental::Operator*> find_operators(const std::optional<std::string>& name);

/// The rows of those operators, by operator and then by backend.
std::vector<const experimental::Kernel*> find_rows(const std::optional<std::string>& name);

}  // namespace stoker::cli
