#pragma once

#include <string>

#include "stoker/experimental/operator.hpp"

namespace stoker::cli {

/// One call to time.
struct Workload {
  const experimental::Operator* op = nullptr;
  experimental::Sample sample = {};
  bool packed = false;  ///< Its weights are packed first.
  Contract contract = {};
};

struct Timing {
  std::string kernel;
  experimental::Cost cost;
  double seconds = 0;
};

/// Times the call on random data, going round enough copies of its operands that no cache holds
/// them.
Timing measure(const Workload& workload, const Device& device);

}  // namespace stoker::cli
