// The gradients of the matrix products, which are products of transposed views.
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "runtime/gradients/rules.hpp"
#include "runtime/tape/shadow.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/matmul.hpp"
#include "stoker/ops/movement.hpp"
#include "stoker/ops/quant.hpp"
#include "stoker/ops/reduce.hpp"

namespace stoker::gradients {
namespace {

using tape::as_dtype;

Tensor turned(const Tensor& x) { return x.transpose(-2, -1); }

/// The rows of a packed or quantised table, which no product reads transposed.
Tensor decoded(const Tensor& table, const EmbeddingOptions& options = {}) {
  return embedding(table, counting(table.device(), table.shape()[0]), options);
}

Tensor turned_weight(const Tensor& b) {
  if (!experimental::packing_of(b)) return turned(b);
  return decoded(experimental::as_operand(detail::TensorAccess::packed(b).transposed()));
}

Dims batch_of(const Dims& shape) { return leading(shape, shape.size() - 2); }

/// The matrices of `x`, one below the other.
Tensor stacked(const Tensor& x) {
  return reshaped(x, {element_count(leading(x.shape(), x.rank() - 1)), x.shape()[-1]});
}

/// Sums each run of matrices that met the same one of an operand of `shape`.
Tensor sum_groups(Tensor each, const Dims& shape, const Contract& contract) {
  for (int axis = -3; axis >= -shape.size(); --axis) {
    Dims summed = each.shape();
    if (shape[axis] == 1 || shape[axis] == summed[axis]) continue;
    const std::int64_t group = summed[axis] / shape[axis];
    summed[axis] = shape[axis];
    const std::int64_t runs = element_count(leading(summed, summed.size() + axis + 1));
    each = sum(each.reshape({runs, group, -1}), {.dims = {1}}, contract).reshape(summed);
  }
  return each;
}

/// The input's gradient is `left` times `right`, of which `left` has every batch axis in full.
void give_product(Backward& back, std::size_t input, const Tensor& left, const Tensor& right) {
  const Dims& shape = back.shape(input);
  const MatmulOptions options{.out_dtype = sum_dtype(back, input, left.dtype())};
  if (batch_of(left.shape()) != batch_of(shape)) {
    const Tensor each = matmul(left, right, options, back.contract());
    back.give(input, sum_groups(each, shape, back.contract()));
    return;
  }
  const Tensor out = back.destination(input, options.out_dtype);
  const bool can_swap = left.dtype() == right.dtype() && left.rank() == 2;
  if (can_swap && !has_dense_rows(out) && has_dense_rows(turned(out))) {
    matmul_into(turned(out), turned(right), turned(left), options, back.contract());
  } else {
    matmul_into(out, left, right, options, back.contract());
  }
}

/// What the three forms of `matmul` need for their gradients.
struct Product {
  void operator()(Backward& back) const {
    const Tensor live = a.defined() ? without_idle_rows(a) : a;
    Tensor g = back.g();
    if (options.epilogue.defined()) {
      // The sums before the epilogue were never stored.
      const MatmulOptions plain{.out_dtype = g.dtype()};
      const Tensor sums = bias.defined() ? matmul_bias(live, b, bias, plain, back.contract())
                                         : matmul(live, b, plain, back.contract());
      g = times_derivative({options.epilogue}, 0, {&sums, 1}, g, back.contract());
      if (!g.defined()) return;
    }
    back.give(2, g);
    g = as_dtype(without_idle_rows(g), a_dtype);
    if (back.wants(0)) give_product(back, 0, g, turned_weight(b));
    if (!back.wants(1)) return;
    if (back.shape(1).size() == 2) {
      give_product(back, 1, turned(stacked(live)), stacked(g));
    } else {
      Dims every = g.shape();
      every[-1] = live.shape()[-1];
      give_product(back, 1, turned(live.broadcast_to(every)), g);
    }
  }

  [[nodiscard]] Tensor without_idle_rows(const Tensor& x) const {
    if (!rows.defined()) return x;
    const Tensor row = counting(x.device(), x.shape()[-2]).reshape({-1, 1});
    return masked_fill(x, ge(row, as_dtype(rows, DType::i64)), {.value = 0});
  }

  MatmulOptions options;
  DType a_dtype;
  // Each is undefined unless it is needed.
  Tensor a = {};
  Tensor b = {};
  Tensor bias = {};
  Tensor rows = {};
};

Product product_of(Forward& call) {
  Product product{call.options<MatmulOptions>(), call.input(0).dtype()};
  const bool repeats_product = product.options.epilogue.defined();
  if (call.wants(1) || repeats_product) product.a = call.save_input(0);
  if (call.wants(0) || repeats_product) product.b = call.save_input(1);
  return product;
}

Pullback of_matmul(Forward& call) { return product_of(call); }

Pullback of_matmul_bias(Forward& call) {
  Product product = product_of(call);
  if (product.options.epilogue.defined()) product.bias = call.save_input(2);
  return product;
}

Pullback of_matmul_rows(Forward& call) {
  Product product = product_of(call);
  product.rows = call.save_input(2);
  return product;
}

Pullback through_quantised(Forward& call, EmbeddingOptions decoding) {
  decoding.to = call.input(0).dtype();
  return [w = call.save_input(1), decoding](Backward& back) {
    give_product(back, 0, back.g(), decoded(w, decoding));
  };
}

Pullback of_matmul_quant(Forward& call) {
  return through_quantised(call, {.format = call.options<QuantOptions>().format});
}

Pullback of_matmul_nf4(Forward& call) {
  expect_constant(call, 2);
  const auto& [block_size, low_first] = call.options<Nf4Options>();
  return through_quantised(call, {Format::nf4, {}, call.save_input(2), block_size, low_first});
}

}  // namespace

Rules product_rules() {
  return {{"matmul", of_matmul},
          {"matmul_bias", of_matmul_bias},
          {"matmul_rows", of_matmul_rows},
          {"matmul_quant", of_matmul_quant},
          {"matmul_nf4", of_matmul_nf4}};
}

}  // namespace stoker::gradients
