#include "kernels/random_chain.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/fail.hpp"
#include "core/layout.hpp"

namespace stoker::test {
namespace {

using experimental::Array;
using experimental::Integers;
using View = Chain::View;
using Settings = std::vector<std::pair<std::string_view, experimental::Value>>;

constexpr std::int64_t kExtents[]{0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 8, 16, 17, 32, 33, 64, 130};
constexpr DType kDTypes[]{DType::f32, DType::f32, DType::f16, DType::bf16};
constexpr std::int64_t kMostElements = 3000;
constexpr std::size_t kSteps = 10;
/// bf16 holds every integer up to 256, and f32 every sum of 130 products of two such.
constexpr int kLargestValue = 256;

struct Request {
  std::string_view op;
  std::vector<View> inputs;
  Dims shape;  ///< Of the output.
  Settings settings = {};
  bool exact = true;
};

/// Where each element lies in its buffer, in row-major order.
std::vector<std::int64_t> places_of(const View& view) {
  std::vector<std::int64_t> places{view.offset};
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    std::vector<std::int64_t> finer;
    for (const std::int64_t place : places) {
      for (std::int64_t i = 0; i < view.shape[axis]; ++i) {
        finer.push_back(place + i * view.strides[axis]);
      }
    }
    places = std::move(finer);
  }
  return places;
}

class Builder {
 public:
  explicit Builder(std::uint64_t seed) : random_(seed), dtype_(any_of(kDTypes)) {}

  Chain build() && {
    values_.push_back(operand(random_shape()));
    while (chain_.steps.size() < kSteps) add_step(random_request());
    return std::move(chain_);
  }

 private:
  bool one_in(std::int64_t cases) { return random_.below(cases) == 0; }

  template <class Choices>
  std::ranges::range_value_t<Choices> any_of(const Choices& choices) {
    return choices[random_.below(std::ssize(choices))];
  }

  Dims random_shape() {
    Dims shape;
    for (auto rank = 1 + random_.below(4); rank > 0; --rank) shape.push_back(any_of(kExtents));
    return element_count(shape) <= kMostElements ? shape : random_shape();
  }

  /// With permuted, gapped and reversed axes, in a buffer that is in use if one is large enough.
  View random_view(const Dims& shape) {
    std::vector<int> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (one_in(3)) std::swap(order.front(), order[random_.below(shape.size())]);
    View view{.shape = shape, .strides = shape, .offset = one_in(3) ? random_.below(9) : 0};
    std::int64_t span = 1;
    const std::int64_t margin = view.offset;
    for (const int axis : order) {
      if (one_in(8)) span += one_in(2) ? span : 1;
      const bool reversed = shape[axis] > 0 && one_in(10);
      view.strides[axis] = reversed ? -span : span;
      if (reversed) view.offset += span * (shape[axis] - 1);
      span *= std::max<std::int64_t>(shape[axis], 1);
    }
    view.buffer = buffer_of(margin + span);
    return view;
  }

  std::size_t buffer_of(std::int64_t elements) {
    const auto index = static_cast<std::size_t>(random_.below(std::ssize(chain_.buffers) + 1));
    if (index < chain_.buffers.size()) {
      const Chain::Buffer& old = chain_.buffers[index];
      if (old.exact && old.dtype == dtype_ && std::ssize(old.expected) >= elements) return index;
    }
    std::vector<float> values(elements);
    for (float& value : values) value = static_cast<float>(random_.below(5) - 2);
    chain_.buffers.push_back({dtype_, values, values});
    return chain_.buffers.size() - 1;
  }

  View operand(const Dims& shape) {
    if (!values_.empty()) {
      const View earlier = any_of(values_);
      if (earlier.shape == shape && chain_.buffers[earlier.buffer].dtype == dtype_) return earlier;
    }
    View view = random_view(shape);
    if (one_in(6)) view.strides[static_cast<int>(random_.below(shape.size()))] = 0;
    return view;
  }

  /// Mostly the latest result, so that chains grow long enough to fuse.
  View next_input() {
    View x = one_in(4) ? any_of(values_) : values_.back();
    dtype_ = chain_.buffers[x.buffer].dtype;
    const auto axis = static_cast<int>(random_.below(x.shape.size()));
    if (one_in(8)) {
      std::swap(x.shape[axis], x.shape[-1]);
      std::swap(x.strides[axis], x.strides[-1]);
    } else if (x.shape[axis] > 1 && element_count(x.shape) > 0 && one_in(8)) {
      x.offset += x.strides[axis];
      --x.shape[axis];
    }
    return one_in(12) ? operand(random_shape()) : x;
  }

