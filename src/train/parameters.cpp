#include "train/parameters.hpp"

#include <ranges>
#include <utility>

namespace stoker::train {
namespace {

/// 25 MB: a message long enough to hide its latency, and short enough to leave early.
constexpr std::int64_t kBucketElements = 25'000'000 / sizeof(float);

/// Keeps each gradient aligned as the fastest kernels need it.
std::int64_t padded_size(const Parameter& parameter) {
  return (parameter.p.numel() + 63) / 64 * 64;
}

}  // namespace

const Parameter& Parameters::add(std::vector<formats::StoredTensor> parts, DType dtype) {
  Dims shape = parts.front().shape;
  for (const formats::StoredTensor& part : std::span(parts).subspan(1)) shape[0] += part.shape[0];
  Parameter& added = all_.emplace_back();
  added.parts = std::move(parts);
  for (Tensor* state : {&added.p, &added.m, &added.v}) {
    *state = Tensor::empty(device_, DType::f32, shape);
  }
  if (dtype != DType::f32) added.rounded = Tensor::empty(device_, dtype, shape);
  return added;
}

void Parameters::make_buckets() {
  std::vector<std::int64_t> sizes;
  for (Parameter& parameter : std::views::reverse(all_)) {
    // The embedding is large and completes last, so it must not hold the others back.
    if (sizes.empty() || sizes.back() + padded_size(parameter) > kBucketElements)
      sizes.push_back(0);
    parameter.bucket = sizes.size() - 1;
    sizes.back() += padded_size(parameter);
  }
  for (const std::int64_t size : sizes) {
    buckets_.push_back({Tensor::empty(device_, DType::f32, {size})});
  }
  for (Parameter& parameter : all_) {
    Bucket& bucket = buckets_[parameter.bucket];
    const std::int64_t begin = sizes[parameter.bucket] -= padded_size(parameter);
    parameter.g =
        bucket.gradients.slice(0, begin, begin + parameter.p.numel()).reshape(parameter.p.shape());
    ++bucket.parameters;
  }
}

std::int64_t Parameters::bytes() const {
  std::size_t sum = 0;
  for (const Parameter& parameter : all_) {
    const Tensor& rounded = parameter.rounded;
    sum += 4 * sizeof(float) * parameter.p.numel() + size_of(rounded.dtype()) * rounded.numel();
  }
  return static_cast<std::int64_t>(sum);
}

NamedTensors Parameters::named(Tensor AdamWTensors::* field, const std::string& prefix) const {
  NamedTensors tensors;
  for (const Parameter& parameter : all_) {
    for (std::int64_t row = 0; const formats::StoredTensor& part : parameter.parts) {
      tensors[prefix + part.name] = (parameter.*field).slice(0, row, row + part.shape[0]);
      row += part.shape[0];
    }
  }
  return tensors;
}

}  // namespace stoker::train
