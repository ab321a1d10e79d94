// The gradients of the convolutions and the scans. Each is one kernel, which takes g and then the
// forward's inputs and options, and gives a gradient for each input.
#include "runtime/gradients/rules.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::gradients {
namespace {

Pullback by_backward_operator(Forward& call) {
  std::vector<Tensor> saved;
  saved.reserve(call.inputs.size());
  for (std::size_t i = 0; i < call.inputs.size(); ++i) saved.push_back(call.save_input(i));
  return [saved, op = &experimental::table().find(call.op->name + "_backward"),
          options = call.op->make_options(call.option_struct),
          has_state = call.outputs.size() > 1](Backward& back) {
    // A scan's y has the shape of its x.
    const Tensor g = back.g().defined()
                         ? back.g()
                         : zeros(saved[0].device(), saved[0].dtype(), saved[0].shape());
    std::vector<const Tensor*> inputs{&g};
    std::vector<Tensor> outputs;
    for (const Tensor& input : saved) {
      inputs.push_back(&input);
      outputs.push_back(back.destination(outputs.size()));
    }
    if (has_state) inputs.push_back(&back.g(1));
    dispatch(*op, inputs, outputs, {options.get(), back.contract()});
  };
}

}  // namespace

Rules convolution_rules() {
  return {{"conv2d", by_backward_operator},
          {"conv_transpose2d", by_backward_operator},
          {"causal_conv1d", by_backward_operator},
          {"selective_scan", by_backward_operator},
          {"ssd_scan", by_backward_operator}};
}

}  // namespace stoker::gradients
