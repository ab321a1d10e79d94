// Operators that copy a block into a cache, in place.
#include <algorithm>

#include "ops/movement.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::ops {
namespace {

/// The block's corner, with 0 on the axis where a tensor gives it.
Dims corner(Dims start, const Dims& dst, std::optional<std::int64_t> dim = {}) {
  if (start.empty()) {
    while (start.size() < dst.size()) start.push_back(0);
  }
  require(start.size() == dst.size() && std::ranges::all_of(start, [](auto at) { return at >= 0; }),
          "start {} must have one non-negative entry for each axis of {}", start, dst);
  if (dim) start[resolve_axis(*dim, dst)] = 0;
  return start;
}

void check_block(const Call& call, const Dims& given_start, std::optional<std::int64_t> dim = {}) {
  const Dims& dst = call.input(0).shape();
  const Dims& src = call.input(1).shape();
  require(!dst.empty(), "dst must have at least one axis");
  require(src.size() == dst.size(), "src {} must have the rank of dst {}", src, dst);
  const Dims start = corner(given_start, dst, dim);
  for (int axis = 0; axis < dst.size(); ++axis) {
    require(call.input(1).numel() == 0 || start[axis] <= dst[axis] - src[axis],
            "src {} at {} does not fit in dst {}", src, start, dst);
  }
  if (!dim) return;
  expect_dtype("pos", call.input(2), kIndices);
  require(call.input(2).numel() == 1, "pos must have one element, got {}", call.input(2).shape());
}

Dims moved(Dims position, const Dims& start) {
  for (int axis = 0; axis < position.size(); ++axis) position[axis] += start[axis];
  return position;
}

std::int64_t integer_at(const Array& indices, std::int64_t i = 0) {
  return static_cast<std::int64_t>(indices.values[i]);
}

/// Completes a record. `target_of` gives the position in dst of a position in src.
template <class Options>
Operator writing(Operator op, void (*check)(const Call&, const Options&),
                 Dims (*target_of)(Inputs, const Options&, const Dims& position)) {
  op.inputs.insert(op.inputs.begin(), {{"dst"}, {"src"}});
  op.outputs = {"dst"};
  op.parameters.push_back(parameter("convert", &Options::convert));
  op.make_options = make_options<Options>;
  op.signatures = uniform_signatures(kAllDTypes, 3);
  for (const DType half : kHalves) op.signatures.push_back({half, DType::f32, half});
  op.aliasing = experimental::Aliasing::updates;
  op.infer = [check](const Call& call, std::span<TensorSpec> outputs) {
    const Tensor& dst = call.input(0);
    const DType given = call.input(1).dtype();
    require(given == dst.dtype() || call.options<Options>().convert,
            "src is {}, but dst is {}; `convert` lets f32 into a half type", given, dst.dtype());
    check(call, call.options<Options>());
    outputs[0] = {dst.dtype(), dst.shape()};
  };
  op.cost = [](const Call& call) {
    const Tensor& src = call.input(1);
    const std::size_t written = src.numel() * size_of(call.output().dtype());
    return Cost{0, static_cast<double>(byte_count(src) + written)};
  };
  op.reference = [target_of](Inputs inputs, const void* options, Outputs outputs) {
    Array& dst = outputs[0] = inputs[0];
    for (std::int64_t i = 0; i < std::ssize(inputs[1].values); ++i) {
      const Dims position = position_of(i, inputs[1].shape);
      const Dims target = target_of(inputs, options_of<Options>(options), position);
      dst.values.at(index_of(target, dst.shape)) = inputs[1].values[i];
    }
  };
  return op;
}

template <class Options>
Sample write(const Signature& dtypes, const Dims& dst, const Dims& src, Options options,
             const SampleInput& where = {}) {
  options.convert = dtypes[0] != dtypes[1];
  std::vector inputs{random_input(dtypes[0], dst), random_input(dtypes[1], src)};
  if (where.draw) inputs.push_back(where);
  return sample(inputs, options);
}

SampleInput at(Exact position, DType dtype = DType::i32) {
  return fixed_input(dtype, {1}, {position});
}

Operator cache_write() {
  using Options = CacheWriteOptions;
  return writing<Options>(
      {.name = "cache_write",
       .summary = "Copies the block `src` into `dst`, beginning at `start`",
       .parameters = {parameter("start", &Options::start)},
       .samples =
           [](const Signature& t) {
             return by_size(
                 t, {write<Options>(t, {4, 9, 32}, {4, 3, 32}, {{0, 6, 0}}),
                     write<Options>(t, {3, 50}, {2, 41}, {{1, 3}}), write<Options>(t, {6}, {1}, {}),
                     write<Options>(t, {3, 4}, {0, 4}, {{9, 9}})});
           },
       .benchmarks = [](const Signature& t) -> Samples {
         return {write<Options>(t, {16, 4096, 128}, {16, 2048, 128}, {{0, 9, 0}})};
       }},
      [](const Call& call, const Options& options) { check_block(call, options.start); },
      [](Inputs inputs, const Options& options, const Dims& position) {
        return moved(position, corner(options.start, inputs[0].shape));
      });
}

Operator cache_write_at() {
  using Options = CacheWriteAtOptions;
  return writing<Options>(
      {.name = "cache_write_at",
       .summary = "Copies `src` into `dst`, beginning on `dim` at `pos`, which the device reads",
       .inputs = {{.name = "pos", .keyed = false}},
       .parameters = {parameter("dim", &Options::dim), parameter("start", &Options::start)},
       .samples =
           [](const Signature& t) {
             return by_size(
                 t, {write<Options>(t, {4, 9, 32}, {4, 3, 32}, {1}, at(6)),
                     write<Options>(t, {3, 3, 64}, {2, 2, 48}, {-1, {1, 1, 6}}, at(3, DType::i64)),
                     write<Options>(t, {6}, {1}, {0}, at(0, DType::u32)),
                     write<Options>(t, {3, 4}, {0, 4}, {0}, at(1))});
           },
       .benchmarks = [](const Signature& t) -> Samples {
         return {write<Options>(t, {16, 4096, 128}, {16, 2048, 128}, {1}, at(9))};
       }},
      [](const Call& call, const Options& options) {
        check_block(call, options.start, required(options.dim, "dim"));
      },
      [](Inputs inputs, const Options& options, const Dims& position) {
        Dims target = moved(position, corner(options.start, inputs[0].shape, options.dim));
        target[static_cast<int>(*options.dim)] += integer_at(inputs[2]);
        return target;
      });
}

void check_ring(const Call& call, const CacheWriteRingOptions& options) {
  check_block(call, options.start, required(options.dim, "dim"));
  const Dims& dst = call.input(0).shape();
  const Tensor& src = call.input(1);
  const int axis = resolve_axis(*options.dim, dst);
  const std::int64_t modulus = required(options.modulus, "modulus");
  require(modulus >= 1 && modulus <= dst[axis],
          "modulus must be from 1 to dst's extent, {}; got {}", dst[axis], modulus);
  require(src.numel() == 0 || src.shape()[axis] <= modulus,
          "src {} is longer on dim {} than the modulus, {}", src.shape(), axis, modulus);
}

Operator cache_write_ring() {
  using Options = CacheWriteRingOptions;
  return writing<Options>(
      {.name = "cache_write_ring",
       .summary = "Copies slice j of `src` on `dim` to slice (pos + j) mod `modulus` of `dst`",
       .inputs = {{.name = "pos", .keyed = false}},
       .parameters = {parameter("dim", &Options::dim), parameter("modulus", &Options::modulus),
                      parameter("start", &Options::start)},
       .samples =
           [](const Signature& t) {
             const SampleInput farthest = at(highest_value(DType::i64), DType::i64);
             return by_size(t, {write<Options>(t, {2, 9, 32}, {2, 5, 32}, {1, 8}, at(22)),
                                write<Options>(t, {3, 50}, {2, 45}, {-1, 45, {1, 7}}, farthest),
                                write<Options>(t, {3, 37}, {1, 37}, {0, 3}, at(4, DType::u32))});
           },
       .benchmarks = [](const Signature& t) -> Samples {
         return {write<Options>(t, {16, 4096, 128}, {16, 2048, 128}, {1, 4096}, at(3000))};
       }},
      check_ring, [](Inputs inputs, const Options& options, const Dims& position) {
        Dims target = moved(position, corner(options.start, inputs[0].shape, options.dim));
        std::int64_t& slice = target[static_cast<int>(*options.dim)];
        slice = (slice + integer_at(inputs[2]) % *options.modulus) % *options.modulus;
        return target;
      });
}

void check_pages(const Call& call, const PagedCacheWriteOptions& /*options*/) {
  const Dims& dst = call.input(0).shape();
  const Tensor& src = call.input(1);
  require(dst.size() == 4, "dst must be [pages, P, H, D], got {}", dst);
  require(src.rank() == 3, "src must be [T, H, D], got {}", src.shape());
  expect_shape("src", src, {src.shape()[0], dst[2], dst[3]});
  expect_dtype("slots", call.input(2), kIndices);
  expect_shape("slots", call.input(2), {src.shape()[0]});
  if (src.numel() > 0 && call.input(0).numel() == 0) {
    fail(ErrorCode::out_of_range, "every slot is out of range for the pages {}", dst);
  }
}

/// Distinct slots below `count`, a power of two, in no order.
SampleInput slots(DType dtype, std::int64_t tokens, std::int64_t count) {
  return {dtype, {tokens}, [count](Random&, std::int64_t token) {
            return static_cast<Exact>((token * 1237 + count - 1) % count);
          }};
}

Operator paged_cache_write() {
  using Options = PagedCacheWriteOptions;
  return writing<Options>(
      {.name = "paged_cache_write",
       .summary = "Copies token t of `src` to slot slots[t] % P of page slots[t] / P of `dst`",
       .inputs = {{.name = "slots", .keyed = false}},
       .samples =
           [](const Signature& t) {
             return by_size(
                 t, {write<Options>(t, {4, 4, 2, 16}, {5, 2, 16}, {}, slots(DType::i32, 5, 16)),
                     write<Options>(t, {3, 3, 1, 37}, {3, 1, 37}, {}, slots(DType::i64, 3, 8)),
                     write<Options>(t, {2, 32, 1, 1}, {40, 1, 1}, {}, slots(DType::u32, 40, 64))});
           },
       .benchmarks = [](const Signature& t) -> Samples {
         const SampleInput where = slots(DType::i32, 4096, 8192);
         return {write<Options>(t, {512, 16, 8, 128}, {4096, 8, 128}, {}, where)};
       }},
      check_pages, [](Inputs inputs, const Options&, const Dims& position) -> Dims {
        const std::int64_t slot = integer_at(inputs[2], position[0]);
        const std::int64_t page_size = inputs[0].shape[1];
        return {slot / page_size, slot % page_size, position[1], position[2]};
      });
}

}  // namespace

std::vector<Operator> cache_write_operators() {
  return {cache_write(), cache_write_at(), cache_write_ring(), paged_cache_write()};
}

}  // namespace stoker::ops
