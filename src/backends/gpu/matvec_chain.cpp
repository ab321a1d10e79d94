#include "backends/gpu/matvec_chain.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "backends/gpu/moves.hpp"
#include "core/layout.hpp"
#include "ops/attention.hpp"
#include "ops/elementwise.hpp"

namespace stoker::gpu {
namespace {

using experimental::Call;
using experimental::Launch;
using Index = std::int64_t;

bool is_one_of(const Call& call, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, call.op->name) > 0;
}

bool is_norm(const Call& call) { return is_one_of(call, {"rms_norm", "add_rms_norm"}); }
bool is_product(const Call& call) {
  return is_one_of(call, {"matmul", "matmul_bias", "matmul_quant"});
}
bool is_rope(const Call& call) { return call.op->name == "rope"; }
bool is_cache_write(const Call& call) {
  return is_one_of(call, {"cache_write_at", "paged_cache_write"});
}

/// Where `part` begins within `whole`, if it is a dense run of its elements.
std::optional<Index> place_of(const Tensor& part, const Tensor& whole) {
  const ByteRange inner = address_range(part);
  const ByteRange outer = address_range(whole);
  const auto size = static_cast<Index>(size_of(whole.dtype()));
  const bool within = inner.begin >= outer.begin && inner.end <= outer.end && part.numel() > 0;
  if (!within || !part.is_dense() || part.dtype() != whole.dtype()) return std::nullopt;
  return (inner.begin - outer.begin) / size;
}

bool has_one_row(const Call& product) {
  const Tensor& x = product.input(0);
  const Tensor& out = product.output();
  return x.numel() == x.shape()[-1] && x.is_dense() && out.is_dense() && x.dtype() == out.dtype() &&
         out.numel() <= std::numeric_limits<std::int32_t>::max() &&
         experimental::packing_of(product.input(1));
}

bool feeds(const Call& norm, const Call& product) {
  const Tensor& x = product.input(0);
  const auto is_dense = [](const Tensor* operand) {
    return operand->defined() && operand->is_dense();
  };
  return place_of(norm.output(), x) == 0 && norm.output().shape()[-1] == x.numel() &&
         std::ranges::all_of(norm.inputs, is_dense) &&
         std::ranges::all_of(norm.outputs, &Tensor::is_dense);
}

bool gates(const Call& call, const Tensor& product) {
  if (!call.op->formula) return false;
  const ops::MapCall map(call);
  const Index half = map.out.numel();
  const auto is_half = [&](int which) {
    return place_of(*map.inputs[which], product) == which * half &&
           map.inputs[which]->numel() == half;
  };
  return map.compute == DType::f32 && !map.bound.moves_bits && map.inputs.size() == 2 &&
         2 * half == product.numel() && map.out.is_dense() && map.out.dtype() == product.dtype() &&
         is_half(0) && is_half(1);
}

bool turns(const Call& call, const Tensor& product) {
  if (!is_rope(call)) return false;
  const ops::RopeCall rope(call);
  const Index size = rope.x.shape()[-1];
  return same_view(rope.x, call.output()) && place_of(rope.x, product) == 0 &&
         rope.cos.shape()[1] == size && product.numel() % size == 0 && rope.positions.defined() &&
         rope.positions.numel() == 1;
}

/// Workgroups run in any order, so but for what one call hands the next, nothing that the chain
/// writes may meet another of its operands.
bool keeps_operands_apart(const MatvecChain& chain) {
  std::vector<ByteRange> written;
  for (const Call* call : {chain.norm, chain.product, chain.gate, chain.cache_write}) {
    if (call == nullptr) continue;
    for (const Tensor& output : call->outputs) written.push_back(address_range(output));
  }
  std::vector<ByteRange> all = written;
  const auto add_inputs = [&](const Call* call, std::size_t handed_on) {
    if (call == nullptr) return;
    for (const Tensor* input : call->inputs.subspan(handed_on)) {
      if (input->defined()) all.push_back(address_range(*input));
    }
  };
  add_inputs(chain.norm, 0);
  add_inputs(chain.product, chain.norm ? 1 : 0);
  add_inputs(chain.rope, 1);
  add_inputs(chain.cache_write, 2);
  return std::ranges::all_of(written, [&](const ByteRange& range) {
    return std::ranges::count_if(all, [&](ByteRange other) { return range.overlaps(other); }) == 1;
  });
}

}  // namespace

std::size_t MatvecChain::reach(std::span<const Launch> launches, bool (*takes)(const Launch&)) {
  MatvecChain chain;
  std::size_t count = 0;
  const auto extend = [&](const Call*& link, const auto& suits) {
    if (count == launches.size() || !suits(*launches[count].call) || !takes(launches[count])) {
      return false;
    }
    link = launches[count].call;
    if (!keeps_operands_apart(chain)) link = nullptr;
    count += link ? 1 : 0;
    return link != nullptr;
  };

  extend(chain.norm, is_norm);
  const auto is_fed = [&](const Call& call) {
    return is_product(call) && has_one_row(call) && (!chain.norm || feeds(*chain.norm, call));
  };
  if (!extend(chain.product, is_fed)) return 0;
  const Tensor& out = chain.product->output();
  if (extend(chain.gate, [&](const Call& call) { return gates(call, out); })) return count;
  if (extend(chain.rope, [&](const Call& call) { return turns(call, out); })) {
    extend(chain.cache_write,
           [&](const Call& call) { return is_cache_write(call) && CachedElements::of(call, out); });
  }
  return count;
}

MatvecChain::MatvecChain(std::span<const Call> calls) {
  for (const Call& call : calls) {
    (is_norm(call)          ? norm
     : is_product(call)     ? product
     : is_rope(call)        ? rope
     : is_cache_write(call) ? cache_write
                            : gate) = &call;
  }
}

std::optional<CachedElements> CachedElements::of(const Call& write, const Tensor& product) {
  const Tensor& source = write.input(1);
  const std::optional<Index> first = place_of(source, product);
  if (!first || write.input(2).numel() != 1) return std::nullopt;
  const auto is_named = [&](const ops::MappedOperator& op) { return op.name == write.op->name; };
  const ops::IndexMap map = std::ranges::find_if(ops::mapped_operators(), is_named)->plan(write);
  const ops::IndexMap::Axis& inner = map.inner();
  const ops::IndexMap::Axis& outer = map.axes().front();
  const bool in_runs =
      inner.from_step == 1 && inner.to_step == 1 &&
      (inner.extent == source.numel() || (map.rank == 2 && outer.from_step == inner.extent));
  if (!in_runs || map.lookup.period != 0) return std::nullopt;
  return CachedElements{.cache = map.to,
                        .dtype = map.to_type,
                        .first = *first,
                        .count = source.numel(),
                        .run = inner.extent,
                        .run_step = outer.to_step,
                        .index = map.lookup.indices,
                        .last_index = map.lookup.last,
                        .index_step = map.lookup.step,
                        .fault = index_fault(write)};
}

}  // namespace stoker::gpu