  Request random_request() {
    const View x = next_input();
    const std::int64_t dim = random_.below(x.shape.size());
    const auto resized = [&](std::int64_t axis, std::int64_t extent) {
      Dims shape = x.shape;
      shape[static_cast<int>(axis)] = extent;
      return shape;
    };
    const std::int64_t other = any_of(kExtents);
    switch (random_.below(16)) {
      case 0: return {any_of(std::array{"neg", "abs", "relu", "copy"}), {x}, x.shape};
      case 1: return {"clamp", {x}, x.shape, {{"min", -2.0}, {"max", 3.0}}};
      case 2: return {"flip", {x}, x.shape, {{"dims", Integers{dim}}}};
      case 3: return {"roll", {x}, x.shape, {{"shift", other}, {"dim", dim}}};
      case 4: return {"cumsum", {x}, x.shape, {{"dim", dim}}};
      case 5: return {"sum", {x}, resized(dim, 1), {{"dims", dim}, {"keepdim", true}}};
      case 6:
        return {"concat",
                {x, operand(resized(dim, other))},
                resized(dim, x.shape[static_cast<int>(dim)] + other),
                {{"dim", dim}}};
      case 7:
        dtype_ = any_of(kDTypes);
        return {"cast", {x}, x.shape, {{"to", std::string(to_string(dtype_))}}};
      case 8:
      case 9:
        if (x.shape.size() < 2 || x.shape[-1] > 130) return random_request();
        return {"matmul", {x, operand({x.shape[-1], other})}, resized(-1, other)};
      case 10: return {any_of(std::array{"softmax", "rms_norm"}), {x}, x.shape, {}, false};
      default:
        return {any_of(std::array{"add", "sub", "mul", "maximum"}),
                {x, operand(one_in(4) ? resized(dim, 1) : x.shape)},
                x.shape};
    }
  }

  [[nodiscard]] Array read(const View& view) const {
    const Chain::Buffer& buffer = chain_.buffers[view.buffer];
    Array array{buffer.dtype, view.shape};
    for (const std::int64_t place : places_of(view))
      array.values.push_back(buffer.expected.at(place));
    return array;
  }

  /// Leaves the call out if its result would be too large.
  void add_step(const Request& request) {
    const auto& [name, inputs, shape, settings, exact] = request;
    if (element_count(shape) > kMostElements) return;
    const experimental::Operator& op = experimental::table().find(name);
    Chain::Step step{&op, op.make_options ? op.make_options(nullptr) : nullptr, inputs};
    for (const auto& [key, value] : settings) {
      std::ranges::find(op.parameters, key, &experimental::Parameter::name)
          ->set(step.options.get(), value);
    }
    std::vector<Array> arrays(std::max(op.inputs.size(), step.inputs.size()));
    std::ranges::transform(step.inputs, arrays.begin(), [&](const View& x) { return read(x); });
    Array result{dtype_, shape, std::vector<experimental::Exact>(element_count(shape))};
    op.reference(arrays, step.options.get(), {&result, 1});
    if (std::ranges::any_of(result.values, [](auto y) { return std::abs(y) > kLargestValue; })) {
      return;
    }
    place_output(step, shape, exact);
    std::vector<float>& target = chain_.buffers[step.output.buffer].expected;
    for (std::size_t i = 0; const std::int64_t place : places_of(step.output)) {
      target.at(place) = static_cast<float>(result.values[i++]);
    }
    if (exact) values_.push_back(step.output);
    chain_.steps.push_back(std::move(step));
  }

  /// In a new tensor, in place, or anywhere, which may overlap an input in any way.
  void place_output(Chain::Step& step, const Dims& shape, bool exact) {
    step.makes_output = !exact || !one_in(3);
    if (step.makes_output) {
      step.output = {chain_.buffers.size(), shape, dense_strides(shape)};
      chain_.buffers.push_back(
          {dtype_, {}, std::vector<float>(element_count(shape)), exact, !exact || one_in(4)});
      return;
    }
    const View& x = step.inputs.front();
    const bool fits = x.shape == shape && chain_.buffers[x.buffer].dtype == dtype_ &&
                      std::ranges::count(x.strides, 0) == 0;
    step.output = fits && one_in(2) ? x : random_view(shape);
    chain_.buffers[step.output.buffer].kept |= one_in(2);
  }

  experimental::Random random_;
  DType dtype_;  ///< Of the operands that are being chosen.
  Chain chain_;
  std::vector<View> values_;
};

}  // namespace

Chain random_chain(std::uint64_t seed) {
  Chain chain = Builder(seed).build();
  chain.buffers[chain.steps.back().output.buffer].kept = true;
  return chain;
}

std::string describe(const Chain& chain) {
  const auto of = [&](const View& view) {
    return text(" #{} {} {} by {} at {}", view.buffer, chain.buffers[view.buffer].dtype, view.shape,
                view.strides, view.offset);
  };
  std::string lines;
  for (const Chain::Step& step : chain.steps) {
    lines += "\n" + step.op->name;
    for (const View& input : step.inputs) lines += of(input);
    lines += (step.makes_output ? " makes" : " into") + of(step.output);
  }
  return lines;
}

}  // namespace stoker::test
