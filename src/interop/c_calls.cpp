// The C interface: operators by name, and plans.
#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "interop/c_boundary.hpp"
#include "runtime/updates.hpp"
#include "stoker/experimental/table.hpp"

using namespace stoker;
using namespace stoker::c;
using experimental::Operator;
using experimental::Parameter;

namespace {

/// An operator's names, as lists that end with a null.
struct NameLists {
  explicit NameLists(const Operator& op) {
    for (const experimental::Input& input : op.inputs) inputs.push_back(input.name.c_str());
    for (const std::string& output : op.outputs) outputs.push_back(output.c_str());
    for (const Parameter& parameter : op.parameters) parameters.push_back(parameter.name.c_str());
    for (auto* list : {&inputs, &outputs, &parameters}) list->push_back(nullptr);
  }

  std::vector<const char*> inputs;
  std::vector<const char*> outputs;
  std::vector<const char*> parameters;
};

const NameLists& names_of(const Operator& op) {
  static std::mutex mutex;
  static auto& made = *new std::map<const Operator*, NameLists>;
  const std::scoped_lock lock(mutex);
  return made.try_emplace(&op, op).first->second;
}

Contract contract_of(const stoker_contract* given) {
  if (given == nullptr) return {};
  constexpr std::array kPrecisions{Precision::standard, Precision::strict, Precision::fast};
  const stoker_contract& contract = read_struct(given, "the contract");
  require(contract.precision >= 0 && contract.precision < std::ssize(kPrecisions),
          "there is no precision {}", contract.precision);
  return {kPrecisions.at(contract.precision), contract.unrepeatable == 0,
          contract.batch_invariant != 0};
}

experimental::Value value_of(const stoker_parameter& given) {
  switch (given.kind) {
    case STOKER_KIND_BOOL: return given.integer != 0;
    case STOKER_KIND_INTEGER: return given.integer;
    case STOKER_KIND_REAL: return given.real;
    case STOKER_KIND_TEXT: return std::string(present(given.text, "its text"));
    case STOKER_KIND_INTEGERS: {
      const std::span values = array_at(given.integers, given.count, "its list");
      return experimental::Integers(values.begin(), values.end());
    }
    default: fail(ErrorCode::invalid_argument, "there is no kind {}", given.kind);
  }
}

void set_parameter(const Operator& op, const stoker_parameter& given, void* options) {
  const std::string_view name = present(given.name, "a parameter's name");
  const auto parameter = std::ranges::find(op.parameters, name, &Parameter::name);
  if (parameter == op.parameters.end()) {
    std::string known;
    for (const Parameter& each : op.parameters) known += (known.empty() ? "" : ", ") + each.name;
    fail(ErrorCode::invalid_argument, "unknown parameter {}; it has {}", name,
         known.empty() ? "none" : known);
  }
  try {
    parameter->set(options, value_of(given));
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", name, error.what());
  }
}

experimental::AnyOptions options_of(const Operator& op, const stoker_arguments& arguments) {
  if (arguments.parameter_count == 0) return nullptr;
  experimental::AnyOptions options = op.make_options ? op.make_options(nullptr) : nullptr;
  // The caller's structs may be larger than ours, so each one's size leads to the next.
  const auto* next = reinterpret_cast<const std::byte*>(arguments.parameters);
  for (std::size_t i = 0; i < arguments.parameter_count; ++i) {
    const auto& given = read_struct(reinterpret_cast<const stoker_parameter*>(next), "a parameter");
    set_parameter(op, given, options.get());
    next += given.size;
  }
  return options;
}

/// A call's arguments, as the dispatcher takes them.
class Call {
 public:
  Call(const Operator& op, const stoker_arguments& arguments) try
      : op_(op),
        given_inputs_(array_at(arguments.inputs, arguments.input_count, "inputs")),
        given_outputs_(array_at(arguments.outputs, arguments.output_count, "outputs")),
        options_(options_of(op, arguments)),
        contract_(contract_of(arguments.contract)) {
    require(given_outputs_.size() <= op.outputs.size(), "expected at most {} outputs, got {}",
            op.outputs.size(), given_outputs_.size());
    require(!given_outputs_.empty() || op.aliasing == experimental::Aliasing::updates,
            "there is no place for the output {}", op.outputs[0]);
    for (std::size_t i = 0; i < op.outputs.size(); ++i) take_output(i);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", op.name, error.what());
  }

  void run() {
    std::vector<const Tensor*> inputs;
    inputs.reserve(given_inputs_.size());
    for (const stoker_tensor* x : given_inputs_) inputs.push_back(x ? &x->tensor : nullptr);
    experimental::dispatch(op_, inputs, std::span(outputs_).first(op_.outputs.size()),
                           {.options = options_.get(), .contract = contract_});
    for (std::size_t i = 0; i < given_outputs_.size(); ++i) {
      if (!handles_.at(i) || !outputs_.at(i).defined()) continue;
      handles_.at(i)->tensor = std::move(outputs_.at(i));
      given_outputs_[i] = handles_.at(i).release();
    }
  }

 private:
  void take_output(std::size_t index) {
    const stoker_tensor* target = index < given_outputs_.size() ? given_outputs_[index] : nullptr;
    if (target == nullptr && index < given_outputs_.size()) {
      // Made now, so that nothing can fail once the call has run.
      handles_.at(index) = std::make_unique<stoker_tensor>();
    }
    if (target != nullptr) outputs_.at(index) = target->tensor;
    const std::optional<std::size_t> input = updated_input(op_, index);
    if (input && *input < given_inputs_.size()) target = given_inputs_[*input];
    require(target == nullptr || target->writable, "the memory of {} is read-only",
            op_.outputs[index]);
  }

  const Operator& op_;
  std::span<stoker_tensor* const> given_inputs_;
  std::span<stoker_tensor*> given_outputs_;
  experimental::AnyOptions options_;
  Contract contract_;
  std::array<Tensor, experimental::kMaxOutputs> outputs_;
  std::array<std::unique_ptr<stoker_tensor>, experimental::kMaxOutputs> handles_;
};

}  // namespace

stoker_status stoker_operator_count(size_t* count) {
  return guarded([&] { *present(count, "count") = experimental::table().operators().size(); });
}

stoker_status stoker_operator_describe(size_t index, stoker_operator_info* info) {
  return guarded([&] {
    const std::vector<const Operator*> all = experimental::table().operators();
    require(index < all.size(), "there is no operator {}; the list has {}", index, all.size());
    const NameLists& names = names_of(*all[index]);
    write_struct(info, {.name = all[index]->name.c_str(),
                        .summary = all[index]->summary.c_str(),
                        .inputs = names.inputs.data(),
                        .outputs = names.outputs.data(),
                        .parameters = names.parameters.data()});
  });
}

stoker_status stoker_call(const char* op, const stoker_arguments* arguments) {
  return guarded([&] {
    Call(experimental::table().find(present(op, "op")), read_struct(arguments, "arguments")).run();
  });
}

stoker_status stoker_capture(const stoker_device* device, stoker_status (*calls)(void* user),
                             void* user, stoker_plan** plan) {
  return hand_out(plan, [&] {
    present(calls, "calls");
    return capture(present(device, "device")->device, [&] {
      const stoker_status status = calls(user);
      if (status != STOKER_OK) throw CallbackFailure{status};
    });
  });
}

stoker_status stoker_plan_run(const stoker_plan* plan) {
  return guarded([&] { present(plan, "plan")->plan.run(); });
}

void stoker_plan_release(stoker_plan* plan) { delete plan; }
