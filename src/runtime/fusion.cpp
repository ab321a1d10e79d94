#include "runtime/fusion.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "core/dtypes.hpp"
#include "core/layout.hpp"
#include "ops/elementwise.hpp"
#include "ops/exact.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker {
namespace {

using experimental::Call;
using experimental::Kernel;
using expr::Primitive;

/// How many steps may stand between two that are joined. It keeps planning linear.
constexpr std::size_t kLookBack = 64;

/// What one or more elementwise steps compute.
struct Chain {
  Formula formula;  ///< Without parameters.
  std::vector<Tensor> inputs;
  DType compute;
  Contract contract;
  bool exact = false;  ///< Its result is a value of the output's dtype before any rounding.
  bool joined = false;
};

/// Whether a float type's values are all that `graph` can give from inputs of that type.
bool needs_no_rounding(const expr::Graph& graph) {
  return std::ranges::all_of(graph.nodes, [](const expr::Node& node) {
    using enum Primitive;
    constexpr std::array kExact{input,  neg,     abs,     relu,  less, less_equal, equal,
                                select, minimum, maximum, floor, ceil, round};
    return std::ranges::count(kExact, node.primitive) > 0;
  });
}

std::optional<Chain> chain_of_cast(const Call& call) {
  const Formula* formula = ops::cast_formula(call.input(0).dtype(), call.output().dtype());
  if (formula == nullptr) return std::nullopt;
  return Chain{*formula, {call.input(0)}, DType::f32, call.contract};
}

std::optional<Chain> chain_of(const Step& step) {
  const Call& call = step.call;
  if (!step.kernel->runs_formulas) return std::nullopt;
  if (!call.op->formula) return chain_of_cast(call);

  experimental::BoundFormula bound = call.op->formula(call);
  const DType out = call.output().dtype();
  const DType values = out == DType::boolean && !bound.moves_bits ? call.input(0).dtype() : out;
  if (!is_float(values)) return std::nullopt;
  for (Scalar& parameter : bound.parameters) {
    if (bound.moves_bits) parameter = static_cast<double>(ops::cast_to(out, parameter));
  }
  const expr::Graph& graph = bound.formula.graph();
  Chain chain{Formula(graph.inputs, [&](auto x) { return substitute(graph, x, bound.parameters); }),
              {},
              accumulator_of(values),
              call.contract,
              needs_no_rounding(graph)};
  for (const Tensor* input : call.inputs.first(graph.inputs)) chain.inputs.push_back(*input);
  return chain;
}

/// `second`, with `first` in place of each input that is `link`. Nothing if that is too large.
std::optional<Chain> join(const Chain& first, const Tensor& link, const Chain& second) {
  const expr::Graph& early = first.formula.graph();
  const expr::Graph& late = second.formula.graph();
  const Precision precision = std::min(first.contract.precision, second.contract.precision);
  const bool rounds = precision != Precision::fast;
  Chain both{{}, {}, second.compute, {precision}, second.exact && rounds, true};
  const auto number_of = [&](const Tensor& input) {
    const auto is_it = [&](const Tensor& other) { return same_view(input, other); };
    const auto number = std::ranges::find_if(both.inputs, is_it) - both.inputs.begin();
    if (number == std::ssize(both.inputs)) both.inputs.push_back(input);
    return number;
  };
  for (const Tensor& input : first.inputs) number_of(input);
  for (const Tensor& input : second.inputs) {
    if (!same_view(input, link)) number_of(input);
  }
  if (both.inputs.size() > Formula::kMaxInputs ||
      early.nodes.size() + late.nodes.size() >= expr::Graph::kMaxNodes) {
    return std::nullopt;
  }

  both.formula = Formula(both.inputs.size(), [&](std::span<const Expr> x) {
    std::vector<Expr> arguments;
    arguments.reserve(Formula::kMaxInputs);
    for (const Tensor& input : first.inputs) arguments.push_back(x[number_of(input)]);
    Expr passed = substitute(early, arguments);
    if (rounds && is_half(link.dtype()) && !first.exact) {
      passed = traced(link.dtype() == DType::f16 ? Primitive::to_f16 : Primitive::to_bf16, passed);
    }
    arguments.clear();
    for (const Tensor& input : second.inputs) {
      arguments.push_back(same_view(input, link) ? passed : x[number_of(input)]);
    }
    return substitute(late, arguments);
  });
  return both;
}

bool overlap(const Tensor& a, const Tensor& b) {
  return address_range(a).overlaps(address_range(b));
}

/// A step, as fusion changes it.
struct Link {
  const Step* step;
  std::optional<Chain> chain;
  bool absorbed = false;
  bool before_interlude = false;

