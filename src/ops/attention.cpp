#include "ops/attention.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "ops/attention_samples.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

constexpr std::array kMaskDTypes{DType::boolean, DType::u8,  DType::f64,
                                 DType::f32,     DType::f16, DType::bf16};

void check_caches(const AttentionCall& a) {
  if (a.form == AttentionForm::general) {
    expect_shape("k", a.k, {a.batch, a.kv_heads, a.capacity, a.depth});
    expect_shape("v", a.v, {a.batch, a.kv_heads, a.capacity, a.value_depth});
    return;
  }
  const std::int64_t tokens = a.form == AttentionForm::causal ? a.queries : a.capacity;
  const Dims shape = a.is_paged() ? Dims{a.pages, a.page_size, a.kv_heads, a.depth}
                                  : Dims{tokens, a.kv_heads, a.depth};
  expect_shape("k", a.k, shape);
  expect_shape("v", a.v, shape);
}

void check_indices(std::string_view name, const Tensor& indices, const Dims& shape) {
  expect_dtype(name, indices, kIndices);
  expect_shape(name, indices, shape);
}

void infer(const Call& call, std::span<TensorSpec> outputs) {
  const AttentionCall a(call);
  check_caches(a);
  require(a.kv_heads >= 1 && a.heads % a.kv_heads == 0,
          "the {} query heads must be a multiple of the {} key heads", a.heads, a.kv_heads);
  expect_shape("slopes", a.slopes, {a.heads});
  expect_dtype("slopes", a.slopes, std::array{DType::f32, a.q.dtype()});
  if (a.form == AttentionForm::general) {
    expect_dtype("mask", a.mask, kMaskDTypes);
    if (a.mask.defined()) broadcast_strides(a.mask, {a.batch, a.heads, a.queries, a.capacity});
    expect_one_form("kv_len", a.kv_lens, call.options<AttentionRequest>().kv_len.scalar, {});
    check_indices("kv_len", a.kv_lens, {a.kv_lens.shape() == Dims{1} ? 1 : a.batch});
  } else if (a.is_paged()) {
    check_indices("table", a.table, {a.batch, a.table.shape()[1]});
    check_indices("lens", a.kv_lens, {a.batch});
    check_indices("q_lens", a.q_lens, {a.batch});
  }
  outputs[0] = {a.q.dtype(), a.q.shape()};
  outputs[0].shape[-1] = a.value_depth;
  if (outputs.size() > 1) outputs[1] = {DType::f32, {a.batch, a.heads, a.queries}};
}

Cost cost_with_keys(const Call& call, double keys) {
  const AttentionCall a(call);
  const auto queries = static_cast<double>(a.queries);
  const double hidden = a.right == 0 ? (std::min(queries, keys) - 1) / 2 : 0;
  const double seen = std::min(keys - hidden, static_cast<double>(a.left + a.right + 1));
  const auto per_pair = static_cast<double>(2 * a.batch * a.heads * (a.depth + a.value_depth));
  const auto key_bytes = static_cast<double>(a.batch * a.kv_heads * (a.depth + a.value_depth) *
                                             static_cast<std::int64_t>(size_of(a.k.dtype())));
  const double read = std::min(keys, seen + queries + std::max(hidden, 0.0));
  const auto whole_caches = static_cast<double>(byte_count(a.k) + byte_count(a.v));
  return {queries * seen * per_pair, bytes_moved(call) - whole_caches + read * key_bytes};
}

/// A length that lives on the device counts as the whole cache.
Cost cost(const Call& call) {
  return cost_with_keys(call, static_cast<double>(AttentionCall(call).kv_len));
}

Cost actual_cost(const Call& call) {
  const Tensor& lengths = AttentionCall(call).kv_lens;
  if (lengths.numel() == 0) return cost(call);
  std::vector<std::byte> bytes(byte_count(lengths));
  lengths.read(bytes);
  Exact sum = 0;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(lengths.dtype())) {
    sum += load(lengths.dtype(), &bytes[at]);
  }
  return cost_with_keys(call, static_cast<double>(sum / lengths.numel()));
}

Sample with_lse(Sample base) {
  static_cast<AttentionRequest*>(base.options.get())->return_lse = true;
  return base;
}

