#include "train/trainer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "stoker/experimental/interlude.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/movement.hpp"
#include "stoker/ops/reduce.hpp"

namespace stoker::train {
namespace {

Tensor element(const Tensor& vector, std::int64_t index) {
  return vector.slice(0, index, index + 1).reshape({});
}

template <class Values>
void upload(const Tensor& tensor, const Values& values) {
  tensor.write(std::as_bytes(std::span(values)));
}

}  // namespace

Trainer::Trainer(const TrainableDecoder& decoder, const FinetuneOptions& options,
                 Collectives& peers)
    : parameters_(decoder.parameters()),
      options_(options),
      peers_(peers),
      tokens_(Tensor::empty(options.device, DType::i32, {2 * options.batch, *options.context})),
      sums_(Tensor::empty(options.device, DType::f32, {1 + std::ssize(parameters_.buckets())})),
      ranks_sums_(Tensor::empty(options.device, DType::f32, {peers.ranks(), sums_.numel()})),
      rates_(Tensor::empty(options.device, DType::f32, {2})),
      step_(Tensor::empty(options.device, DType::i64, {1})),
      pass_(capture(options.device, [&] { record_pass(decoder); })),
      norm_(capture(options.device, [&] { record_norm(); })),
      update_(capture(options.device, [&] { record_update(); })) {}

std::int64_t Trainer::bytes() const {
  return parameters_.bytes() +
         static_cast<std::int64_t>(pass_.temporary_bytes() + norm_.temporary_bytes());
}

void Trainer::record_pass(const TrainableDecoder& decoder) {
  std::vector<Bucket> waiting = parameters_.buckets();
  const auto send_if_last = [&](const Parameter& parameter) {
    Bucket& bucket = waiting[parameter.bucket];
    if (--bucket.parameters > 0 || peers_.name() == "none") return;
    experimental::interlude([this, gradients = bucket.gradients] {
      if (last_pass_) peers_.start_all_reduce(gradients);
    });
  };
  const std::int64_t batch = options_.batch;
  const bool accumulates = options_.accumulate > 1;
  const Tensor loss = decoder.backpropagate(
      tokens_.slice(0, 0, batch), tokens_.slice(0, batch, 2 * batch), accumulates, send_if_last);
  const Tensor total = element(sums_, 0);
  add_into(total, total, loss, options_.contract);
}

void Trainer::record_norm() {
  const Contract& contract = options_.contract;
  for (std::int64_t index = 1; const Bucket& bucket : parameters_.buckets()) {
    sum_into(element(sums_, index++), mul(bucket.gradients, bucket.gradients, contract),
             {.dims = {0}}, contract);
  }
}

void Trainer::record_update() {
  for (const bool matrices : {true, false}) {
    std::vector<AdamWTensors> group;
    for (const AdamWTensors& parameter : parameters_.all()) {
      if ((parameter.p.rank() == 2) == matrices) group.push_back(parameter);
    }
    adamw_update(group,
                 {.lr = rates_.slice(0, 0, 1),
                  .weight_decay = matrices ? options_.weight_decay : 0,
                  .step = step_,
                  .grad_scale = rates_.slice(0, 1, 2)},
                 options_.contract);
  }
  fill(sums_, {0});
  if (options_.accumulate > 1) clear_gradients();
}

void Trainer::clear_gradients() const {
  for (const Bucket& bucket : parameters_.buckets()) fill(bucket.gradients, {0});
}

double Trainer::passes() const { return static_cast<double>(options_.accumulate) * peers_.ranks(); }

void Trainer::begin(bool resumed) {
  for (const Parameter& parameter : parameters_.all()) {
    peers_.broadcast(parameter.p);
    const Tensor& rounded = parameter.rounded;
    if (rounded.defined()) cast_into(rounded, parameter.p, {.to = rounded.dtype()});
    for (const Tensor& moment : {parameter.m, parameter.v}) {
      if (resumed) {
        peers_.broadcast(moment);
      } else {
        fill(moment, {0});
      }
    }
  }
  fill(sums_, {0});
  clear_gradients();
}

Measures Trainer::measure(std::int64_t step, Sequences& sequences) {
  const std::int64_t batch = options_.batch;
  const std::int64_t context = *options_.context;
  std::vector<Token> tokens(tokens_.numel());
  for (std::int64_t pass = 0; pass < options_.accumulate; ++pass) {
    // So the sequences of a step are the same however ranks, passes and batch divide them.
    const std::int64_t first =
        (((step - 1) * options_.accumulate + pass) * peers_.ranks() + peers_.rank()) * batch;
    for (std::int64_t row = 0; row < batch; ++row) {
      const std::span<const Token> sequence = sequences[first + row];
      std::ranges::copy(sequence.first(context), &tokens[row * context]);
      std::ranges::copy(sequence.last(context), &tokens[(batch + row) * context]);
    }
    upload(tokens_, tokens);
    last_pass_ = pass + 1 == options_.accumulate;
    pass_.run();
  }
  peers_.wait();
  norm_.run();

  // All ranks take rank 0's norm, so that their weights cannot drift apart on unlike machines.
  peers_.all_gather(ranks_sums_, sums_);
  const std::vector<float> sums = ranks_sums_.to_vector<float>();
  const double squares = std::accumulate(sums.begin() + 1, sums.begin() + sums_.numel(), 0.0);
  double loss = 0;
  for (std::size_t at = 0; at < sums.size(); at += sums_.numel()) loss += sums[at];
  return {.loss = loss / passes(), .gradient_norm = std::sqrt(squares) / passes()};
}

void Trainer::update(std::int64_t step, const Measures& measures) {
  const double warmth =
      step < options_.warmup ? static_cast<double>(step) / static_cast<double>(options_.warmup) : 1;
  // The small term is that of PyTorch's clip_grad_norm_.
  const double clipping =
      options_.clip > 0 ? std::min(1.0, options_.clip / (measures.gradient_norm + 1e-6)) : 1;
  upload(rates_, std::array{static_cast<float>(options_.lr * warmth),
                            static_cast<float>(clipping / passes())});
  upload(step_, std::array{step});
  update_.run();
}

}  // namespace stoker::train
