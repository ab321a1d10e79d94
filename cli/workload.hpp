#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stoker/experimental/kernel.hpp"

namespace stoker::cli {

/// One call to time.
struct Workload {
  const experimental::Operator* op = nullptr;
  experimental::Sample sample = {};
  bool packed = false;  ///< Its weights are packed first.
  Contract contract = {};
  experimental::Signature dtypes = {};
};

/// The record's benchmarks, with weights plain and packed. `dtype` is that of the first input.
std::vector<Workload> benchmarks_of(const experimental::Operator& op, std::optional<DType> dtype,
                                    const Contract& contract);

/// A workload on random data, with enough copies of its operands that no cache holds them.
class Rotation {
 public:
  /// `workload` must outlive it.
  Rotation(const Workload& workload, const Device& device);
  Rotation(const Rotation&) = delete;
  Rotation& operator=(const Rotation&) = delete;
  ~Rotation();

  /// Makes the call once on each copy.
  void run();

  [[nodiscard]] std::size_t copies() const;
  [[nodiscard]] const experimental::Kernel& kernel() const;
  [[nodiscard]] experimental::Cost cost() const;

 private:
  class Instance;

  std::vector<Instance> instances_;
};

struct Timing {
  std::string kernel;
  experimental::Cost cost;
  double seconds = 0;
};

/// Of one call of its rotation.
Timing measure(const Workload& workload, const Device& device);

}  // namespace stoker::cli
