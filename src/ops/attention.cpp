#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

constexpr std::array kMaskDTypes{DType::boolean, DType::u8,  DType::f64,
                                 DType::f32,     DType::f16, DType::bf16};

void infer(const Call& call, std::span<TensorSpec> outputs) {
  const AttentionCall a(call);
  const auto& options = call.options<AttentionOptions>();
  expect_shape("k", a.k, {a.batch, a.kv_heads, a.capacity, a.depth});
  expect_shape("v", a.v, {a.batch, a.kv_heads, a.capacity, a.value_depth});
  require(a.kv_heads >= 1 && a.heads % a.kv_heads == 0,
          "the {} query heads must be a multiple of the {} key heads", a.heads, a.kv_heads);
  require(a.kv_len >= 0 && a.kv_len <= a.capacity, "kv_len must lie in [0, {}], got {}", a.capacity,
          a.kv_len);
  require(options.softcap.value_or(1) > 0 && std::isfinite(a.softcap),
          "softcap must be positive and finite, got {}", a.softcap);
  for (const auto& window : {options.window_left, options.window_right}) {
    require(window.value_or(0) >= 0, "a window must not be negative, got {}", window.value_or(0));
  }
  expect_shape("slopes", a.slopes, {a.heads});
  expect_dtype("slopes", a.slopes, std::array{DType::f32, a.q.dtype()});
  expect_dtype("mask", a.mask, kMaskDTypes);
  if (a.mask.defined()) broadcast_strides(a.mask, {a.batch, a.heads, a.queries, a.capacity});
  expect_dtype("kv_len", a.kv_lens, kIndices);
  expect_one_form("kv_len", a.kv_lens, options.kv_len.scalar, {});
  if (a.kv_lens.shape() != Dims{1}) expect_shape("kv_len", a.kv_lens, {a.batch});
  outputs[0] = {a.q.dtype(), {a.batch, a.heads, a.queries, a.value_depth}};
}

/// A length that lives on the device counts as the whole cache.
Cost cost(const Call& call) {
  const AttentionCall a(call);
  const auto queries = static_cast<double>(a.queries);
  const auto keys = static_cast<double>(a.kv_len);
  const double hidden = a.right == 0 ? (std::min(queries, keys) - 1) / 2 : 0;
  const double seen = std::min(keys - hidden, static_cast<double>(a.left + a.right + 1));
  const auto per_pair = static_cast<double>(2 * a.batch * a.heads * (a.depth + a.value_depth));
  return {queries * seen * per_pair, bytes_moved(call)};
}

/// One query row's view of the keys.
class Scorer {
 public:
  Scorer(Inputs inputs, const AttentionOptions& options, const Dims& row)
      : inputs_(inputs), options_(options), row_(row) {
    const Array& lens = inputs[5];
    length_ = given(lens) ? static_cast<std::int64_t>(element_at(lens, {row[0]}))
                          : options.kv_len.scalar.value_or(inputs[1].shape[2]);
    position_ = row[2] + options.q_offset.value_or(length_ - inputs[0].shape[2]);
  }

  [[nodiscard]] bool sees(std::int64_t key) const {
    if (key >= length_ || (options_.causal && key > position_)) return false;
    if (options_.window_left && position_ - key > *options_.window_left) return false;
    if (options_.window_right && key - position_ > *options_.window_right) return false;
    return !given(mask()) || mask_at(key) != (is_float(mask().dtype) ? -kInfinity : 0);
  }

  [[nodiscard]] Exact score(std::int64_t key) const {
    const Array& q = inputs_[0];
    const std::int64_t depth = q.shape[3];
    const std::int64_t query = (row_[0] * q.shape[1] + row_[1]) * q.shape[2] + row_[2];
    const std::int64_t first = cache_row(key) * depth;
    Exact s = 0;
    for (std::int64_t d = 0; d < depth; ++d) {
      s += q.values[query * depth + d] * inputs_[1].values[first + d];
    }
    s *= options_.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(depth, 1)));
    if (options_.softcap) s = *options_.softcap * std::tanh(s / *options_.softcap);
    if (given(inputs_[3])) s -= inputs_[3].values[row_[1]] * std::abs(position_ - key);
    return given(mask()) && is_float(mask().dtype) ? s + mask_at(key) : s;
  }

  [[nodiscard]] std::int64_t cache_row(std::int64_t key) const {
    const Dims& k = inputs_[1].shape;
    return (row_[0] * k[1] + row_[1] / (inputs_[0].shape[1] / k[1])) * k[2] + key;
  }

 private:
  [[nodiscard]] const Array& mask() const { return inputs_[4]; }
  [[nodiscard]] Exact mask_at(std::int64_t key) const {
    return element_at(mask(), {row_[0], row_[1], row_[2], key});
  }

  Inputs inputs_;
  const AttentionOptions& options_;
  Dims row_;
  std::int64_t length_;
  std::int64_t position_;
};

