// The gradients of the operators that copy, rearrange and index.
#include "stoker/ops/movement.hpp"

#include <array>
#include <utility>

#include "core/layout.hpp"
#include "runtime/gradients/rules.hpp"
#include "runtime/tape/shadow.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/ops/backward.hpp"
#include "stoker/ops/indexing.hpp"
#include "stoker/ops/sampling.hpp"

namespace stoker::gradients {
namespace {

Pullback of_copy(Forward& /*call*/) {
  return [](Backward& back) { back.give(0, back.g()); };
}

Pullback of_fill(Forward& /*call*/) {
  return [](Backward& /*back*/) {};
}

/// For an operator whose gradient is `kApply` with the same options.
template <class Options, auto kApply>
Pullback with_options(Forward& call) {
  return [options = call.options<Options>()](Backward& back) {
    kApply(back.destination(0), back.g(), options, back.contract());
  };
}

Pullback of_roll(Forward& call) {
  const auto& [shift, dim] = call.options<RollOptions>();
  const RollOptions undo{-(*shift % call.input(0).shape()[static_cast<int>(*dim)]), dim};
  return
      [undo](Backward& back) { roll_into(back.destination(0), back.g(), undo, back.contract()); };
}

Pullback of_transpose(Forward& call) {
  return [axes = call.options<TransposeOptions>()](Backward& back) {
    back.give(0, back.g().transpose(static_cast<int>(*axes.dim0), static_cast<int>(*axes.dim1)));
  };
}

Pullback of_contiguous(Forward& call) {
  const auto& [shape, strides, offset] = call.options<ContiguousOptions>();
  return [view = tape::View{*shape, *strides, *offset}](Backward& back) {
    tape::Shadow sum(back.g().device(), back.g().dtype(), element_count(back.shape(0)));
    sum.add(view, back.g(), false);
    back.give(0, sum.finish().reshape(back.shape(0)));
  };
}

Pullback of_concat(Forward& call) {
  const auto dim = static_cast<int>(*call.options<ConcatOptions>().dim);
  std::vector<std::int64_t> cuts{0};
  for (const Tensor* piece : call.inputs) {
    cuts.push_back(cuts.back() + (piece->defined() ? piece->shape()[dim] : 0));
  }
  return [dim, cuts](Backward& back) {
    for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
      back.give(i, back.g().slice(dim, cuts[i], cuts[i + 1]));
    }
  };
}

/// For an operator that reads its first input where `kAdd` would add.
template <auto kAdd>
Pullback scattering(const Tensor& idx, const IndexOptions& options) {
  return [idx, options](Backward& back) {
    const Tensor base = sum_so_far(back, 0, back.g());
    kAdd(back.destination(0), base, idx, back.g(), options, back.contract());
  };
}

template <auto kAdd>
Pullback of_lookup(Forward& call) {
  return scattering<kAdd>(call.save_input(1), call.options<IndexOptions>());
}

Pullback of_topk(Forward& call) {
  return scattering<scatter_add_into>(call.save_output(1), {call.options<TopkOptions>().dim});
}

Pullback of_index_add(Forward& call) {
  return [idx = call.save_input(1), options = call.options<IndexOptions>()](Backward& back) {
    back.give(0, back.g());
    if (!back.wants(2)) return;
    index_select_into(back.destination(2), back.g(), idx, options, back.contract());
  };
}

Pullback of_scatter_add(Forward& call) {
  return [idx = call.save_input(1), options = call.options<IndexOptions>()](Backward& back) {
    back.give(0, back.g());
    if (!back.wants(2)) return;
    // Only as much of src is used as idx covers.
    Tensor used = back.destination(2);
    if (used.shape() != idx.shape()) fill(used, {0});
    for (int axis = 0; axis < idx.rank(); ++axis) used = used.slice(axis, 0, idx.shape()[axis]);
    gather_into(used, back.g(), idx, options, back.contract());
  };
}

Pullback of_embedding(Forward& call) {
  expect_constant(call, 2);
  return [ids = call.save_input(1)](Backward& back) {
    const DType dtype = sum_dtype(back, 0, back.g().dtype());
    const Tensor g = tape::as_dtype(back.g(), dtype);
    const Tensor sum = back.take_sum(0, dtype);
    const Tensor table = back.destination(0, dtype);
    if (!sum.defined()) {
      embedding_backward_into(table, g, ids, {.vocab = table.shape()[0]}, back.contract());
      return;
    }
    index_add_into(table, sum, reshaped(ids, {ids.numel()}),
                   reshaped(g, {ids.numel(), table.shape()[1]}), {.dim = 0}, back.contract());
  };
}

/// The same write, of the source's positions, shows where each of its elements went.
Pullback of_cache_write(Forward& call) {
  const Tensor where = call.inputs.size() > 2 ? call.save_input(2) : Tensor();
  const auto write = [where, op = call.op, options = call.op->make_options(call.option_struct)](
                         Tensor dst, const Tensor& src) {
    const std::array inputs{&std::as_const(dst), &src, &where};
    dispatch(*op, std::span(inputs).first(op->inputs.size()), {&dst, 1}, {options.get()});
  };
  return [write](Backward& back) {
    const Tensor& g = back.g();
    const Dims& block = back.shape(1);
    if (back.wants(0)) {
      const Tensor rest = back.destination(0);
      copy_into(rest, g);
      write(rest, zeros(g.device(), g.dtype(), block));
    }
    if (!back.wants(1)) return;
    const std::int64_t count = element_count(block);
    const Tensor sources = Tensor::empty(g.device(), DType::i64, g.shape());
    fill(sources, {count});
    write(sources, counting(g.device(), count).reshape(block));
    const Tensor sums = index_add(zeros(g.device(), g.dtype(), {count + 1}), sources.reshape({-1}),
                                  reshaped(g, {g.numel()}), {.dim = 0}, back.contract());
    back.give(1, sums.slice(0, 0, count).reshape(block));
  };
}

}  // namespace

Rules movement_rules() {
  return {{"copy", of_copy},
          {"cast", of_copy},
          {"fill", of_fill},
          {"contiguous", of_contiguous},
          {"transpose", of_transpose},
          {"concat", of_concat},
          {"flip", with_options<FlipOptions, flip_into>},
          {"roll", of_roll},
          {"triu", with_options<TriangleOptions, triu_into>},
          {"tril", with_options<TriangleOptions, tril_into>},
          {"pad", with_options<PadOptions, pad_backward_into>},
          {"index_select", of_lookup<index_add_into>},
          {"gather", of_lookup<scatter_add_into>},
          {"topk", of_topk},
          {"index_add", of_index_add},
          {"scatter_add", of_scatter_add},
          {"embedding", of_embedding},
          {"cache_write", of_cache_write},
          {"cache_write_at", of_cache_write},
          {"cache_write_ring", of_cache_write},
          {"paged_cache_write", of_cache_write}};
}

}  // namespace stoker::gradients