  [[nodiscard]] std::span<const Tensor> reads() const {
    return chain ? std::span(chain->inputs) : std::span(step->tensors).first(step->inputs.size());
  }
  [[nodiscard]] std::span<const Tensor> writes() const { return step->call.outputs; }
};

bool touches(std::span<const Tensor> tensors, const Tensor& other) {
  return std::ranges::any_of(tensors, [&](const Tensor& x) { return overlap(x, other); });
}

class Planner {
 public:
  explicit Planner(const Recording& recording) {
    std::map<const detail::Storage*, long> uses;
    for (const Step& step : recording.steps) {
      for (const Tensor& tensor : step.tensors) ++uses[storage(tensor)];
    }
    for (const auto& made : recording.deferred) {
      if (made.use_count() == uses[made.get()] + 1) last_use_[made.get()] = 0;
    }
    for (const Step& step : recording.steps) {
      note_uses(step.tensors, links_.size());
      links_.push_back({&step, chain_of(step)});
    }
    for (const Interlude& interlude : recording.interludes) {
      if (interlude.steps_before > 0) links_[interlude.steps_before - 1].before_interlude = true;
    }
  }

  const std::vector<Link>& plan() {
    for (std::size_t late = 0; late < links_.size(); ++late) {
      while (links_[late].chain && absorb_one(late)) {
      }
    }
    return links_;
  }

 private:
  static const detail::Storage* storage(const Tensor& tensor) {
    return detail::TensorAccess::storage(tensor).get();
  }

  void note_uses(std::span<const Tensor> tensors, std::size_t step) {
    for (const Tensor& tensor : tensors) {
      const auto found = last_use_.find(storage(tensor));
      if (found != last_use_.end()) found->second = std::max(found->second, step);
    }
  }

  bool absorb_one(std::size_t late) {
    Chain& second = *links_[late].chain;
    for (const Tensor& link : second.inputs) {
      const std::optional<std::size_t> early = last_to_touch(link, late);
      if (!early || !can_wait(*early, link, late)) continue;
      std::optional<Chain> both = join(*links_[*early].chain, link, second);
      if (!both) continue;
      second = std::move(*both);
      links_[*early].absorbed = true;
      note_uses(second.inputs, late);
      return true;
    }
    return false;
  }

  [[nodiscard]] std::optional<std::size_t> last_to_touch(const Tensor& tensor,
                                                         std::size_t before) const {
    for (std::size_t at = before; at-- > 0 && before - at <= kLookBack;) {
      const Link& other = links_[at];
      if (other.before_interlude) break;
      if (!other.absorbed && (touches(other.writes(), tensor) || touches(other.reads(), tensor))) {
        return at;
      }
    }
    return std::nullopt;
  }

  /// Whether step `early` can be done as part of step `late`, and never write `link`.
  [[nodiscard]] bool can_wait(std::size_t early, const Tensor& link, std::size_t late) const {
    const Link& first = links_[early];
    const Link& second = links_[late];
    const Tensor& out = second.writes()[0];
    if (!first.chain || first.chain->compute != second.chain->compute ||
        !same_view(first.writes()[0], link) || link.shape() != out.shape()) {
      return false;
    }
    const auto temporary = last_use_.find(storage(link));
    const bool dies =
        same_view(link, out) || (temporary != last_use_.end() && temporary->second == late);
    const auto apart_or_same = [](const Tensor& other) {
      return [&other](const Tensor& x) { return !overlap(x, other) || same_view(x, other); };
    };
    const auto spoils_an_input = [&](const Link& between) {
      return !between.absorbed && std::ranges::any_of(between.writes(), [&](const Tensor& y) {
        return touches(first.reads(), y);
      });
    };
    return dies && std::ranges::all_of(second.reads(), apart_or_same(link)) &&
           std::ranges::all_of(first.reads(), apart_or_same(out)) &&
           std::none_of(&first + 1, &second, spoils_an_input);
  }

  std::vector<Link> links_;
  /// For each storage that nothing outside the capture holds.
  std::map<const detail::Storage*, std::size_t> last_use_;
};

void add_joined_step(std::deque<Step>& steps, const Chain& chain, const Call& last) {
  static const experimental::Operator& op = experimental::table().find("fused_expr");
  const std::vector<const Kernel*> rows = experimental::table().kernels();
  const Kernel* row = *std::ranges::find_if(rows, [&](const Kernel* candidate) {
    return candidate->runs_formulas && candidate->backend == last.device->info().backend &&
           candidate->dtypes[0] == chain.compute && candidate->op == op.name;
  });
  std::vector<const Tensor*> inputs;
  inputs.reserve(chain.inputs.size());
  for (const Tensor& input : chain.inputs) inputs.push_back(&input);
  const ops::FusedOptions options{chain.formula, chain.compute};
  steps.emplace_back(*row, Call{&op, last.device, inputs, last.outputs, &options, chain.contract},
                     Tensor());
}

}  // namespace

void fuse_elementwise_steps(Recording& recording) {
  Planner planner(recording);
  std::deque<Step> steps;
  const std::span links(planner.plan());
  for (Interlude& interlude : recording.interludes) {
    interlude.steps_before -=
        std::ranges::count(links.first(interlude.steps_before), true, &Link::absorbed);
  }
  for (const Link& link : links) {
    if (link.absorbed) continue;
    if (link.chain && link.chain->joined) {
      add_joined_step(steps, *link.chain, link.step->call);
    } else {
      steps.emplace_back(*link.step->kernel, link.step->call, link.step->tensors.back());
    }
  }
  recording.steps = std::move(steps);
}

}  // namespace stoker
