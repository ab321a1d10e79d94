#include "models/weights.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "models/stager.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/movement.hpp"
#include "stoker/ops/quant.hpp"

namespace stoker::models {
namespace {

using formats::Encoding;
using formats::StoredTensor;

/// A quantised matrix is a table already. A float one is packed the other way round.
PackedWeight as_table(const PackedWeight& weight) {
  return weight.format() ? weight : weight.transposed();
}

class Loader {
 public:
  Loader(const Checkpoint& checkpoint, const WeightTypes& types, const Device& device,
         const LoadCallback& on_progress)
      : checkpoint_(checkpoint),
        config_(checkpoint.config),
        names_(checkpoint.names),
        types_(types),
        device_(device),
        on_progress_(on_progress),
        unused_(checkpoint.tensors),
        stager_(device, [this](std::int64_t bytes) { advance(bytes); }) {}

  Weights load() && {
    // A matrix is held twice while it is packed, so the largest go while memory is still empty.
    load_embeddings();
    stager_.shrink();
    if (!config_.rope && !config_.mamba) {
      const Dims shape{config_.trained_context, config_.width};
      weights_.positions = plain(take(names_.positions + ".weight", shape), types_.activations());
    }
    for (std::size_t index = 0; index < config_.layers.size(); ++index) {
      const std::string prefix = text("{}.{}.", names_.layers, index);
      if (config_.mamba) {
        weights_.mamba_layers.push_back(mamba_layer(prefix, *config_.mamba));
      } else {
        weights_.layers.push_back(layer(prefix));
      }
    }
    weights_.final_norm = norm(names_.final_norm, config_.width);
    expect_all_taken(checkpoint_, unused_);
    device_.synchronize();
    return std::move(weights_);
  }

 private:
  void advance(std::int64_t bytes) { on_progress_(done_bytes_ += bytes, total_bytes_); }

  StoredTensor take(const std::string& name, const Dims& shape) {
    return take_tensor(checkpoint_, unused_, name, shape);
  }

  Tensor plain(const StoredTensor& stored, DType dtype) {
    const Tensor staged = stager_.stage({&stored, 1}, dtype);
    weights_.bytes[dtype] += staged.numel() * static_cast<std::int64_t>(size_of(dtype));
    return copy(staged.to(device_)).reshape(stored.shape);
  }

  /// The parts are [outputs, inputs], or if `transposed` there is one and it is the reverse.
  PackedWeight packed(std::span<const StoredTensor> parts, Encoding encoding, bool transposed) {
    PackedWeight weight;
    if (const auto* format = std::get_if<Format>(&encoding)) {
      const Tensor blocks = transposed ? quantize(stager_.stage(parts, DType::f32).transpose(0, 1),
                                                  {.format = *format})
                                       : stager_.stage(parts, encoding);
      weight = pack(blocks.to(device_), *format);
    } else {
      const Tensor matrix = stager_.stage(parts, encoding).to(device_);
      weight = pack(transposed ? matrix : matrix.transpose(0, 1));
    }
    weights_.bytes[encoding] += static_cast<std::int64_t>(weight.bytes());
    return weight;
  }

  void load_embeddings() {
    const auto load = [&](const StoredTensor& matrix, bool gives_logits) {
      const Encoding encoding = gives_logits ? types_.of_output(matrix.encoding, config_.width)
                                             : types_.of_matrix(matrix.encoding, config_.width);
      return packed({&matrix, 1}, encoding, false);
    };
    const auto [input, output] = take_embeddings(checkpoint_, unused_);
    total_bytes_ = input.bytes() + (output ? output->bytes() : 0);
    for (const auto& [name, tensor] : unused_) total_bytes_ += tensor.bytes();
    PackedWeight weight = load(input, config_.tied_embeddings);
    weights_.embedding = as_table(weight);
    if (output) weight = load(*output, true);
    weights_.output.weights = {weight};
  }

  Norm norm(const std::string& module, std::int64_t size) {
    Norm norm{.weight = plain(take(module + ".weight", {size}), DType::f32), .bias = {}};
    if (config_.norm == NormKind::layer)
      norm.bias = plain(take(module + ".bias", {size}), DType::f32);
    return norm;
  }