void reference(Inputs inputs, const void* options, Outputs outputs) {
  const Array& v = inputs[2];
  Array& y = outputs[0];
  const std::int64_t width = v.shape[3];
  for (std::int64_t first = 0; first < std::ssize(y.values); first += width) {
    const Scorer row(inputs, options_of<AttentionOptions>(options), position_of(first, y.shape));
    std::vector<std::pair<std::int64_t, Exact>> visible;
    Exact largest = -kInfinity;
    for (std::int64_t key = 0; key < v.shape[2]; ++key) {
      if (!row.sees(key)) continue;
      largest = std::max(largest, visible.emplace_back(row.cache_row(key), row.score(key)).second);
    }
    Exact total = 0;
    for (auto& [cache_row, score] : visible) total += score = std::exp(score - largest);
    for (std::int64_t d = 0; d < width; ++d) {
      Exact sum = 0;
      for (const auto& [cache_row, weight] : visible) {
        sum += weight * v.values[cache_row * width + d];
      }
      y.values[first + d] = visible.empty() ? 0 : sum / total;
    }
  }
}

/// `sizes` is B, Hq, Hkv, Sq, Sk, D and Dv. `extras` are the slopes, the mask and the lengths.
Sample attention_sample(const Signature& t, const Dims& sizes, const AttentionOptions& options,
                        const std::array<SampleInput, 3>& extras = {}) {
  return sample({batched(random_input(t[0], {sizes[0], sizes[1], sizes[3], sizes[5]}, 1.5)),
                 batched(random_input(t[1], {sizes[0], sizes[2], sizes[4], sizes[5]})),
                 batched(random_input(t[2], {sizes[0], sizes[2], sizes[4], sizes[6]})), extras[0],
                 extras[1], extras[2]},
                options);
}

/// Fills the keys and values from `first` on with NaN.
Sample poisoned(Sample base, std::int64_t first) {
  for (SampleInput& cache : std::span(base.inputs).subspan(1, 2)) {
    cache.draw = [first, shape = cache.shape](Random& random, std::int64_t index) -> Exact {
      return index / shape[3] % shape[2] >= first ? kNan : random.normal();
    };
  }
  return base;
}

Samples samples(const Signature& t) {
  const auto lengths = [](DType dtype, std::vector<Exact> values) {
    const Dims shape{std::ssize(values)};
    SampleInput lens = fixed_input(dtype, shape, std::move(values));
    lens.batched = shape[0] > 1;
    return std::array<SampleInput, 3>{{{}, {}, lens}};
  };
  const SampleInput slopes = fixed_input(DType::f32, {4}, {0.5, 0.25, 0.125, 0.0625});
  const SampleInput bias =
      fixed_input(t[0], {4, 19, 70}, {0, 1, -kInfinity, -2, 0.5, -kInfinity, 0});
  const SampleInput padding = batched(random_input(DType::boolean, {2, 1, 1, 70}));
  const SampleInput blind_rows = fixed_input(DType::u8, {19, 1}, {7, 0});
  Sample nan_value = attention_sample(t, {1, 2, 1, 40, 40, 64, 64}, {.causal = true});
  nan_value.inputs[2] = with_value(nan_value.inputs[2], 25 * 64 + 3, kNan);
  return {
      attention_sample(t, {2, 4, 2, 75, 75, 64, 64}, {.causal = true}),
      attention_sample(t, {1, 2, 1, 33, 200, 128, 128}, {.causal = true, .window_left = 90}),
      attention_sample(t, {2, 3, 3, 9, 21, 7, 11},
                       {.scale = 0.3, .window_right = 2, .q_offset = -4}),
      attention_sample(t, {1, 1, 1, 3, 20, 256, 256}, {}),
      attention_sample(t, {1, 7, 1, 2, 50, 80, 80}, {.softcap = 2}),
      attention_sample(t, {2, 4, 2, 19, 70, 64, 64}, {.softcap = 5}, {slopes, bias, {}}),
      attention_sample(t, {2, 4, 4, 19, 70, 64, 64}, {.causal = true}, {{{}, padding, {}}}),
      attention_sample(t, {1, 2, 2, 19, 5, 64, 64}, {}, {{{}, blind_rows, {}}}),
      poisoned(attention_sample(t, {3, 8, 2, 1, 900, 128, 128}, {.causal = true},
                                lengths(DType::i32, {777, 0, 130})),
               777),
      poisoned(attention_sample(t, {1, 9, 3, 1, 700, 64, 64}, {.causal = true, .window_left = 400},
                                lengths(DType::i64, {650})),
               650),
      poisoned(attention_sample(t, {2, 2, 1, 20, 100, 64, 64}, {.causal = true, .kv_len = 71}), 71),
      poisoned(attention_sample(t, {1, 2, 1, 30, 30, 64, 64}, {.causal = true}), 20),
      nan_value,
      attention_sample(t, {1, 2, 1, 3, 0, 8, 8}, {}),
      attention_sample(t, {1, 2, 1, 0, 5, 8, 8}, {}),
  };
}

}  // namespace

