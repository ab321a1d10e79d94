#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "models/checkpoint.hpp"
#include "train/corpus.hpp"
#include "train/parameters.hpp"

namespace stoker::train {

/// All that decides a run's course, by the names that a user knows it by.
using RunSettings = std::map<std::string, std::string>;

/// Reads the tensors of the same names and shapes from `stored` into f32 `targets`.
void load_tensors(const NamedTensors& targets, const formats::StoredTensors& stored,
                  const ByteProgress& on_progress);

/// The folder that a run writes to, which no other run can use meanwhile. Each of its files is
/// replaced whole or not at all.
class RunFolder {
 public:
  /// Refuses a folder that holds another run, or a model without its run.
  RunFolder(std::string path, RunSettings settings);

  [[nodiscard]] bool has_checkpoint() const;
  /// Gives the losses of the steps that the checkpoint has behind it.
  [[nodiscard]] std::vector<float> load_checkpoint(const Parameters& parameters,
                                                   const ByteProgress& on_progress) const;
  void save_checkpoint(const Parameters& parameters, const std::vector<float>& losses) const;
  void save_plot(std::span<const float> losses) const;
  /// With the settings and the tokenizer of the folder `origin`.
  void save_model(const Parameters& parameters, bool tied, const std::string& origin) const;

 private:
  /// The system drops it when the process ends, however it does.
  class Lock {
   public:
    explicit Lock(const std::string& folder);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    int descriptor_;
  };

  [[nodiscard]] std::string file(std::string_view name) const;
  void check_checkpoint() const;

  std::string path_;
  RunSettings settings_;
  Lock lock_;
};

}  // namespace stoker::train