  /// Neighbours that end up in the same encoding become one matrix, and so one launch.
  Linear linear(const std::vector<Projection>& projections, std::int64_t inputs, bool has_bias) {
    const bool transposed = names_.transposed_layers;
    const auto encoding_of = [&](const StoredTensor& matrix) {
      return types_.of_matrix(matrix.encoding, inputs);
    };
    std::vector<std::vector<StoredTensor>> runs;
    for (const auto& [module, outputs] : projections) {
      const StoredTensor matrix =
          take(module + ".weight", transposed ? Dims{inputs, outputs} : Dims{outputs, inputs});
      if (runs.empty() || encoding_of(runs.back().back()) != encoding_of(matrix))
        runs.emplace_back();
      runs.back().push_back(matrix);
    }
    Linear linear;
    for (const auto& run : runs) {
      linear.weights.push_back(packed(run, encoding_of(run.front()), transposed));
    }
    if (has_bias) linear.bias = joined_bias(projections, linear.outputs());
    return linear;
  }

  Linear linear(const JoinedProjections& joined) {
    return linear(joined.projections, joined.inputs, joined.has_bias);
  }

  Tensor joined_bias(const std::vector<Projection>& projections, std::int64_t size) {
    // A bias has the dtype of the product, which in Mamba is always f32.
    Tensor bias = Tensor::empty(device_, config_.mamba ? DType::f32 : types_.activations(), {size});
    for (std::int64_t begin = 0; const auto& [module, outputs] : projections) {
      copy_into(bias.slice(0, begin, begin + outputs),
                plain(take(module + ".bias", {outputs}), bias.dtype()));
      begin += outputs;
    }
    return bias;
  }

  Layer layer(const std::string& prefix) {
    const std::int64_t width = config_.width;
    const LayerProjections projections = projections_of_layer(checkpoint_, prefix);
    const auto head_norm = [&](const std::string& name) {
      return config_.normalizes_heads ? norm(prefix + name, config_.head_size) : Norm();
    };
    return {.attention_norm = norm(prefix + names_.attention_norm, width),
            .qkv = linear(projections.qkv),
            .query_norm = head_norm(names_.query_norm),
            .key_norm = head_norm(names_.key_norm),
            .attention_output = linear(projections.attention_output),
            .mlp_norm = norm(prefix + names_.mlp_norm, width),
            .mlp_input = linear(projections.mlp_input),
            .mlp_output = linear(projections.mlp_output)};
  }

  MambaLayer mamba_layer(const std::string& prefix, const MambaConfig& mamba) {
    const std::string mixer = prefix + "mixer.";
    const auto floats = [&](const char* name, const Dims& shape) {
      return plain(take(mixer + name, shape), DType::f32);
    };
    const std::int64_t channels = mamba.channels;
    const std::int64_t convolved = mamba.conv_channels();
    MambaLayer layer;
    layer.norm = norm(prefix + "norm", config_.width);
    layer.input = linear({{mixer + "in_proj", channels + convolved + mamba.heads}}, config_.width,
                         mamba.bias);
    layer.taps = floats("conv1d.weight", {convolved, 1, mamba.taps}).reshape({convolved, -1});
    if (mamba.conv_bias) layer.conv_bias = floats("conv1d.bias", {convolved});
    layer.a = neg(
        exp(floats("A_log", mamba.has_heads() ? Dims{mamba.heads} : Dims{channels, mamba.states})));
    layer.skip = floats("D", {layer.a.shape()[0]});
    layer.output = linear({{mixer + "out_proj", config_.width}}, channels, mamba.bias);
    if (mamba.has_heads()) {
      layer.step_bias = floats("dt_bias", {mamba.heads});
      layer.gated_norm = norm(mixer + "norm", channels);
    } else {
      layer.selection =
          linear({{mixer + "x_proj", mamba.step_rank + 2 * mamba.states}}, channels, false);
      layer.step = linear({{mixer + "dt_proj", channels}}, mamba.step_rank, true);
    }
    return layer;
  }

  const Checkpoint& checkpoint_;
  const Config& config_;
  const ModuleNames& names_;
  const WeightTypes& types_;
  const Device& device_;
  const LoadCallback& on_progress_;
  formats::StoredTensors unused_;
  Stager stager_;
  Weights weights_;
  std::int64_t done_bytes_ = 0;
  std::int64_t total_bytes_ = 0;
};

}  // namespace

Weights load_weights(const Checkpoint& checkpoint, const WeightTypes& types, const Device& device,
                     const LoadCallback& on_progress) {
  return Loader(checkpoint, types, device, on_progress).load();
}

}  // namespace stoker::models
