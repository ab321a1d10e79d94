#include "backends/embedding_backward.hpp"

#include <array>
#include <utility>

#include "core/layout.hpp"
#include "core/left_out.hpp"

namespace stoker {
namespace {

using experimental::Call;

/// Calls `function` with the operands as index_add has them. Before a row runs, only their shapes
/// count: the table stands in for the base, and one element for an operand that is not dense yet.
template <class Function>
auto with_base(Call call, const Tensor& base, const Function& function) {
  const std::int64_t count = call.input(1).numel();
  const std::int64_t width = base.shape()[1];
  const auto flat = [](const Tensor& x, const Dims& shape) {
    return x.is_dense() ? x.reshape(shape) : x.as_strided({}, {}).broadcast_to(shape);
  };
  const Tensor ids = flat(call.input(1), {count});
  const Tensor g = flat(call.input(0), {count, width});
  const std::array inputs{&base, &ids, &g};
  call.inputs = inputs;
  return function(call);
}

std::size_t zero_bytes(const Call& call) {
  const Tensor& table = call.output();
  return round_up(table.shape()[1] * static_cast<std::int64_t>(size_of(table.dtype())), 256);
}

}  // namespace

experimental::Kernel as_embedding_backward(const experimental::Kernel& index_add,
                                           MoveFunction move) {
  experimental::Kernel row = index_add;
  row.op = "embedding_backward";
  row.layouts = experimental::Layouts::dense;
  if (index_add.supports) {
    row.supports = [supports = index_add.supports](const Call& call) {
      return with_base(call, call.output(), supports);
    };
  }
  row.workspace = [workspace = index_add.workspace](const Call& call) {
    return zero_bytes(call) + with_base(call, call.output(), workspace);
  };
  row.run = [run = index_add.run, move = std::move(move)](Call call) {
    const Tensor& table = call.output();
    const Tensor zeros =
        Tensor::wrap(table.device(), table.dtype(), {table.shape()[1]}, call.workspace);
    ops::IndexMap filling(zeros, left_out(), zeros.shape());
    filling.simplify();
    move(call, filling);
    call.workspace += zero_bytes(call);
    with_base(call, zeros.broadcast_to(table.shape()), run);
  };
  return row;
}

}  // namespace stoker
