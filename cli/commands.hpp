// The subcommands and their flags. Each reports a failure by throwing.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "stoker/contract.hpp"
#include "stoker/finetune.hpp"
#include "stoker/model.hpp"
#include "stoker/quantize_model.hpp"

namespace stoker::cli {

/// The command line is wrong, whatever the machine or the files.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Output : std::uint8_t { text, json };

struct DeviceFlags {
  std::string name = "auto";
  int threads = 0;
};

struct ModelFlags {
  std::string source;
  DeviceFlags device;
  Contract contract;
  std::optional<std::string> dtype;
  std::optional<std::int64_t> context;
  std::optional<DType> kv_dtype;
};

struct RunFlags {
  ModelFlags model;
  std::string prompt;
  bool raw = false;
  GenerateOptions generate = {.max_tokens = 256};
  std::optional<std::string> trace;
};

struct QuantizeFlags {
  std::string source;
  std::string path;
  QuantizeModelOptions options;
};

struct FinetuneFlags {
  std::string source;
  DeviceFlags device;
  FinetuneOptions options;
};

struct OpsFlags {
  std::optional<std::string> op;
  std::optional<std::string> device;
};

struct ExplainFlags {
  std::string op;
  std::vector<std::string> arguments;
  DeviceFlags device;
  Contract contract;
};

struct TuneFlags {
  ModelFlags model;  ///< Without a source, the operators' benchmarks are tuned.
  std::optional<std::string> op;
  std::optional<std::string> out;
  std::vector<std::int64_t> prompts = {512};
  double seconds = 90;
};

struct VerifyFlags {
  std::optional<std::string> op;
  DeviceFlags device;
};

struct BenchOpsFlags {
  std::optional<std::string> op;
  DeviceFlags device;
  Contract contract;
  std::optional<DType> dtype;
};

struct BenchModelFlags {
  ModelFlags model;
  std::int64_t prompt = 512;
  std::int64_t generate = 128;
  std::optional<std::int64_t> sequences;
  int repetitions = 5;
  std::optional<std::string> trace;
};

void run(const RunFlags& flags, Output output);
void quantize(const QuantizeFlags& flags, Output output);
void finetune(const FinetuneFlags& flags, Output output);
void list_devices(Output output);
void list_ops(const OpsFlags& flags, Output output);
void explain(const ExplainFlags& flags, Output output);
void tune(const TuneFlags& flags, Output output);
void verify(const VerifyFlags& flags, Output output);
void bench_ops(const BenchOpsFlags& flags, Output output);
void bench_model(const BenchModelFlags& flags, Output output);

}  // namespace stoker::cli
