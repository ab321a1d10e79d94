#include "ops/movement.hpp"

#include <algorithm>

#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

Operator copy() {
  return {
      .name = "copy",
      .summary = "The same elements, bit for bit",
      .inputs = {{"x"}},
      .signatures = uniform_signatures(kAllDTypes, 2),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            outputs[0] = {call.input(0).dtype(), call.input(0).shape()};
          },
      .reference = [](Inputs inputs, const void*, Outputs outputs) { outputs[0] = inputs[0]; },
      .samples = [](const Signature& dtypes) -> Samples {
        const DType t = dtypes[0];
        return {{{batched(random_input(t, {3, 5, 67}))}},
                {{random_input(t, {2, 1, 2, 2, 1, 3, 2, 2})}},
                {{fixed_input(t, {4, 32}, special_values(t))}},
                {{random_input(t, {})}},
                {{random_input(t, {0, 3})}}};
      },
      .benchmarks = [](const Signature& dtypes) -> Samples {
        return {{{random_input(dtypes[0], {4096, 4096})}}};
      },
  };
}

Dims block_start(const CacheWriteOptions& options, const Dims& shape) {
  Dims start = options.start;
  while (options.start.empty() && start.size() < shape.size()) start.push_back(0);
  require(
      start.size() == shape.size() && std::ranges::all_of(start, [](auto at) { return at >= 0; }),
      "start {} must have one non-negative entry for each axis of {}", start, shape);
  start[resolve_axis(options.dim, shape)] = 0;
  return start;
}

void infer_cache_write(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& dst = call.input(0);
  const Tensor& src = call.input(1);
  const auto& options = call.options<CacheWriteOptions>();
  require(src.rank() == dst.rank(), "src {} must have the rank of dst {}", src.shape(),
          dst.shape());
  require(src.dtype() == dst.dtype() || options.convert,
          "src is {}, but dst is {}; `convert` lets f32 into a half type", src.dtype(),
          dst.dtype());
  expect_dtype("pos", call.input(2), kIndices);
  require(call.input(2).numel() == 1, "pos must have one element, got {}", call.input(2).shape());
  const Dims start = block_start(options, dst.shape());
  for (int axis = 0; axis < dst.rank(); ++axis) {
    require(src.numel() == 0 || start[axis] <= dst.shape()[axis] - src.shape()[axis],
            "src {} at {} does not fit in dst {}", src.shape(), start, dst.shape());
  }
  outputs[0] = {dst.dtype(), dst.shape()};
}

void reference_cache_write(Inputs inputs, const void* erased, Outputs outputs) {
  const auto& options = options_of<CacheWriteOptions>(erased);
  const Array& src = inputs[1];
  Array& dst = outputs[0] = inputs[0];
  Dims start = block_start(options, dst.shape);
  start[static_cast<int>(options.dim)] = static_cast<std::int64_t>(inputs[2].values[0]);
  for (std::int64_t i = 0; i < std::ssize(src.values); ++i) {
    const Dims position = position_of(i, src.shape);
    std::int64_t target = 0;
    for (int axis = 0; axis < position.size(); ++axis) {
      target = target * dst.shape[axis] + start[axis] + position[axis];
    }
    dst.values[target] = src.values[i];
  }
}

Sample cache_write_sample(const Signature& dtypes, const Dims& dst, const Dims& src,
                          DType pos_dtype, Exact pos, CacheWriteOptions options) {
  options.convert = dtypes[0] != dtypes[1];
  return sample({random_input(dtypes[0], dst), random_input(dtypes[1], src),
                 fixed_input(pos_dtype, {1}, {pos})},
                options);
}

Operator cache_write_at() {
  std::vector<Signature> signatures = uniform_signatures(kAllDTypes, 3);
  for (const DType half : kHalves) signatures.push_back({half, DType::f32, half});
  return {
      .name = "cache_write_at",
      .summary = "Copies a block into `dst`, at a position that is read on the device",
      .inputs = {{"dst"}, {"src"}, {.name = "pos", .keyed = false}},
      .outputs = {"dst"},
      .parameters = {parameter("dim", &CacheWriteOptions::dim),
                     parameter("start", &CacheWriteOptions::start),
                     parameter("convert", &CacheWriteOptions::convert)},
      .make_options = make_options<CacheWriteOptions>,
      .signatures = signatures,
      .aliasing = experimental::Aliasing::updates,
      .infer = infer_cache_write,
      .cost =
          [](const Call& call) {
            return Cost{0, 2 * static_cast<double>(byte_count(call.input(1)))};
          },
      .reference = reference_cache_write,
      .samples = [](const Signature& t) -> Samples {
        return {cache_write_sample(t, {4, 9, 32}, {4, 3, 32}, DType::i32, 6, {.dim = 1}),
                cache_write_sample(t, {5, 7, 11}, {2, 3, 5}, DType::i64, 3, {-1, {1, 4, 6}}),
                cache_write_sample(t, {6}, {1}, DType::u32, 0, {}),
                cache_write_sample(t, {3, 4}, {0, 4}, DType::i32, 1, {})};
      },
      .benchmarks = [](const Signature& t) -> Samples {
        return {cache_write_sample(t, {16, 4096, 128}, {16, 512, 128}, DType::i32, 9, {.dim = 1})};
      },
  };
}

}  // namespace

CacheWriteCall::CacheWriteCall(const Call& call)
    : src(call.input(1)), pos(call.input(2)), block(call.output()) {
  const auto& options = call.options<CacheWriteOptions>();
  const int dim = resolve_axis(options.dim, block.shape());
  const Dims start = block_start(options, block.shape());
  step = block.strides()[dim];
  last_position = block.shape()[dim] - src.shape()[dim];
  for (int axis = 0; axis < src.rank(); ++axis) {
    block = block.slice(axis, start[axis], start[axis] + src.shape()[axis]);
  }
}

std::vector<Operator> movement_operators() { return {copy(), cache_write_at()}; }

}  // namespace stoker::ops
