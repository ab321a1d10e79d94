#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "commands.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "resolve.hpp"
#include "stoker/experimental/tuning.hpp"
#include "stoker/experimental/verify.hpp"
#include "workload.hpp"

namespace stoker::cli {
namespace {

using experimental::Tuned;
using Results = std::vector<Tuned>;

Results tune_model(const TuneFlags& flags) {
  Model model = load_model(flags.model);
  // Each prompt is followed by a token, which gives the calls of decoding.
  const auto run = [&] {
    for (const std::int64_t prompt : flags.prompts) {
      model.reset();
      model.feed(
          random_tokens(model, std::clamp<std::int64_t>(model.info().context - 1, 1, prompt)));
      if (model.info().context > 1) model.feed(random_tokens(model, 1));
    }
  };
  ProgressBar bar;
  const auto show_call = [&bar](std::size_t done, std::size_t total, std::string_view call) {
    bar.update(static_cast<std::int64_t>(done), static_cast<std::int64_t>(total), call);
  };
  return experimental::tune(model.device(), run, {flags.seconds, show_call});
}

/// Asked before any operand is made, since most operators have one row.
bool leaves_a_choice(const Workload& workload, const Device& device) {
  std::vector<std::optional<experimental::Outline>> inputs;
  for (const experimental::SampleInput& input : workload.sample.inputs) {
    const bool packed = workload.packed && workload.op->input(inputs.size()).packable;
    std::optional<experimental::Outline>& outline = inputs.emplace_back();
    if (input.draw) outline = {input.dtype, input.shape};
    if (outline && packed) outline->packing = experimental::Packing{input.format};
  }
  std::size_t candidates = 0;
  for (const experimental::Bid& bid :
       explain(*workload.op, inputs, device, workload.sample.options.get(), workload.contract)
           .bids) {
    if (!bid.declined) candidates += 1 + bid.row->tilings.size();
  }
  return candidates > 1;
}

std::vector<Workload> sweep_of(const TuneFlags& flags, const Device& device) {
  std::vector<DType> dtypes = {DType::f32, DType::bf16};
  if (const std::optional<std::string>& name = flags.model.dtype) {
    if (*name != "f32" && *name != "f16" && *name != "bf16") {
      throw UsageError("without a model, --dtype takes f32, f16 or bf16");
    }
    dtypes = {parse_dtype(*name)};
  }
  std::vector<Workload> sweep;
  for (const experimental::Operator* op : find_operators(flags.op)) {
    for (const DType dtype : dtypes) {
      std::ranges::copy_if(benchmarks_of(*op, dtype, flags.model.contract),
                           std::back_inserter(sweep),
                           [&](const Workload& entry) { return leaves_a_choice(entry, device); });
    }
  }
  return sweep;
}

Results tune_sweep(const TuneFlags& flags, const Device& device) {
  const std::vector<Workload> sweep = sweep_of(flags, device);
  Results results;
  ProgressBar bar;
  for (const Workload& workload : sweep) {
    bar.update(&workload - sweep.data(), std::ssize(sweep),
               fmt::format("{}: {}", workload.op->name, describe(*workload.op, workload.sample)));
    Rotation rotation(workload, device);
    std::ranges::move(experimental::tune(device, [&rotation] { rotation.run(); },
                                         {flags.seconds / static_cast<double>(sweep.size())}),
                      std::back_inserter(results));
  }
  return results;
}

double gain(const Tuned& result) { return result.untuned.seconds / result.best.seconds; }

double mean_gain(const Results& results) {
  double logarithms = 0;
  for (const Tuned& result : results) logarithms += std::log(gain(result));
  return std::exp(logarithms / std::max(static_cast<double>(results.size()), 1.0));
}

Json to_json(const experimental::Timed& timed) {
  return {{"kernel", timed.choice.row->name},
          {"tiling", to_string(timed.choice.tiling)},
          {"seconds", timed.seconds}};
}

Json to_json(const Results& results, const Device& device, const std::string& path) {
  Json report = identify(device);
  report["profile"] = path;
  report["mean_gain"] = mean_gain(results);
  report["calls"] = Json::array();
  for (const Tuned& result : results) {
    report["calls"].push_back({{"call", result.call},
                               {"untuned", to_json(result.untuned)},
                               {"tuned", to_json(result.best)}});
  }
  return report;
}

void print_text(const Results& results, const Device& device, const std::string& path) {
  fmt::print("{}\n\n", describe(device));
  std::vector<TableRow> table = {{"KERNEL", "  TIME, us", "GAIN", "CALL"}};
  for (const Tuned& result : results) {
    table.push_back({describe(result.best.choice),
                     fmt::format("{:10.2f}", result.best.seconds * 1e6),
                     gain(result) > 1 ? fmt::format("{:.2f}x", gain(result)) : "", result.call});
  }
  print_table(table);
  fmt::print("\nSaved {} choices in {}. Their mean gain over the cost model's is {:.2f}x.\n",
             results.size(), path, mean_gain(results));
}

}  // namespace

void tune(const TuneFlags& flags, Output output) {
  if (flags.model.contract.batch_invariant) {
    throw UsageError("--batch-invariant calls take no profile, since size must not choose a row");
  }
  const std::string path = flags.out.value_or(experimental::default_profile_path());
  if (path.empty()) throw UsageError("no profile is in use; name one with --out");
  const Device device = open_device(flags.model.device);
  // A file that cannot be added to is refused before the timing, not after it.
  experimental::save_profile(path, device, {});
  experimental::use_profile("");

  const Results results =
      flags.model.source.empty() ? tune_sweep(flags, device) : tune_model(flags);
  experimental::save_profile(path, device, results);
  if (output == Output::json) {
    print_json(to_json(results, device, path));
  } else {
    print_text(results, device, path);
  }
}

}  // namespace stoker::cli
