// The gradients of the reductions, the norms and the loss.
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "runtime/gradients/rules.hpp"
#include "runtime/tape/shadow.hpp"
#include "stoker/ops/backward.hpp"
#include "stoker/ops/loss.hpp"
#include "stoker/ops/reduce.hpp"

namespace stoker::gradients {
namespace {

/// The result's shape, with an axis of 1 for each that was reduced.
Dims kept_shape(const Forward& call) {
  if (call.op->make_options != experimental::make_options<ReduceOptions>) {
    return call.output().shape();
  }
  Dims shape = call.input(0).shape();
  for (const std::int64_t dim : call.options<ReduceOptions>().dims) {
    shape[static_cast<int>(dim)] = 1;
  }
  return shape;
}

Pullback of_sum(Forward& call) {
  return [kept = kept_shape(call)](Backward& back) {
    back.give(0, back.g().reshape(kept).broadcast_to(back.shape(0)));
  };
}

Pullback of_mean(Forward& call) {
  const double share =
      static_cast<double>(call.output().numel()) / static_cast<double>(call.input(0).numel());
  return [kept = kept_shape(call), share](Backward& back) {
    const Tensor g = back.g().reshape(kept).broadcast_to(back.shape(0));
    affine_into(back.destination(0), g, {.scale = share}, back.contract());
  };
}

template <bool kLeast>
Pullback of_extreme(Forward& call) {
  return [kept = kept_shape(call), x = call.save_input(0)](Backward& back) {
    amax_to_shape_backward_into(back.destination(0), back.g().reshape(kept), kLeast ? neg(x) : x,
                                back.contract());
  };
}

Pullback of_cumsum(Forward& call) {
  return [options = call.options<CumsumOptions>()](Backward& back) {
    const FlipOptions axis{Dims{*options.dim}};
    flip_into(back.destination(0), cumsum(flip(back.g(), axis), options, back.contract()), axis);
  };
}

template <auto kBackward>
Pullback of_softmax(Forward& call) {
  return [y = call.save_output(0), options = call.options<SoftmaxOptions>()](Backward& back) {
    kBackward(back.destination(0), back.g(), y, options, back.contract());
  };
}

Pullback of_rms_norm(Forward& call) {
  return [eps = call.options<NormOptions>().eps, x = call.save_input(0),
          weight = call.save_input(1)](Backward& back) {
    const NormBackwardOptions options{eps, back.wants(1), back.take_sum(0, x.dtype())};
    const Tensor dweight = back.wants(1) ? back.destination(1) : Tensor();
    rms_norm_backward_into({back.destination(0), dweight}, back.g(), x, weight, options,
                           back.contract());
  };
}

Pullback of_add_rms_norm(Forward& call) {
  return [eps = call.options<NormOptions>().eps, sum = call.save_output(1),
          weight = call.save_input(2)](Backward& back) {
    Tensor dsum = back.g(1);
    if (back.g(0).defined()) {
      dsum = Tensor::empty(sum.device(), sum.dtype(), sum.shape());
      const Tensor dweight = back.wants(2) ? back.destination(2) : Tensor();
      rms_norm_backward_into({dsum, dweight}, back.g(0), sum, weight,
                             {eps, back.wants(2), back.g(1)}, back.contract());
    }
    back.give(0, dsum);
    back.give(1, dsum);
  };
}

Pullback of_layer_norm(Forward& call) {
  return [eps = call.options<NormOptions>().eps, x = call.save_input(0),
          weight = call.save_input(1)](Backward& back) {
    const NormBackwardOptions options{eps, back.wants(1), back.take_sum(0, x.dtype())};
    NormGradients out{back.destination(0)};
    if (back.wants(1)) {
      out.dweight = back.destination(1);
      out.dbias = back.wants(2) ? back.destination(2, weight.dtype())
                                : Tensor::empty(x.device(), weight.dtype(), weight.shape());
    } else {
      back.give(2, back.g());
    }
    layer_norm_backward_into(out, back.g(), x, weight, options, back.contract());
  };
}

/// The fused kernel scales by g before it rounds, so that a scaled f16 loss keeps small gradients.
Pullback of_cross_entropy(Forward& call) {
  return [logits = call.save_input(0), target = call.save_input(1),
          options = call.options<CrossEntropyOptions>()](Backward& back) {
    const Tensor& g = back.g();
    CrossEntropyOptions scaled = options;
    scaled.grad_scale = g;
    const Tensor loss = Tensor::empty(g.device(), g.dtype(), g.shape());
    cross_entropy_with_grad_into({loss, back.destination(0)}, logits, target, scaled,
                                 back.contract());
  };
}

/// Hands on dlogits as the call made them, with its `grad_scale`.
Pullback of_cross_entropy_with_grad(Forward& call) {
  expect_constant(call, 2);
  return [dlogits = call.save_output(1)](Backward& back) {
    require(!back.g(1).defined(), "dlogits have none: a tape takes only first derivatives");
    const Tensor g = back.g().reshape({back.g().numel(), 1});
    back.give(0, back.g_is_one(0) ? dlogits : mul(tape::as_dtype(dlogits, g.dtype()), g));
  };
}

}  // namespace

Rules reduction_rules() {
  return {{"sum", of_sum},
          {"sum_to_shape", of_sum},
          {"mean", of_mean},
          {"amax", of_extreme<false>},
          {"amax_to_shape", of_extreme<false>},
          {"amin", of_extreme<true>},
          {"cumsum", of_cumsum},
          {"softmax", of_softmax<softmax_backward_into>},
          {"log_softmax", of_softmax<log_softmax_backward_into>},
          {"rms_norm", of_rms_norm},
          {"add_rms_norm", of_add_rms_norm},
          {"layer_norm", of_layer_norm},
          {"cross_entropy", of_cross_entropy},
          {"cross_entropy_with_grad", of_cross_entropy_with_grad}};
}

}  // namespace stoker::gradients
