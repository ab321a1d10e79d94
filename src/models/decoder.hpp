#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "models/network.hpp"

namespace stoker::models {

/// The memory that passes write to by name. All layers and all plans share the matrices, which
/// have a row for each token of the longest step.
struct Buffers {
  /// Each layer's keys and then its values, [1, 2 * kv heads, context, head size], or in pages
  /// [pages, page size, 2 * kv heads, head size].
  std::vector<Tensor> caches;
  Tensor qkv;
  Tensor attended;
  Tensor mlp_input;
  Tensor update;  ///< What attention or the MLP adds to the residual stream.
};

/// The MLP's nonlinearity, from the output `x` of its input projections to [tokens, mlp width].
void activate_into(const Tensor& out, const Tensor& x, const Config& config,
                   const Contract& contract);

/// The forward pass of every supported transformer.
class Decoder final : public Network {
 public:
  Decoder(Config config, Weights weights, DType activations, std::int64_t context,
          const Contract& contract);

  [[nodiscard]] Runner make_runner(DType kv_dtype, std::int64_t longest_step) const override;
  [[nodiscard]] std::optional<Runner> make_paged_runner(DType kv_dtype, std::int64_t longest_step,
                                                        std::int64_t pages) const override;

  /// Adds the step to the caches, and writes the logits [R, vocabulary] of its last R tokens.
  void forward(const Step& step, const Buffers& buffers, const Tensor& logits) const;

 private:
  /// Each is [1, heads, tokens, head size].
  struct Heads {
    Tensor queries;
    Tensor fresh;  ///< The step's keys, and then its values.
    Tensor out;
  };

  [[nodiscard]] Runner runner_over(const Dims& cache_shape, DType kv_dtype,
                                   std::int64_t longest_step) const;
  [[nodiscard]] Tensor embed(const Step& step) const;
  [[nodiscard]] Tensor normalize(const Tensor& x, const Norm& norm) const;
  [[nodiscard]] Tensor add_and_normalize(Tensor& residual, const Tensor& update,
                                         const Norm& norm) const;
  [[nodiscard]] Tensor attend(std::size_t index, const Tensor& x, const Step& step,
                              const Buffers& buffers, std::int64_t rows) const;
  void attend_in_place(const LayerConfig& layer, const Heads& heads, const Step& step,
                       const Tensor& cache) const;
  void attend_in_pages(const LayerConfig& layer, const Heads& heads, const Step& step,
                       const Tensor& cache) const;
  [[nodiscard]] Tensor as(DType dtype, const Tensor& x) const;

  Tensor cos_;
  Tensor sin_;
};

}  // namespace stoker::models