Samples general_samples(const Signature& t) {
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
  const SampleInput first_keys{
      DType::boolean, {600}, [](Random&, std::int64_t key) -> Exact { return key < 500 ? 1 : 0; }};
  Sample nan_value = attention_sample(t, {1, 2, 1, 40, 40, 64, 64}, {.causal = true});
  nan_value.inputs[2] = with_value(nan_value.inputs[2], 25 * 64 + 3, kNan);
  return {
      attention_sample(t, {2, 4, 2, 75, 75, 64, 64}, {.causal = true}),
      attention_sample(t, {1, 2, 1, 33, 200, 128, 128}, {.causal = true, .window_left = 90}),
      with_lse(attention_sample(t, {1, 1, 1, 70, 500, 32, 32}, {.window_left = 450})),
      attention_sample(t, {1, 2, 2, 17, 30, 40, 24}, {.scale = -0.2}),
      attention_sample(t, {2, 3, 3, 9, 21, 7, 11},
                       {.scale = 0.3, .window_right = 2, .q_offset = -4}),
      attention_sample(t, {1, 3, 1, 3, 40, 256, 256}, {}),
      attention_sample(t, {1, 7, 1, 2, 50, 80, 80}, {.softcap = 2}),
      with_lse(attention_sample(t, {2, 4, 2, 19, 70, 64, 64}, {.softcap = 5}, {slopes, bias, {}})),
      attention_sample(t, {2, 4, 4, 19, 70, 64, 64}, {.causal = true}, {{{}, padding, {}}}),
      with_lse(attention_sample(t, {1, 2, 2, 19, 5, 64, 64}, {}, {{{}, blind_rows, {}}})),
      poisoned(attention_sample(t, {1, 9, 1, 1, 600, 64, 64}, {}, {{{}, first_keys, {}}}), 500),
      poisoned(with_lse(attention_sample(t, {3, 9, 1, 1, 900, 128, 128}, {.causal = true},
                                         lengths(DType::i32, {777, 0, 130}))),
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

Samples general_benchmarks(const Signature& t) {
  return {attention_sample(t, {1, 32, 8, 1, 128, 128, 128}, {.causal = true}),
          attention_sample(t, {1, 32, 8, 1, 32768, 128, 128}, {.causal = true}),
          attention_sample(t, {1, 32, 8, 512, 512, 128, 128}, {.causal = true}),
          attention_sample(t, {1, 16, 16, 1024, 1024, 64, 64}, {.causal = true})};
}

/// `sizes` is Sq, Hq, the cache's length, Hkv and D.
Sample token_major_sample(const Signature& t, const Dims& sizes,
                          std::optional<std::int64_t> past = {}) {
  const Dims cache{sizes[2], sizes[3], sizes[4]};
  Sample base{{random_input(t[0], {sizes[0], sizes[1], sizes[4]}, 1.5), random_input(t[1], cache),
               random_input(t[2], cache)}};
  return past ? sample(base.inputs, CachedAttentionOptions{past}) : base;
}

/// `sizes` is Hq, Hkv, Sq, P and D. The pages are dealt out of order, and each slot outside a
/// sequence is NaN. The table has no page for the first `skipped` entries, nor past a length.
Sample paged_sample(const Signature& t, const Dims& sizes, const std::vector<Exact>& lens,
                    const PagedAttentionOptions& options = {}, std::int64_t skipped = 0) {
  const std::int64_t batch = std::ssize(lens);
  const std::int64_t size = sizes[3];
  const std::int64_t entries = ceil_div(static_cast<std::int64_t>(std::ranges::max(lens)), size);
  std::vector<std::int64_t> order(batch * entries);
  std::iota(order.begin(), order.end(), 0);
  Random random(2);
  for (std::int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[random.below(i)]);
  std::vector<Exact> table(order.size(), -1);
  std::vector<std::int64_t> filled(order.size());
  for (std::int64_t i = 0; i < std::ssize(order); ++i) {
    const auto rest = static_cast<std::int64_t>(lens[i / entries]) - i % entries * size;
    if (rest <= 0 || i % entries < skipped) continue;
    table[i] = static_cast<Exact>(order[i]);
    filled[order[i]] = rest;
  }
  const auto cache = [&](DType dtype) -> SampleInput {
    return {dtype,
            {std::ssize(order), size, sizes[1], sizes[4]},
            [=, slot = sizes[1] * sizes[4]](Random& values, std::int64_t index) -> Exact {
              return index / slot % size < filled[index / slot / size] ? values.normal() : kNan;
            }};
  };
  return sample(
      {batched(random_input(t[0], {batch, sizes[0], sizes[2], sizes[4]}, 1.5)), cache(t[1]),
       cache(t[2]), batched(fixed_input(DType::i32, {batch, entries}, table)),
       batched(fixed_input(DType::i32, {batch}, lens))},
      options);
}

Samples paged_samples(const Signature& t) {
  Sample ragged = paged_sample(t, {4, 2, 20, 5, 64}, {110, 80, 60, 95},
                               {.scale = 0.2, .softcap = 4, .window_left = 70}, 1);
  ragged.inputs.push_back(fixed_input(DType::f32, {4}, {0.5, 0.25, 0.125, 0.0625}));
  ragged.inputs.push_back(batched(fixed_input(DType::i64, {4}, {20, 3, 0, 17})));
  return {paged_sample(t, {9, 1, 1, 16, 64}, {600, 0, 130}), ragged,
          paged_sample(t, {2, 1, 9, 16, 64}, {4, 70})};
}

Operator record_of(AttentionForm form, const char* summary,
                   const std::vector<experimental::Input>& more_inputs) {
  Operator op{.name = kAttentionNames.at(static_cast<std::size_t>(form)),
              .summary = summary,
              .inputs = {{"q"}, {"k"}, {"v"}},
              .signatures = uniform_signatures(kFloats, 4),
              .infer = infer,
              .cost = cost,
              .actual_cost = actual_cost,
              .reference = std::bind_front(attention_reference, form),
              .error_limit = summation_bound};
  op.inputs.insert(op.inputs.end(), more_inputs.begin(), more_inputs.end());
  for (const DType half : kHalves) {
    op.signatures.push_back({DType::f32, half, half, DType::f32});
    op.signatures.push_back({half, DType::f32, DType::f32, half});
  }
  return op;
}

experimental::Input optional_input(const char* name) {
  return {.name = name, .keyed = false, .optional = true};
}

Operator general_record() {
  Operator op = record_of(
      AttentionForm::general,
      "softmax(scale q k' + biases) v over [B, H, S, D], with grouped heads, windows, masks, "
      "softcap and ALiBi. `return_lse`, or `attention_with_lse` in C++, adds each row's "
      "log-sum-exp",
      {optional_input("slopes"), optional_input("mask"), optional_input("kv_len")});
  const auto field = []<class T>(const char* name, T AttentionOptions::* member) {
    return parameter<AttentionRequest, T>(name, member);
  };
  using Options = AttentionOptions;
  op.outputs = {"y", "lse"};
  op.outputs_asked = [](const Call& call) -> std::size_t {
    return call.options<AttentionRequest>().return_lse ? 2 : 1;
  };
  op.parameters = {field("scale", &Options::scale),
                   field("causal", &Options::causal),
                   field("window_left", &Options::window_left),
                   field("window_right", &Options::window_right),
                   field("softcap", &Options::softcap),
                   field("kv_len", &Options::kv_len),
                   field("q_offset", &Options::q_offset),
                   parameter("return_lse", &AttentionRequest::return_lse)};
  op.make_options = make_options<AttentionRequest>;
  op.samples = general_samples;
  op.benchmarks = general_benchmarks;
  return op;
}

Operator causal_record() {
  Operator op = record_of(AttentionForm::causal,
                          "Causal attention of one sequence, laid out as [S, H, D]", {});
  op.samples = [](const Signature& t) -> Samples {
    return {token_major_sample(t, {19, 4, 19, 2, 64}), token_major_sample(t, {0, 1, 0, 1, 8})};
  };
  op.benchmarks = [](const Signature& t) -> Samples {
    return {token_major_sample(t, {512, 32, 512, 8, 128})};
  };
  return op;
}

Operator cached_record() {
  Operator op = record_of(
      AttentionForm::cached,
      "Causal attention of new tokens [Sq, H, D] over a cache that holds them after `past` others",
      {});
  op.parameters = {parameter("past", &CachedAttentionOptions::past)};
  op.make_options = make_options<CachedAttentionOptions>;
  op.samples = [](const Signature& t) -> Samples {
    return {token_major_sample(t, {17, 4, 50, 2, 64}, 27),
            token_major_sample(t, {1, 4, 20, 2, 64}, 19)};
  };
  op.benchmarks = [](const Signature& t) -> Samples {
    return {token_major_sample(t, {1, 32, 32768, 8, 128}, 32767)};
  };
  return op;
}

Operator paged_record() {
  Operator op = record_of(AttentionForm::paged,
                          "Causal attention of several sequences, whose keys and values lie in the "
                          "pages that a table lists",
                          {{.name = "table", .keyed = false},
                           {.name = "lens", .keyed = false},
                           optional_input("slopes"),
                           optional_input("q_lens")});
  using Options = PagedAttentionOptions;
  op.parameters = {parameter("scale", &Options::scale), parameter("softcap", &Options::softcap),
                   parameter("window_left", &Options::window_left)};
  op.make_options = make_options<Options>;
  op.samples = paged_samples;
  op.benchmarks = [](const Signature& t) -> Samples {
    return {paged_sample(t, {32, 8, 1, 16, 128}, {32768}),
            paged_sample(t, {32, 8, 1, 16, 128}, std::vector<Exact>(32, 512))};
  };
  return op;
}

}  // namespace

std::vector<Operator> attention_operators() {
  const Operator general = general_record();
  const Operator causal = causal_record();
  return {general,
          causal,
          cached_record(),
          paged_record(),
          attention_backward_record(general),
          attention_backward_record(causal)};
}

}  // namespace stoker::ops
