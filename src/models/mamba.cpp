#include "models/mamba.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "stoker/stoker.hpp"

namespace stoker::models {
namespace {

/// Hands out the columns of a matrix from left to right.
class Columns {
 public:
  explicit Columns(Tensor matrix) : matrix_(std::move(matrix)) {}

  Tensor take(std::int64_t count) {
    taken_ += count;
    return matrix_.slice(1, taken_ - count, taken_);
  }

 private:
  Tensor matrix_;
  std::int64_t taken_ = 0;
};

Tensor last_rows(const Tensor& x, std::int64_t count) {
  return x.slice(0, x.shape()[0] - count, x.shape()[0]);
}

Tensor batch_of_one(const Tensor& x) { return x.reshape({1, x.shape()[0], x.shape()[1]}); }

}  // namespace

Mamba::Mamba(Config config, Weights weights, DType activations, std::int64_t context,
             const Contract& contract)
    : Network(std::move(config), std::move(weights), activations, context, contract),
      gate_(fuse([](const Expr& y, const Expr& x, const Expr& skip, const Expr& z) {
        return (y + skip * x) * silu(z);
      })),
      step_size_(fuse([&](const Expr& dt, const Expr& bias) {
        const Expr size = softplus(dt + bias);
        const auto& limits = mamba_.step_limits;
        return limits ? clamp(size, {.min = limits->first, .max = limits->second}) : size;
      })) {}

std::int64_t Mamba::state_bytes(const Config& config) {
  const MambaConfig& mamba = *config.mamba;
  return std::ssize(config.layers) * std::int64_t{sizeof(float)} *
         (mamba.channels * mamba.states + (mamba.taps - 1) * mamba.conv_channels());
}

Runner Mamba::make_runner(DType /*kv_dtype*/, std::int64_t /*longest_step*/) const {
  const std::int64_t layers = std::ssize(config_.layers);
  const Memory memory{
      Tensor::empty(device(), DType::f32, {layers, mamba_.channels, mamba_.states}),
      Tensor::empty(device(), DType::f32, {layers, mamba_.taps - 1, mamba_.conv_channels()})};
  return {.forward = [this, memory](const Step& step,
                                    const Tensor& logits) { forward(step.tokens, memory, logits); },
          .forget =
              [memory] {
                fill(memory.states, {.value = 0});
                fill(memory.histories, {.value = 0});
              }};
}

void Mamba::forward(const Tensor& tokens, const Memory& memory, const Tensor& logits) const {
  const std::vector<MambaLayer>& layers = weights_.mamba_layers;
  const NormOptions options{.eps = config_.norm_eps};
  AddRmsNormResult stream;
  stream.sum = as(DType::f32, embedding(weights_.embedding, tokens, {}, contract_));
  stream.y = rms_norm(stream.sum, layers.front().norm.weight, options, contract_);
  for (std::int64_t index = 0; const MambaLayer& layer : layers) {
    const Memory own{memory.states.slice(0, index, index + 1),
                     memory.histories.slice(0, index, index + 1)};
    const Tensor projected = project(layer.input, as(activations_, stream.y));
    const Tensor mixed =
        mamba_.has_heads() ? mix_heads(layer, projected, own) : mix_channels(layer, projected, own);
    const Norm& next = ++index < std::ssize(layers) ? layers[index].norm : weights_.final_norm;
    stream = add_rms_norm(project(layer.output, as(activations_, mixed)), stream.sum, next.weight,
                          options, contract_);
  }
  weights_.output(as(activations_, last_rows(stream.y, logits.shape()[0])), logits, contract_);
}

/// `x` is [tokens, channels], and its last tokens become the history.
Tensor Mamba::convolve(const MambaLayer& layer, const Tensor& x, const Tensor& history) const {
  Tensor y = Tensor::empty(device(), DType::f32, x.shape());
  causal_conv1d_into(batch_of_one(y).transpose(1, 2), batch_of_one(x).transpose(1, 2), layer.taps,
                     layer.conv_bias, history.transpose(1, 2), {.silu = true}, contract_);
  const std::int64_t length = history.shape()[1];
  const std::int64_t fresh = std::min(x.shape()[0], length);
  Tensor latest = batch_of_one(last_rows(x, fresh));
  if (fresh < length)
    latest = concat({history.slice(1, fresh, length), latest}, {.dim = 1}, contract_);
  copy_into(history, latest, contract_);
  return y;
}

Tensor Mamba::mix_channels(const MambaLayer& layer, const Tensor& projected,
                           const Memory& own) const {
  Columns inputs(projected);
  const Tensor x = convolve(layer, inputs.take(mamba_.channels), own.histories);
  Columns selected(project(layer.selection, x));
  const Tensor dt = project(layer.step, selected.take(mamba_.step_rank));
  const Tensor b = selected.take(mamba_.states);
  const Tensor c = selected.take(mamba_.states);
  const Tensor& y = dt;
  selective_scan_into({batch_of_one(y), own.states}, batch_of_one(x), batch_of_one(dt), layer.a,
                      batch_of_one(b), batch_of_one(c), own.states, {.softplus = true}, contract_);
  return gate_.apply(std::array{y, x, layer.skip, inputs.take(mamba_.channels)}, contract_);
}

Tensor Mamba::mix_heads(const MambaLayer& layer, const Tensor& projected, const Memory& own) const {
  const std::int64_t tokens = projected.shape()[0];
  const auto split = [&](const Tensor& x, std::int64_t parts) {
    return x.reshape({1, tokens, parts, -1});
  };
  Columns inputs(projected);
  const Tensor z = split(inputs.take(mamba_.channels), mamba_.heads);
  Columns convolved(convolve(layer, inputs.take(mamba_.conv_channels()), own.histories));
  const Tensor x = split(convolved.take(mamba_.channels), mamba_.heads);
  const Tensor b = split(convolved.take(mamba_.groups * mamba_.states), mamba_.groups);
  const Tensor c = split(convolved.take(mamba_.groups * mamba_.states), mamba_.groups);
  const Tensor dt =
      step_size_.apply(std::array{inputs.take(mamba_.heads), layer.step_bias}, contract_);

  const Tensor h = own.states.reshape({1, mamba_.heads, -1, mamba_.states});
  const Tensor y = Tensor::empty(device(), DType::f32, x.shape());
  ssd_scan_into({y, h}, x, batch_of_one(dt), layer.a, b, c, h, {.chunk_size = mamba_.chunk_size},
                contract_);
  const Tensor gated = gate_.apply(std::array{y, x, layer.skip.reshape({-1, 1}), z}, contract_);

  // Each group is normalised by itself, so only a lone one can leave its weight to the norm.
  const Tensor& weight = layer.gated_norm.weight;
  const bool lone = mamba_.groups == 1;
  const Tensor normal = rms_norm(split(gated, mamba_.groups), lone ? weight : Tensor(),
                                 {.eps = config_.norm_eps}, contract_)
                            .reshape({tokens, -1});
  return lone ? normal : mul(normal, weight, contract_);
}

Tensor Mamba::project(const Linear& linear, const Tensor& x) const {
  return linear(x, Tensor::empty(device(), DType::f32, {x.shape()[0], linear.outputs()}),
                contract_);
}

Tensor Mamba::as(DType dtype, const Tensor& x) const {
  return x.dtype() == dtype ? x : cast(x, {.to = dtype}, contract_);
}

}  // namespace stoker::models
