#include "models/decoder.hpp"

#include <utility>

#include "stoker/ops/attention.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/movement.hpp"
#include "stoker/ops/norm.hpp"

namespace stoker::models {
namespace {

Tensor last(const Tensor& x, int dim, std::int64_t count) {
  return x.slice(dim, x.shape()[dim] - count, x.shape()[dim]);
}

/// [tokens, heads * size] seen as [1, heads, tokens, size].
Tensor by_head(const Tensor& x, std::int64_t head_size) {
  return x.reshape({1, x.shape()[0], -1, head_size}).transpose(1, 2);
}

}  // namespace

void activate_into(const Tensor& out, const Tensor& x, const Config& config,
                   const Contract& contract) {
  switch (config.activation) {
    case Activation::gelu_tanh: gelu_tanh_into(out, x, contract); break;
    case Activation::gelu_erf: gelu_erf_into(out, x, contract); break;
    case Activation::relu: relu_into(out, x, contract); break;
    case Activation::swiglu:
      swiglu_into(out, x.slice(1, 0, config.mlp_width), last(x, 1, config.mlp_width), contract);
  }
}

Decoder::Decoder(Config config, Weights weights, DType activations, std::int64_t context,
                 const Contract& contract)
    : Network(std::move(config), std::move(weights), activations, context, contract) {
  if (!config_.rope) return;
  const Rope::Tables tables = config_.rope->tables(context);
  cos_ = Tensor::from_host(device(), {context, config_.head_size}, tables.cos);
  sin_ = Tensor::from_host(device(), {context, config_.head_size}, tables.sin);
}

Runner Decoder::make_runner(DType kv_dtype, std::int64_t longest_step) const {
  return runner_over({1, 2 * config_.kv_heads, context_, config_.head_size}, kv_dtype,
                     longest_step);
}

std::optional<Runner> Decoder::make_paged_runner(DType kv_dtype, std::int64_t longest_step,
                                                 std::int64_t pages) const {
  return runner_over({pages, kPageSize, 2 * config_.kv_heads, config_.head_size}, kv_dtype,
                     longest_step);
}

Runner Decoder::runner_over(const Dims& cache_shape, DType kv_dtype,
                            std::int64_t longest_step) const {
  const auto matrix = [&](DType dtype, std::int64_t columns) {
    return Tensor::empty(device(), dtype, {longest_step, columns});
  };
  // Attention runs in the activations' dtype if the cache has it too. Only f32 mixes with others.
  const DType attention_dtype = kv_dtype == activations_ ? activations_ : DType::f32;
  const Layer& layer = weights_.layers.front();
  Buffers buffers{.caches = {},
                  .qkv = matrix(activations_, layer.qkv.outputs()),
                  .attended = matrix(attention_dtype, config_.heads * config_.head_size),
                  .mlp_input = matrix(activations_, layer.mlp_input.outputs()),
                  .update = matrix(activations_, config_.width)};
  while (buffers.caches.size() < weights_.layers.size()) {
    buffers.caches.push_back(Tensor::empty(device(), kv_dtype, cache_shape));
  }
  return {
      [this, buffers](const Step& step, const Tensor& logits) { forward(step, buffers, logits); }};
}

void Decoder::forward(const Step& step, const Buffers& buffers, const Tensor& logits) const {
  const std::vector<Layer>& layers = weights_.layers;
  Tensor residual = embed(step);
  Tensor x = normalize(residual, layers.front().attention_norm);
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    const bool is_last = index + 1 == layers.size();
    // Once the last layer has its keys and values, only the tokens that get logits go on.
    const std::int64_t rows = (is_last ? logits : x).shape()[0];
    residual = last(residual, 0, rows);

    x = attend(index, x, step, buffers, rows);
    x = layer.attention_output(x, buffers.update, contract_);
    x = add_and_normalize(residual, x, layer.mlp_norm);
    const Tensor hidden = Tensor::empty(device(), activations_, {rows, config_.mlp_width});
    activate_into(hidden, layer.mlp_input(x, buffers.mlp_input, contract_), config_, contract_);
    x = layer.mlp_output(hidden, buffers.update, contract_);
    x = add_and_normalize(residual, x,
                          is_last ? weights_.final_norm : layers[index + 1].attention_norm);
  }
  weights_.output(x, logits, contract_);
}

Tensor Decoder::embed(const Step& step) const {
  Tensor x = as(activations_, embedding(weights_.embedding, step.tokens, {}, contract_));
  if (config_.rope) return x;
  return add(x, embedding(weights_.positions, step.positions, {}, contract_), contract_);
}

