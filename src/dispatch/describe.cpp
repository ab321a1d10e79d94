#include "dispatch/describe.hpp"

#include <variant>
#include <vector>

#include "core/names.hpp"

namespace stoker {

std::string experimental::to_string(const Tiling& tiling) {
  return text("{}x{}x{}", tiling.rows, tiling.columns, tiling.depth);
}

namespace {

std::string describe_operand(std::string_view name, const Tensor& operand) {
  std::string words = text("{} {} {}", name, operand.dtype(), operand.shape());
  if (const auto packing = experimental::packing_of(operand)) {
    words += packing->format ? text(" packed {}", *packing->format) : " packed";
  }
  if (!operand.is_dense()) words += text(" by {}", operand.strides());
  return words;
}

}  // namespace

std::string describe_options(const experimental::Operator& op, const void* options) {
  if (options == nullptr) return {};
  const experimental::AnyOptions defaults = op.make_options(nullptr);
  std::vector<std::string> settings;
  for (const experimental::Parameter& parameter : op.parameters) {
    const experimental::Value value = parameter.get(options);
    if (value == parameter.get(defaults.get())) continue;
    std::visit(
        [&]<class T>(const T& held) {
          if constexpr (std::is_same_v<T, experimental::Integers>) {
            settings.push_back(text("{}=[{}]", parameter.name, join(held)));
          } else if constexpr (!std::is_same_v<T, std::monostate>) {
            settings.push_back(text("{}={}", parameter.name, held));
          }
        },
        value);
  }
  return join(settings);
}

std::string describe_call(const experimental::Call& call) {
  const experimental::Operator& op = *call.op;
  std::vector<std::string> inputs;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.input(i).defined()) continue;
    inputs.push_back(describe_operand(op.input(i).name, call.input(i)));
  }
  std::vector<std::string> outputs;
  outputs.reserve(call.outputs.size());
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    outputs.push_back(describe_operand(op.outputs[i], call.output(i)));
  }
  std::string words = text("{}({}) -> {}", op.name, join(inputs), join(outputs));
  const std::string options = op.make_options ? describe_options(op, call.option_struct) : "";
  if (!options.empty()) words += "; " + options;
  const Contract& contract = call.contract;
  if (contract.precision != Precision::standard) words += text("; {}", contract.precision);
  if (!contract.repeatable) words += "; not repeatable";
  if (contract.batch_invariant) words += "; batch invariant";
  return words;
}

}  // namespace stoker