AttentionCall::AttentionCall(const Call& call)
    : q(call.input(0)),
      k(call.input(1)),
      v(call.input(2)),
      slopes(call.input(3)),
      mask(call.input(4)),
      kv_lens(call.input(5)) {
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
          "q, k and v must be [B, H, S, D], got {}, {} and {}", q.shape(), k.shape(), v.shape());
  batch = q.shape()[0];
  heads = q.shape()[1];
  queries = q.shape()[2];
  depth = q.shape()[3];
  kv_heads = k.shape()[1];
  capacity = k.shape()[2];
  value_depth = v.shape()[3];

  const auto& options = call.options<AttentionOptions>();
  scale = options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(depth, 1)));
  softcap = options.softcap.value_or(0);
  kv_len = options.kv_len.scalar.value_or(capacity);
  if (options.q_offset) q_offset = std::clamp(*options.q_offset, -kUnbounded / 2, kUnbounded / 2);
  left = std::min(options.window_left.value_or(kUnbounded), kUnbounded);
  right = options.causal ? 0 : std::min(options.window_right.value_or(kUnbounded), kUnbounded);
}

std::vector<Operator> attention_operators() {
  std::vector<Signature> signatures = uniform_signatures(kFloats, 4);
  for (const DType half : kHalves) {
    signatures.push_back({DType::f32, half, half, DType::f32});
    signatures.push_back({half, DType::f32, DType::f32, half});
  }
  using Options = AttentionOptions;
  return {{
      .name = "attention",
      .summary = "Scaled dot-product attention, with grouped heads, windows, masks and biases",
      .inputs = {{"q"},
                 {"k"},
                 {"v"},
                 {.name = "slopes", .keyed = false, .optional = true},
                 {.name = "mask", .keyed = false, .optional = true},
                 {.name = "kv_len", .keyed = false, .optional = true}},
      .parameters = {parameter("scale", &Options::scale), parameter("causal", &Options::causal),
                     parameter("window_left", &Options::window_left),
                     parameter("window_right", &Options::window_right),
                     parameter("softcap", &Options::softcap), parameter("kv_len", &Options::kv_len),
                     parameter("q_offset", &Options::q_offset)},
      .make_options = make_options<Options>,
      .signatures = signatures,
      .infer = infer,
      .cost = cost,
      .reference = reference,
      .error_limit = summation_bound,
      .samples = samples,
      .benchmarks = [](const Signature& t) -> Samples {
        return {attention_sample(t, {1, 32, 8, 1, 128, 128, 128}, {.causal = true}),
                attention_sample(t, {1, 32, 8, 1, 32768, 128, 128}, {.causal = true}),
                attention_sample(t, {1, 32, 8, 512, 512, 128, 128}, {.causal = true}),
                attention_sample(t, {1, 16, 16, 1024, 1024, 64, 64}, {.causal = true})};
      },
  }};
}

}  // namespace stoker::ops
