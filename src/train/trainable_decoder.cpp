#include "train/trainable_decoder.hpp"

#include <utility>

#include "core/fail.hpp"
#include "models/decoder.hpp"
#include "stoker/ops/attention.hpp"
#include "stoker/ops/backward.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/loss.hpp"
#include "stoker/ops/matmul.hpp"

namespace stoker::train {

using formats::StoredTensor;
using models::NormKind;

/// Gives each tensor of the model's files its place among the parameters.
class TrainableDecoder::Builder {
 public:
  Builder(const models::Checkpoint& model, DType dtype, TrainableDecoder& decoder)
      : model_(model),
        config_(model.config),
        names_(model.names),
        dtype_(dtype),
        decoder_(decoder),
        unused_(model.tensors) {}

  void build() && {
    const auto [input, output] = models::take_embeddings(model_, unused_);
    decoder_.embedding_ = add({input}, dtype_);
    if (!config_.rope) {
      const Dims shape{config_.trained_context, config_.width};
      decoder_.positions_ = add({take(names_.positions + ".weight", shape)}, dtype_);
    }
    for (std::size_t index = 0; index < config_.layers.size(); ++index) {
      decoder_.layers_.push_back(layer(text("{}.{}.", names_.layers, index)));
    }
    decoder_.final_norm_ = norm(names_.final_norm, config_.width);
    decoder_.head_ = output ? add({*output}, dtype_) : decoder_.embedding_;
    expect_all_taken(model_, unused_);
    decoder_.parameters_.make_buckets();
  }

 private:
  StoredTensor take(const std::string& name, const Dims& shape) {
    return take_tensor(model_, unused_, name, shape);
  }

  const Parameter* add(std::vector<StoredTensor> parts, DType dtype) {
    return &decoder_.parameters_.add(std::move(parts), dtype);
  }

  Module norm(const std::string& name, std::int64_t size) {
    Module norm{.weight = add({take(name + ".weight", {size})}, DType::f32)};
    if (config_.norm == NormKind::layer)
      norm.bias = add({take(name + ".bias", {size})}, DType::f32);
    return norm;
  }

  /// The projections of one input become one matrix.
  Module linear(const models::JoinedProjections& joined) {
    std::vector<StoredTensor> matrices;
    std::vector<StoredTensor> biases;
    for (const auto& [name, outputs] : joined.projections) {
      Dims shape{outputs, joined.inputs};
      if (names_.transposed_layers) std::swap(shape[0], shape[1]);
      matrices.push_back(take(name + ".weight", shape));
      if (joined.has_bias) biases.push_back(take(name + ".bias", {outputs}));
    }
    return {add(matrices, dtype_), joined.has_bias ? add(biases, dtype_) : nullptr};
  }

  Layer layer(const std::string& prefix) {
    const models::LayerProjections projections = models::projections_of_layer(model_, prefix);
    Layer layer;
    layer.attention_norm = norm(prefix + names_.attention_norm, config_.width);
    layer.qkv = linear(projections.qkv);
    if (config_.normalizes_heads) {
      layer.query_norm = norm(prefix + names_.query_norm, config_.head_size);
      layer.key_norm = norm(prefix + names_.key_norm, config_.head_size);
    }
    layer.attention_output = linear(projections.attention_output);
    layer.mlp_norm = norm(prefix + names_.mlp_norm, config_.width);
    layer.mlp_input = linear(projections.mlp_input);
    layer.mlp_output = linear(projections.mlp_output);
    return layer;
  }

