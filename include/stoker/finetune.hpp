#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/model.hpp"

namespace stoker {

struct FinetuneStep {
  std::int64_t step = 0;  ///< Counts from 1.
  double loss = 0;        ///< Of the weights that the step began with.
  double tokens_per_second = 0;
};

struct FinetuneOptions {
  std::string data{};  ///< Required: a file of text or of JSON Lines.
  std::string out{};   ///< Required: the folder to write. A run that it holds is resumed.
  Device device = Device::open("cpu");
  DType dtype = DType::f32;  ///< Or bf16, with f32 master weights.
  Contract contract{};

  std::int64_t steps = 100;
  std::int64_t batch = 4;  ///< Sequences in one pass, on each rank.
  /// Tokens in a sequence. By default the model's own limit, up to 512.
  std::optional<std::int64_t> context{};
  std::int64_t accumulate = 1;  ///< Passes that make up a step.
  double lr = 2e-5;
  std::int64_t warmup = 0;  ///< Steps over which the learning rate rises to `lr`.
  double weight_decay = 0;  ///< Of the matrices.
  double clip = 1;          ///< The largest norm of the gradient. 0 sets no limit.
  bool shuffle = true;
  std::uint64_t seed = 0;
  std::int64_t save_every = 100;  ///< Steps between checkpoints. 0 writes none.

  /// Joins the other ranks, if mpirun started this process. That starts and ends MPI, which a
  /// process can do only once.
  bool data_parallel = false;
  std::int64_t timeout_seconds = 1800;  ///< How long to wait for the other ranks.

  // Only rank 0 calls these. They may throw to end the run.
  ProgressCallback on_progress{};
  std::function<void(const FinetuneStep&)> on_step{};
};

struct Finetuned {
  std::vector<float> losses;      ///< Of each step, those before a resume too.
  std::int64_t resumed_from = 0;  ///< The steps that the checkpoint held.
  double tokens_per_second = 0;   ///< Of all ranks, in the median step.
  std::int64_t device_bytes = 0;  ///< Weights, gradients, AdamW's state and activations.
  int rank = 0;
  int ranks = 1;
  std::string collectives;  ///< "none", "mpi" or "nccl".
};

/// Trains the model at `source`, a folder or a hub name, and writes it as transformers would.
Finetuned finetune(std::string_view source, const FinetuneOptions& options);

}  // namespace stoker
