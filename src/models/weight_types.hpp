#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "formats/stored_tensor.hpp"

namespace stoker::models {

/// The types that a model's matrices and activations have once it is loaded.
class WeightTypes {
 public:
  /// `requested` is `ModelOptions::dtype`.
  WeightTypes(const formats::StoredTensors& tensors, const std::optional<std::string>& requested);

  [[nodiscard]] bool is_quantised() const {
    return !target_ || std::holds_alternative<Format>(*target_);
  }
  /// f32 for a quantised model, else the dtype that all of its matrices get.
  [[nodiscard]] DType activations() const {
    return is_quantised() ? DType::f32 : std::get<DType>(*target_);
  }
  /// For a matrix that is stored as `stored`, and multiplies vectors of length `inputs`.
  [[nodiscard]] formats::Encoding of_matrix(formats::Encoding stored, std::int64_t inputs) const;
  /// The same for the matrix that gives the logits, whose errors no later layer evens out. It is
  /// not quantised to less than q6_k.
  [[nodiscard]] formats::Encoding of_output(formats::Encoding stored, std::int64_t inputs) const;

 private:
  std::optional<formats::Encoding> target_;  ///< Absent if a quantised file is kept as it is.
};

/// Whether a model can compute in `dtype`.
constexpr bool is_model_dtype(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

}  // namespace stoker::models
