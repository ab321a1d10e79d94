// The two sides of a gradient rule.
#include "runtime/tape/entry.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "runtime/gradients/rules.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::tape {
namespace {

using experimental::Call;

class NotedCall final : public experimental::Forward {
 public:
  NotedCall(const Call& call, Entry& entry) : Forward(call), entry_(entry) {}

  [[nodiscard]] bool wants(std::size_t input) const override {
    return input < inputs.size() && entry_.inputs[input].is_followed();
  }
  Tensor save_input(std::size_t index) override {
    const Operand& noted = entry_.inputs.at(index);
    if (std::shared_ptr<Remake> remake = noted.remake.lock()) {
      return noted.view.of(entry_.remakes.emplace_back(std::move(remake))->stand_in());
    }
    const Tensor& operand = input(index);
    if (operand.defined() && !experimental::packing_of(operand)) {
      entry_.saved_inputs.push_back(operand);
    }
    return operand;
  }
  Tensor save_output(std::size_t index) override {
    return entry_.saved_outputs.emplace_back(output(index));
  }
  void launch_instead(std::function<void()> launch) override { substitute = std::move(launch); }

  std::function<void()> substitute;

 private:
  Entry& entry_;
};

class Turn final : public experimental::Backward {
 public:
  Turn(const Entry& entry, const Device& device, const Tensor& one)
      : entry_(entry), device_(device), one_(one) {
    for (const Operand& y : entry.outputs) {
      Tensor& g = g_.emplace_back(y.shadow ? y.shadow->take(y.view) : Tensor());
      if (y.shadow && y.shadow->holds(g) && could_be_spoiled(y)) g = copy(g);
    }
  }

  void run() {
    if (entry_.op == nullptr || std::ranges::none_of(g_, &Tensor::defined)) return;
    require(entry_.pullback != nullptr, "there is none. {}", entry_.op->why_no_gradient);
    for (const std::shared_ptr<Remake>& remake : entry_.remakes) remake->run();
    entry_.pullback(*this);
    // Only now, when all that was claimed has been written, can more be added to it.
    for (const auto& [input, gradient] : given_) {
      const Operand& x = entry_.inputs[input];
      x.shadow->add(x.view, gradient, !x.watched && !is_lent(gradient));
    }
  }

  [[nodiscard]] const Tensor& g(std::size_t output) const override { return g_.at(output); }
  [[nodiscard]] bool g_is_one(std::size_t output) const override {
    return one_.defined() && g(output).numel() == 1 && g(output).data() == one_.data();
  }
  [[nodiscard]] const Contract& contract() const override { return entry_.contract; }
  [[nodiscard]] bool wants(std::size_t input) const override {
    return input < entry_.inputs.size() && entry_.inputs[input].is_followed();
  }
  [[nodiscard]] const Dims& shape(std::size_t input) const override {
    return entry_.inputs.at(input).view.shape;
  }
  [[nodiscard]] DType kept_as(std::size_t input) const override {
    const Operand& x = entry_.inputs.at(input);
    return x.shadow ? x.shadow->dtype() : x.dtype;
  }

  Tensor destination(std::size_t input, std::optional<DType> dtype) override {
    const Operand& x = entry_.inputs.at(input);
    if (!x.present) return {};
    const DType written = dtype.value_or(x.dtype);
    Tensor target = x.shadow && x.shadow->dtype() == written ? x.shadow->claim(x.view) : Tensor();
    if (!target.defined()) {
      target = x.view.allocate(device_, written);
      give(input, target);
    }
    return target;
  }

  void give(std::size_t input, const Tensor& gradient) override {
    if (wants(input)) given_.emplace_back(input, gradient);
  }

  Tensor take_sum(std::size_t input, DType dtype) override {
    const Operand& x = entry_.inputs.at(input);
    const bool alone =
        x.shadow && std::ranges::count(entry_.inputs, x.shadow, &Operand::shadow) == 1;
    return alone && x.shadow->dtype() == dtype && x.shadow->has_all_of(x.view)
               ? x.shadow->take(x.view)
               : Tensor();
  }

 private:
  [[nodiscard]] bool is_lent(const Tensor& tensor) const {
    const auto holds_it = [&](const Operand& y) { return y.shadow && y.shadow->holds(tensor); };
    return std::ranges::any_of(entry_.outputs, holds_it);
  }

  /// Whether this turn might write where the gradient of `y` lies, before that has been read. A
  /// kernel that worked in place has a gradient that does too.
  [[nodiscard]] bool could_be_spoiled(const Operand& y) const {
    if (std::ranges::count(entry_.outputs, y.shadow, &Operand::shadow) > 1) return true;
    const auto x = std::ranges::find(entry_.inputs, y.shadow, &Operand::shadow);
    return x != entry_.inputs.end() &&
           (entry_.op->aliasing != experimental::Aliasing::exact || x->view != y.view ||
            std::ranges::count_if(entry_.inputs, &Operand::is_followed) > 1);
  }

  const Entry& entry_;
  const Device& device_;
  const Tensor& one_;
  std::vector<Tensor> g_;
  std::vector<std::pair<std::size_t, Tensor>> given_;
};

}  // namespace

std::function<void()> Entry::consult_rule(const Call& call) {
  op = call.op;
  contract = call.contract;
  // A parameter's gradient is a sum over the batch.
  contract.batch_invariant = false;
  NotedCall noted(call, *this);
  if (op->gradient) {
    pullback = op->gradient(noted);
  } else if (op->formula) {
    pullback = gradients::of_formula(noted);
  }
  return std::move(noted.substitute);
}

bool Entry::needs(const Tensor& target) const {
  const auto is_hit = [&](const Tensor& saved) { return may_meet(target, saved); };
  return std::ranges::any_of(saved_inputs, is_hit) || std::ranges::any_of(saved_outputs, is_hit);
}

void Entry::pull_back(const Device& device, const Tensor& one) const try {
  Turn(*this, device, one).run();
} catch (const Error& error) {
  fail(error.code(), "the gradient of {}: {}", op ? op->name : "a write", error.what());
}

}  // namespace stoker::tape
