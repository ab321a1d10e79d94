// Reads the command line. CLI11 is slow to compile, so no other file includes it.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <limits>
#include <new>

#include "commands.hpp"
#include "stoker/error.hpp"
#include "stoker/format.hpp"

namespace stoker::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

/// Adds a flag whose value is what `parse` makes of the text. If that throws, the usage is wrong.
template <class T, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, T& field, Parse parse,
                        const std::string& help) {
  const auto store = [name, &field, parse](const std::string& text) {
    try {
      field = parse(text);
    } catch (const std::exception& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return command.add_option_function<std::string>(name, store, help)->type_name("NAME");
}

/// Parses a number in a closed range. CLI11's own conversion lets overflow and NaN through.
template <class T>
auto number_in(T least, T most = std::numeric_limits<T>::max()) {
  return [least, most](const std::string& text) {
    T value{};
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error == std::errc{} && stop == end && least <= value && value <= most) return value;
    const bool open_ended = most == std::numeric_limits<T>::max();
    throw UsageError(fmt::format("expected a {}number from {} {}, got \"{}\"",
                                 std::is_integral_v<T> ? "whole " : "", least,
                                 open_ended ? "up" : fmt::format("to {}", most), text));
  };
}

template <class T, class Parse>
void add_number(CLI::App& command, const std::string& name, T& field, Parse parse,
                const std::string& help) {
  CLI::Option* option = add_parsed(command, name, field, parse, help)->type_name("N");
  if constexpr (std::is_arithmetic_v<T>) option->default_str(fmt::format("{}", field));
}

std::string parse_weight_dtype(const std::string& name) {
  if (name == "f32" || name == "f16" || name == "bf16") return name;
  try {
    return std::string(to_string(parse_format(name)));
  } catch (const Error& error) {
    throw UsageError(fmt::format("expected f32, f16, bf16 or a format; {}", error.what()));
  }
}

void add_threads_flag(CLI::App& command, int& threads) {
  add_number(command, "--threads", threads, number_in(0),
             "CPU threads; 0 takes all that this process may use");
}

void add_device_flags(CLI::App& command, DeviceFlags& flags) {
  command
      .add_option("--device", flags.name,
                  "cpu, cuda, cuda:1, vulkan, or auto for the best one present")
      ->type_name("NAME")
      ->capture_default_str();
  add_threads_flag(command, flags.threads);
}

void add_contract_flags(CLI::App& command, Contract& contract) {
  add_parsed(command, "--precision", contract.precision, parse_precision,
             "strict, standard or fast")
      ->default_str(std::string(to_string(contract.precision)));
  command.add_flag("--batch-invariant", contract.batch_invariant,
                   "Only kernels whose bits do not depend on the batch or the threads");
  command.add_flag_callback(
      "--no-repeatable", [&contract] { contract.repeatable = false; },
      "Also kernels whose bits may change from run to run");
}

void add_model_argument(CLI::App& command, std::string& source) {
  command.add_option("MODEL", source, "A Hugging Face hub name, a folder or a GGUF file")
      ->required();
}

void add_trace_flag(CLI::App& command, std::optional<std::string>& path) {
  command.add_option("--trace", path, "Write the time of each kernel, as JSON that Perfetto opens")
      ->type_name("FILE");
}

void add_model_flags(CLI::App& command, ModelFlags& flags) {
  add_model_argument(command, flags.source);
  add_device_flags(command, flags.device);
  add_parsed(command, "--dtype", flags.dtype, parse_weight_dtype,
             "Convert the weights while loading: f32, f16, bf16, or a format such as q4_0");
  add_number(command, "--context", flags.context, number_in<std::int64_t>(1),
             "The most tokens that the cache holds");
  add_parsed(command, "--kv-dtype", flags.kv_dtype, parse_dtype, "The cache's: f32, f16 or bf16");
  add_contract_flags(command, flags.contract);
}

void add_op_argument(CLI::App& command, std::optional<std::string>& op) {
  command.add_option("OP", op, "Only this operator");
}

void add_flags(CLI::App& command, RunFlags& flags) {
  add_model_flags(command, flags.model);
  command.add_option("PROMPT", flags.prompt, "The user's message, or the text to continue")
      ->required();
  command.add_flag("--raw", flags.raw, "Continue PROMPT as it is, without the chat format");
  GenerateOptions& options = flags.generate;
  add_number(command, "--max-tokens", options.max_tokens, number_in<std::int64_t>(1),
             "The most tokens to generate");
  add_number(command, "--temperature", options.temperature, number_in(0.0),
             "0 always takes the likeliest token");
  add_number(command, "--top-k", options.top_k, number_in<std::int64_t>(0),
             "Draw from the N likeliest tokens; 0 keeps all");
  add_number(command, "--top-p", options.top_p, number_in(0.0, 1.0),
             "Draw from the fewest tokens whose probability reaches this");
  add_number(command, "--seed", options.seed, number_in<std::uint64_t>(0), "Seeds the draws");
  add_trace_flag(command, flags.trace);
}

void add_flags(CLI::App& command, QuantizeFlags& flags) {
  add_model_argument(command, flags.source);
  command.add_option("OUT", flags.path, "The GGUF file to write")->required();
  add_parsed(command, "--format", flags.options.format, parse_weight_dtype,
             "What the matrices become: a format such as q4_k, or f32, f16 or bf16")
      ->required();
  add_threads_flag(command, flags.options.threads);
}

DType parse_training_dtype(const std::string& name) {
  if (name == "f32" || name == "bf16") return parse_dtype(name);
  throw UsageError(fmt::format("expected f32 or bf16, got \"{}\"", name));
}

void add_flags(CLI::App& command, FinetuneFlags& flags) {
  FinetuneOptions& options = flags.options;
  const auto count = number_in<std::int64_t>(1);
  const auto count_or_none = number_in<std::int64_t>(0);
  command.add_option("MODEL", flags.source, "A Hugging Face hub name or a folder")->required();
  command.add_option("--data", options.data, R"(Text, or JSON Lines with "text" or "messages")")
      ->type_name("FILE")
      ->required();
  command.add_option("--out", options.out, "The folder to write; a run that it holds is resumed")
      ->type_name("DIR")
      ->required();
  add_number(command, "--steps", options.steps, count, "Updates of the weights");
  add_number(command, "--batch", options.batch, count, "Sequences in one pass, on each rank");
  add_number(command, "--context", options.context, count,
             "Tokens in a sequence; by default the model's limit, up to 512");
  add_number(command, "--accumulate", options.accumulate, count, "Passes that make up a step");
  add_number(command, "--lr", options.lr, number_in(0.0), "AdamW's learning rate");
  add_number(command, "--warmup", options.warmup, count_or_none, "Steps over which that rises");
  add_number(command, "--weight-decay", options.weight_decay, number_in(0.0), "Of the matrices");
  add_number(command, "--clip", options.clip, number_in(0.0),
             "The largest norm of the gradient; 0 sets no limit");
  add_parsed(command, "--dtype", options.dtype, parse_training_dtype,
             "f32, or bf16 with f32 master weights")
      ->default_str(std::string(to_string(options.dtype)));
  add_number(command, "--seed", options.seed, number_in<std::uint64_t>(0), "Seeds the shuffling");
  command.add_flag_callback(
      "--no-shuffle", [&options] { options.shuffle = false; }, "Read the data in its order");
  add_number(command, "--save-every", options.save_every, count_or_none,
             "Steps between checkpoints; 0 writes none");
  add_number(command, "--timeout", options.timeout_seconds, count,
             "Under mpirun, the seconds to wait for the other ranks");
  add_device_flags(command, flags.device);
  add_contract_flags(command, options.contract);
}

void add_flags(CLI::App& command, OpsFlags& flags) {
  add_op_argument(command, flags.op);
  command.add_option("--device", flags.device, "Only this device's rows; it need not be present")
      ->type_name("NAME");
}

void add_flags(CLI::App& command, ExplainFlags& flags) {
  command.add_option("OP", flags.op, "The operator")->required();
  command
      .add_option("ARGUMENTS", flags.arguments,
                  "Inputs such as bf16:512x4096, q4_k:4096x4096:packed or f32:8x64:transposed, "
                  "then any others and the options as NAME=VALUE")
      ->required();
  add_device_flags(command, flags.device);
  add_contract_flags(command, flags.contract);
}

void add_flags(CLI::App& command, TuneFlags& flags) {
  add_model_flags(command, flags.model);
  CLI::Option* model = command.get_option("MODEL")->required(false);
  command.add_option("--op", flags.op, "Without a model: only this operator's benchmarks")
      ->type_name("NAME")
      ->excludes(model);
  const auto store_prompts = [&flags](const std::vector<std::string>& lengths) {
    flags.prompts.clear();
    for (const std::string& length : lengths) {
      flags.prompts.push_back(number_in<std::int64_t>(1)(length));
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--prompt", store_prompts, "The lengths of prompt to tune for, with commas between them")
      ->type_name("N")
      ->default_str("512")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->needs(model);
  add_number(command, "--seconds", flags.seconds, number_in(0.0), "The time to aim for");
  command.add_option("--out", flags.out, "The profile to add to, if not the one in use")
      ->type_name("FILE");
}

void add_flags(CLI::App& command, VerifyFlags& flags) {
  add_op_argument(command, flags.op);
  add_device_flags(command, flags.device);
}

void add_flags(CLI::App& command, BenchOpsFlags& flags) {
  add_op_argument(command, flags.op);
  add_device_flags(command, flags.device);
  add_parsed(command, "--dtype", flags.dtype, parse_dtype, "Only cases whose first input has it");
  add_contract_flags(command, flags.contract);
}

void add_flags(CLI::App& command, BenchModelFlags& flags) {
  add_model_flags(command, flags.model);
  add_number(command, "--prompt", flags.prompt, number_in<std::int64_t>(0),
             "Tokens in the prompt; 0 leaves prefill out");
  add_number(command, "--generate", flags.generate, number_in<std::int64_t>(0),
             "Tokens to decode, from an empty cache; 0 leaves decode out");
  add_number(command, "--sequences", flags.sequences, number_in<std::int64_t>(1, 64),
             "Decode this many together instead, each after a prompt of its own");
  add_number(command, "--repetitions", flags.repetitions, number_in(1),
             "Timings of each, of which the median is reported");
  add_trace_flag(command, flags.trace);
}

CLI::App& add_command(CLI::App& parent, const std::string& name, const std::string& help,
                      const std::function<void(Output)>& action) {
  CLI::App& command = *parent.add_subcommand(name, help);
  const CLI::Option* json = command.add_flag("--json")->description("Print the result as JSON");
  command.callback([action, json] { action(json->as<bool>() ? Output::json : Output::text); });
  return command;
}

template <class Flags>
void add_command(CLI::App& parent, const std::string& name, const std::string& help,
                 void (*action)(const Flags&, Output)) {
  const auto flags = std::make_shared<Flags>();
  add_flags(add_command(parent, name, help, [=](Output output) { action(*flags, output); }),
            *flags);
}

void add_commands(CLI::App& app) {
  add_command(app, "run", "Generate text with a model", run);
  add_command(app, "quantize", "Write a model as a GGUF file, in a quantised format", quantize);
  add_command(app, "finetune", "Train a model on a file; under mpirun, data-parallel", finetune);
  add_command(app, "devices", "List the devices, and say why a backend has none", list_devices);
  add_command(app, "ops", "List the kernel table, for absent devices too", list_ops);
  add_command(app, "explain", "Say which kernel a call gets, and why", explain);
  add_command(app, "tune", "Time the kernels on a model's shapes, and save the choices", tune);
  add_command(app, "verify", "Hold each kernel to the reference and to its guarantee", verify);

  CLI::App& bench = *app.add_subcommand("bench", "Time operators or a model");
  add_command(bench, "ops", "Time operators against this device's ceilings", bench_ops);
  add_command(bench, "model", "Time prefill and decode as llama-bench does", bench_model);

  // Checked after parsing, so that a misspelt subcommand is named and not just missed.
  for (CLI::App* group : {&app, &bench}) {
    group->require_subcommand(0, 1)->callback([group] {
      if (group->get_subcommands().empty()) throw CLI::RequiredError("A subcommand");
    });
  }
}

int execute(int argc, char** argv) {
  CLI::App app("Tensor kernels for CPUs and GPUs, and the models that prove them.", "stoker");
  app.set_version_flag("--version", "stoker " STOKER_VERSION);
  app.get_formatter()->column_width(32);
  add_commands(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (std::fflush(stdout) != 0) throw Error(ErrorCode::io, "cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace stoker::cli

int main(int argc, char** argv) {
  try {
    return stoker::cli::execute(argc, argv);
  } catch (const stoker::cli::UsageError& error) {
    std::fprintf(stderr, "stoker: %s\nRun with --help for the usage.\n", error.what());
    return stoker::cli::kWrongUsage;
  } catch (const std::bad_alloc&) {
    std::fputs("stoker: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stoker: %s\n", error.what());
  }
  return stoker::cli::kFailure;
}