  const models::Checkpoint& model_;
  const models::Config& config_;
  const models::ModuleNames& names_;
  DType dtype_;
  TrainableDecoder& decoder_;
  formats::StoredTensors unused_;
};

TrainableDecoder::TrainableDecoder(const models::Checkpoint& model, const Device& device,
                                   DType dtype, std::int64_t context, const Contract& contract)
    : config_(model.config),
      transposed_layers_(model.names.transposed_layers),
      context_(context),
      contract_(contract),
      parameters_(device) {
  Builder(model, dtype, *this).build();
  if (!config_.rope) return;
  const models::Rope::Tables tables = config_.rope->tables(context);
  cos_ = Tensor::from_host(device, {context, config_.head_size}, tables.cos);
  sin_ = Tensor::from_host(device, {context, config_.head_size}, tables.sin);
}

Tensor TrainableDecoder::backpropagate(
    const Tensor& tokens, const Tensor& targets, bool accumulate,
    const std::function<void(const Parameter&)>& on_complete) const {
  // The lookup stays off the tape, which knows no padding token.
  const Tensor embedded = embedding(embedding_->value(), tokens, {}, contract_);
  Tape tape;
  tape.watch(embedded);
  for (const Parameter& parameter : parameters_.all()) {
    WatchOptions options{.gradient = parameter.g, .accumulate = accumulate};
    if (&parameter != embedding_) options.on_complete = [&](auto&) { on_complete(parameter); };
    tape.watch(parameter.value(), options);
  }
  const Tensor logits = logits_of(embedded, tape);
  Tensor loss = Tensor::empty(tokens.device(), DType::f32, {});
  tape.pause();
  cross_entropy_with_grad_into({loss, logits}, logits, targets.reshape({-1}),
                               {.out_dtype = DType::f32}, contract_);
  tape.resume();
  tape.backward(logits, logits);

  Tensor g = tape.gradient(embedded);
  if (g.dtype() != DType::f32) g = cast(g, {.to = DType::f32}, contract_);
  const EmbeddingBackwardOptions rows{.vocab = config_.vocabulary,
                                      .padding_idx = config_.padding_token};
  add_into(embedding_->g, embedding_->g, embedding_backward(g, tokens, rows, contract_), contract_);
  on_complete(*embedding_);
  return loss;
}

/// From [B, T, width] to [B * T, vocabulary].
Tensor TrainableDecoder::logits_of(const Tensor& embedded, Tape& tape) const {
  Tensor residual = embedded;
  if (positions_) residual = add(residual, positions_->value().slice(0, 0, context_), contract_);
  residual = residual.reshape({-1, config_.width});
  Tensor x = normalize(residual, layers_.front().attention_norm);
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    x = project(attend(index, project(x, layer.qkv)), layer.attention_output);
    x = add_and_normalize(residual, x, layer.mlp_norm);
    x = project(activate(project(x, layer.mlp_input), tape), layer.mlp_output);
    const bool is_last = index + 1 == layers_.size();
    x = add_and_normalize(residual, x, is_last ? final_norm_ : layers_[index + 1].attention_norm);
  }
  return matmul(x, head_->value().transpose(0, 1), {}, contract_);
}

Tensor TrainableDecoder::activate(const Tensor& x, Tape& tape) const {
  const auto make = [this, x](const Tensor& out) { activate_into(out, x, config_, contract_); };
  Tensor hidden = Tensor::empty(x.device(), x.dtype(), {x.shape()[0], config_.mlp_width});
  make(hidden);
  // One more elementwise pass saves about 15% of the activations, which fill a GPU first.
  if (x.device().info().backend != Backend::cpu) tape.recompute(hidden, make);
  return hidden;
}

Tensor TrainableDecoder::project(const Tensor& x, const Module& module) const {
  const Tensor& stored = module.weight->value();
  const Tensor weight = transposed_layers_ ? stored : stored.transpose(0, 1);
  return module.bias ? matmul_bias(x, weight, module.bias->value(), {}, contract_)
                     : matmul(x, weight, {}, contract_);
}

Tensor TrainableDecoder::normalize(const Tensor& x, const Module& norm) const {
  const NormOptions options{.eps = config_.norm_eps};
  return norm.bias ? layer_norm(x, norm.weight->p, norm.bias->p, options, contract_)
                   : rms_norm(x, norm.weight->p, options, contract_);
}

Tensor TrainableDecoder::add_and_normalize(Tensor& residual, const Tensor& update,
                                           const Module& norm) const {
  if (norm.bias) return normalize(residual = add(update, residual, contract_), norm);
  const AddRmsNormResult result =
      add_rms_norm(update, residual, norm.weight->p, {.eps = config_.norm_eps}, contract_);
  residual = result.sum;
  return result.y;
}

Tensor TrainableDecoder::attend(std::size_t index, const Tensor& qkv) const {
  const auto by_head = [&](const Tensor& x) {
    return x.reshape({x.shape()[0] / context_, context_, -1, config_.head_size}).transpose(1, 2);
  };
  const auto turn = [&](const Tensor& x) { rope_into(x, x, cos_, sin_, {}, contract_); };
  const std::int64_t first_key = config_.heads;
  const std::int64_t first_value = first_key + config_.kv_heads;
  const Tensor heads = by_head(qkv);
  Tensor queries = heads.slice(1, 0, first_key);
  Tensor keys = heads.slice(1, first_key, first_value);
  if (config_.normalizes_heads) {
    turn(queries = normalize(queries, layers_[index].query_norm));
    turn(keys = normalize(keys, layers_[index].key_norm));
  } else if (config_.rope) {
    turn(heads.slice(1, 0, first_value));
  }
  Tensor out =
      Tensor::empty(qkv.device(), qkv.dtype(), {qkv.shape()[0], config_.heads * config_.head_size});
  const models::LayerConfig& layer = config_.layers[index];
  attention_into(by_head(out), queries, keys, heads.slice(1, first_value, heads.shape()[1]),
                 {.scale = layer.attention_scale, .causal = true, .window_left = layer.reach()},
                 contract_);
  return out;
}

}  // namespace stoker::train
