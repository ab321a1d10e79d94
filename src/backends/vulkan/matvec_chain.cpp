// One dispatch for a product of one row and the small calls around it.
#include "backends/gpu/matvec_chain.hpp"

#include <algorithm>

#include "backends/vulkan/backend.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/matvec.hpp"
#include "backends/vulkan/matvec_strips.hpp"
#include "backends/vulkan/teams.hpp"
#include "ops/attention.hpp"
#include "ops/elementwise.hpp"
#include "ops/norm.hpp"

namespace stoker::vulkan {
namespace {

/// A chain's norm, and the team that its own shader would give it.
class Norm {
 public:
  explicit Norm(const Call& call)
      : call_(call),
        norm_(call.outputs.size() == 2 ? ops::NormCall::add_rms(call) : ops::NormCall::rms(call)),
        sum_(norm_.residual.defined() ? call.output(1) : norm_.residual),
        team_(Sweep::normalising(call, norm_), gpu::Work::norm, team_shape(call),
              {&norm_.x, &call.output(), &norm_.residual, &sum_},
              norm_.weight.defined() && rows_aligned(norm_.weight, 16)) {}

  /// The padded result, and the subgroups' sums.
  [[nodiscard]] Index shared_bytes() const {
    return Index{18} * team_.only_runs * team_.members +
           16 * ceil_div(team_.members, 4 * gpu_of(call_).adapter.subgroup_size);
  }

  [[nodiscard]] bool is_held() const {
    return team_.access == gpu::Access::rows && team_.only_runs > 0;
  }

  void bind(Shader& shader) const {
    shader.define("MEMBERS", team_.members).define("NORM_RUNS", team_.only_runs);
    shader.reads("NORM_X", norm_.x).reads("NORM_RESIDUAL", norm_.residual);
    shader.reads("NORM_WEIGHT", norm_.weight).writes("NORM_SUM", sum_);
    shader.touches(call_.output(), true)
        .define("PAIRED", is_half(norm_.x.dtype()))
        .setting("NORM_LENGTH", norm_.x.numel());
    shader.real("eps", norm_.eps).real("share", 1 / static_cast<double>(norm_.x.numel()));
  }

 private:
  const Call& call_;
  ops::NormCall norm_;
  const Tensor& sum_;
  gpu::Tiling team_;
};

/// Whether a product is one of the row `ordered_int8_packed`. A chain has only the call to tell it
/// by.
bool adds_in_order(const Call& call) {
  return call.op->name == "matmul_quant" && call.contract.batch_invariant &&
         gpu_of(call).adapter.i8_matrices;
}

/// The same for `cooperative_fixed_packed`.
bool goes_by_strips(const Call& call) {
  return call.op->name != "matmul_quant" && call.contract.batch_invariant &&
         StripMatvec(call).suits();
}

bool takes(const experimental::Launch& launch) {
  const auto& [row, call] = launch;
  if (row->op.ends_with("rms_norm")) return row->name == "lines" && Norm(*call).is_held();
  if (row->op == "matmul_quant") {
    return row->name == (adds_in_order(*call) ? "ordered_int8_packed" : "matvec_int8_packed");
  }
  if (row->op.starts_with("matmul")) {
    return row->name == (goes_by_strips(*call) ? "cooperative_fixed_packed" : "matvec_packed");
  }
  const DType written = call->output().dtype();
  return written == DType::f32 || is_half(written);
}

bool suits_a_norm(const StripMatvec& strips) { return strips.suits() && !strips.has_many_strips(); }

std::size_t reach(std::span<const experimental::Launch> launches) {
  const std::size_t count = gpu::MatvecChain::reach(launches, takes);
  if (count < 2 || !launches[0].kernel->op.ends_with("rms_norm")) return count;
  const Call& product = *launches[1].call;
  const Index reserved = Norm(*launches[0].call).shared_bytes();
  const bool fits = goes_by_strips(product)
                        ? suits_a_norm(StripMatvec(product, reserved))
                        : Matvec(product, adds_in_order(product), reserved).fits();
  return fits ? count : 0;
}

void bind_gate(Shader& shader, const ops::MapCall& gate) {
  const auto [first, second] = gate.parameter_bits;
  shader.define("DISTANCE", gate.out.numel()).define("FORMULA", gate.graph.source(gate.compute));
  shader.indices("parameters", std::array{static_cast<Index>(first), static_cast<Index>(second)});
  shader.writes("GATED", gate.out);
}

void bind_rope(Shader& shader, const ops::RopeCall& rope) {
  const Index head_size = rope.x.shape()[-1];
  shader.define("HEAD_SIZE", head_size).define("DISTANCE", rope.interleaved ? 1 : head_size / 2);
  shader.reads("COS", rope.cos).reads("SIN", rope.sin).reads("POSITION", rope.positions);
  shader.index("cos_stride", rope.cos.strides()[0]).index("sin_stride", rope.sin.strides()[0]);
  shader.index("table_rows", rope.cos.shape()[0]).may_report(gpu::Fault::rope);
  shader.integer("turned", rope.x.numel());
}

void bind_cache(Shader& shader, const Call& write, const Tensor& product) {
  const gpu::CachedElements cached = *gpu::CachedElements::of(write, product);
  shader.define("CACHE_RUN", cached.run).define("CACHE_FAULT", cached.fault);
  shader.integer("first_cached", cached.first).integer("cached", cached.count);
  shader.writes("CACHE", Tensor::wrap(product.device(), cached.dtype, {1}, cached.cache));
  shader.touches(write.output(), true).reads("CACHE_INDEX", *cached.index);
  shader.index("last_index", cached.last_index).index("index_step", cached.index_step);
  shader.index("run_step", cached.run_step);
}

template <class Product>
void dispatch(const gpu::MatvecChain& chain, const Product& matvec) {
  Shader shader = matvec.shader(chain.gate != nullptr && formula_may_flush(*chain.gate));
  if (chain.norm) Norm(*chain.norm).bind(shader);
  if (chain.gate) bind_gate(shader, ops::MapCall(*chain.gate));
  if (chain.rope) bind_rope(shader, ops::RopeCall(*chain.rope));
  if (chain.cache_write) bind_cache(shader, *chain.cache_write, chain.product->output());
  shader.dispatch(matvec.workgroups());
}

void run(std::span<const Call> calls) {
  const gpu::MatvecChain chain(calls);
  const Call& product = *chain.product;
  const Index reserved = chain.norm ? Norm(*chain.norm).shared_bytes() : 0;
  if (goes_by_strips(product)) {
    dispatch(chain, StripMatvec(product, reserved));
  } else {
    dispatch(chain, Matvec(product, adds_in_order(product), reserved));
  }
}

}  // namespace

std::span<const Combiner> combiners() {
  static constexpr Combiner kChain{"matvec_chain", reach, run};
  return {&kChain, 1};
}

}  // namespace stoker::vulkan