Tensor Decoder::normalize(const Tensor& x, const Norm& norm) const {
  const NormOptions options{.eps = config_.norm_eps};
  return config_.norm == NormKind::rms ? rms_norm(x, norm.weight, options, contract_)
                                       : layer_norm(x, norm.weight, norm.bias, options, contract_);
}

Tensor Decoder::add_and_normalize(Tensor& residual, const Tensor& update, const Norm& norm) const {
  if (config_.norm == NormKind::layer) {
    residual = add(update, residual, contract_);
    return normalize(residual, norm);
  }
  auto [y, sum] = add_rms_norm(update, residual, norm.weight, {.eps = config_.norm_eps}, contract_);
  residual = sum;
  return y;
}

/// Caches all of `x`, and gives the heads' outputs for its last `rows` tokens.
Tensor Decoder::attend(std::size_t index, const Tensor& x, const Step& step, const Buffers& buffers,
                       std::int64_t rows) const {
  const Layer& layer = weights_.layers[index];
  const std::int64_t heads = config_.heads;
  const std::int64_t kv_heads = config_.kv_heads;
  const Tensor& cache = buffers.caches[index];
  Tensor out = buffers.attended.slice(0, 0, rows);
  const Tensor qkv =
      by_head(as(out.dtype(), layer.qkv(x, buffers.qkv, contract_)), config_.head_size);
  Tensor queries = qkv.slice(1, 0, heads);

  if (config_.normalizes_heads) {
    const Tensor keys = qkv.slice(1, heads, heads + kv_heads);
    rms_norm_into(queries, queries, layer.query_norm.weight, {.eps = config_.norm_eps}, contract_);
    rms_norm_into(keys, keys, layer.key_norm.weight, {.eps = config_.norm_eps}, contract_);
  }
  if (config_.rope) {
    const Tensor turned = qkv.slice(1, 0, heads + kv_heads);
    rope_into(turned, turned, cos_, sin_,
              {.interleaved = config_.rope->interleaved, .positions = step.positions}, contract_);
  }

  queries = last(queries, 2, rows);
  if (step.rounds_queries && cache.dtype() != out.dtype()) {
    queries = as(cache.dtype(), queries);
    out = Tensor::empty(device(), cache.dtype(), out.shape());
  }
  const Heads all{queries, last(qkv, 1, 2 * kv_heads), by_head(out, config_.head_size)};
  if (step.table.defined()) {
    attend_in_pages(config_.layers[index], all, step, cache);
  } else {
    attend_in_place(config_.layers[index], all, step, cache);
  }
  return as(activations_, out);
}

void Decoder::attend_in_place(const LayerConfig& layer, const Heads& heads, const Step& step,
                              const Tensor& cache) const {
  const std::int64_t kv_heads = config_.kv_heads;
  cache_write_at(cache, heads.fresh, step.positions.slice(0, 0, 1),
                 {.dim = 2, .convert = heads.fresh.dtype() != cache.dtype()}, contract_);
  attention_into(heads.out, heads.queries, cache.slice(1, 0, kv_heads), last(cache, 1, kv_heads),
                 {.scale = layer.attention_scale,
                  .causal = true,
                  .window_left = layer.reach(),
                  .kv_len = step.length},
                 contract_);
}

void Decoder::attend_in_pages(const LayerConfig& layer, const Heads& heads, const Step& step,
                              const Tensor& cache) const {
  const std::int64_t kv_heads = config_.kv_heads;
  const Tensor fresh = heads.fresh.transpose(1, 2);
  paged_cache_write(cache, fresh.reshape({-1, 2 * kv_heads, config_.head_size}), step.slots,
                    {.convert = fresh.dtype() != cache.dtype()}, contract_);
  const auto by_sequence = [&](const Tensor& x) {
    return step.length.numel() == 1 ? x : x.transpose(0, 2);
  };
  paged_attention_into(by_sequence(heads.out), by_sequence(heads.queries),
                       cache.slice(2, 0, kv_heads), last(cache, 2, kv_heads), step.table,
                       step.length, {.scale = layer.attention_scale, .window_left = layer.reach()},
                       contract_);
}

Tensor Decoder::as(DType dtype, const Tensor& x) const {
  return x.dtype() == dtype ? x : cast(x, {.to = dtype}, contract_);
}

}  // namespace stoker::models
