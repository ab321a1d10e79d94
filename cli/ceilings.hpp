#pragma once

#include <map>

#include "stoker/experimental/operator.hpp"

namespace stoker::cli {

/// The rates that a device reaches on its easiest work. Each is measured when it is first asked
/// for.
class Ceilings {
 public:
  explicit Ceilings(const Device& device);

  /// Of a large copy, counting the bytes read and the bytes written.
  [[nodiscard]] double bytes_per_second() const { return bytes_per_second_; }

  /// Of a large matmul in the type that suits the narrowest of `dtypes`: f64, f32, for 16 bits the
  /// fastest of f32, f16 and bf16, and for bytes the fastest of those and i8.
  double flops_per_second(const experimental::Signature& dtypes);

  [[nodiscard]] const std::map<DType, double>& matmul_rates() const { return matmul_rates_; }

 private:
  double matmul_rate(DType dtype);

  Device device_;
  double bytes_per_second_;
  std::map<DType, double> matmul_rates_;
};

}  // namespace stoker::cli
