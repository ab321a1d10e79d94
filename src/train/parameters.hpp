#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "formats/stored_tensor.hpp"
#include "stoker/ops/optimizer.hpp"

namespace stoker::train {

using NamedTensors = std::map<std::string, Tensor>;

/// A tensor that is trained. Its `p`, `g`, `m` and `v` are f32.
struct Parameter : AdamWTensors {
  /// The tensors of the model's files that lie end to end along its first axis.
  std::vector<formats::StoredTensor> parts;
  std::size_t bucket = 0;

  /// What the forward pass reads.
  [[nodiscard]] const Tensor& value() const { return rounded.defined() ? rounded : p; }
};

/// Gradients that lie side by side, and so are summed over the ranks in one message.
struct Bucket {
  Tensor gradients;
  int parameters = 0;
};

class Parameters {
 public:
  explicit Parameters(const Device& device) : device_(device) {}

  /// Comes in the order in which the forward pass uses them. Its values are not set yet.
  const Parameter& add(std::vector<formats::StoredTensor> parts, DType dtype);
  /// Gives the gradients their memory, in the order in which the backward pass completes them.
  void make_buckets();

  [[nodiscard]] const std::deque<Parameter>& all() const { return all_; }
  [[nodiscard]] const std::vector<Bucket>& buckets() const { return buckets_; }
  [[nodiscard]] std::int64_t bytes() const;

  /// Views of `p`, `m` or `v` under the names of the model's files, each after `prefix`.
  [[nodiscard]] NamedTensors named(Tensor AdamWTensors::* field,
                                   const std::string& prefix = {}) const;

 private:
  Device device_;
  std::deque<Parameter> all_;
  std::vector<Bucket> buckets_;
};

}  // namespace stoker::train
