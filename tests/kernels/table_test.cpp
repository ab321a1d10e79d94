#include <algorithm>
#include <new>
#include <utility>

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

using experimental::Aliasing;
using experimental::Call;
using experimental::DispatchOptions;
using experimental::Kernel;
using experimental::Layouts;
using experimental::Operator;
using experimental::table;

/// Gives each test an operator of its own.
class KernelTable : public testing::Test {
 protected:
  using Edit = std::function<void(Kernel&)>;

  const Kernel& add_row(std::string name, const Edit& edit = {}) const {
    Kernel row = doubling_row(*op, std::move(name));
    if (edit) edit(row);
    return table().add(std::move(row));
  }

  const Kernel& call(const Tensor& input, Tensor out, const DispatchOptions& how = {}) const {
    const Tensor* inputs[]{&input};
    return dispatch(*op, inputs, {&out, 1}, how);
  }

  [[nodiscard]] std::string winner(const Contract& contract = {}) const {
    return call(x, {}, {.contract = contract}).name;
  }

  const Operator* op = &table().add(doubling());
  Tensor x = counting(cpu(), {2, 3});
};

TEST_F(KernelTable, RefusesANameTwice) {
  add_row("plain");
  EXPECT_REFUSED("already has a cpu row plain for (f32) -> f32", add_row("plain"));
  EXPECT_REFUSED("there is already an operator", table().add(*op));
  EXPECT_EQ(add_row("plain", [](Kernel& row) { row.backend = Backend::cuda; }).name, "plain");
}

TEST_F(KernelTable, RefusesARowWithoutASoundClaim) {
  EXPECT_REFUSED("states no guarantee", add_row("a", [](Kernel& row) { row.guarantee = {}; }));
  for (const experimental::ErrorBound& loose : std::initializer_list<experimental::ErrorBound>{
           {.ulps = 5}, {.absolute = 1e-9}, {.relative = kNan}, {.rounds_activations = true}}) {
    EXPECT_REFUSED("looser error bound",
                   add_row("a", [&](Kernel& row) { row.guarantee->error = loose; }));
  }
  add_row("fast", [](Kernel& row) { row.guarantee = {Precision::fast, true, false, {99}}; });
  EXPECT_EQ(winner({Precision::fast}), "fast");
}

TEST_F(KernelTable, RefusesWhatIsIncomplete) {
  EXPECT_REFUSED("a function to run", add_row("a", [](Kernel& row) { row.run = {}; }));
  EXPECT_REFUSED("has no signature [f32]", add_row("a", [](Kernel& r) { r.dtypes.pop_back(); }));
  EXPECT_REFUSED("no operator 'nope'", add_row("a", [](Kernel& row) { row.op = "nope"; }));
  Operator unchecked = doubling();
  unchecked.reference = {};
  EXPECT_REFUSED("needs a shape rule, a reference and samples", table().add(unchecked));
}

TEST_F(KernelTable, TheContractFiltersRows) {
  const auto add_claim = [&](const char* name, double speed, experimental::Guarantee claim) {
    add_row(name, [&](Kernel& row) {
      row.guarantee = claim;
      row.efficiency = {speed, speed};
    });
  };
  add_claim("racy", 5, {.repeatable = false});
  add_claim("rough", 4, {.precision = Precision::fast});
  add_claim("usual", 3, {});
  add_claim("precise", 2, {.precision = Precision::strict});
  add_claim("invariant", 1, {.batch_invariant = true});
  EXPECT_EQ(winner(), "usual");
  EXPECT_EQ(winner({.repeatable = false}), "racy");
  EXPECT_EQ(winner({.precision = Precision::fast}), "rough");
  EXPECT_EQ(winner({.precision = Precision::strict}), "precise");
  EXPECT_EQ(winner({.batch_invariant = true}), "invariant");
}

TEST_F(KernelTable, CostRanksRowsAndCountsTheirCopies) {
  add_row("dense", [](Kernel& row) { row.efficiency.memory = 1.2; });
  add_row("strided", [](Kernel& row) { row.layouts = Layouts::strided; });
  EXPECT_EQ(winner(), "dense");
  EXPECT_EQ(call(x.transpose(0, 1), {}).name, "strided");
  add_row("newer", [](Kernel& row) { row.efficiency.memory = 1.2; });
  EXPECT_EQ(winner(), "newer");
}

TEST_F(KernelTable, WithNoRowThatFitsEachSaysWhy) {
  EXPECT_FAILS(no_kernel, op->name + ": no cpu kernel is registered for (f32) -> f32", winner());
  add_row("picky", [](Kernel& row) { row.supports = [](const Call&) { return "too small"; }; });
  add_row("racy", [](Kernel& row) { row.guarantee->repeatable = false; });
  add_row("rough", [](Kernel& row) { row.guarantee->precision = Precision::fast; });
  add_row("packed", [](Kernel& row) { row.packed = true; });
  add_row("eager", [](Kernel& row) { row.capturable = false; });
  for (const char* reason :
       {"picky: too small", "racy: it is not repeatable", "rough: it is less precise",
        "packed: it takes only a packed weight", "eager: it cannot be captured"}) {
    EXPECT_FAILS(no_kernel, reason, capture(cpu(), [&] { call(x, {}); }));
  }
  EXPECT_FAILS(no_kernel, "eager: it is not batch invariant", winner({.batch_invariant = true}));
}

TEST_F(KernelTable, ARowCanBeAskedForByItsEntry) {
  const Kernel& older = add_row("older");
  const Kernel outside = add_row("newer");
  EXPECT_EQ(&call(x, {}, {.only = &older}), &older);
  EXPECT_FAILS(no_kernel, "newer is not in the table", call(x, {}, {.only = &outside}));
}

TEST_F(KernelTable, ADenseRowGetsCopiesOfOtherLayouts) {
  add_row("dense");
  const Tensor out = unwritten(cpu(), {3, 3});
  call(x.transpose(0, 1), out.slice(1, 0, 2));
  EXPECT_TRUE(holds(out, {0, 6, kNan, 2, 8, kNan, 4, 10, kNan}));
}

TEST_F(KernelTable, ARowNeverSeesAnOutputThatOverlapsItsInput) {
  add_row("dense");
  const Tensor line = x.reshape({6});
  call(line.slice(0, 0, 5), line.slice(0, 1, 6));
  EXPECT_TRUE(holds(x, {0, 0, 2, 4, 6, 8}));
}

TEST_F(KernelTable, ARowGetsItsWorkspaceAndIsSparedEmptyCalls) {
  const auto workspaces = std::make_shared<std::vector<std::uintptr_t>>();
  add_row("scratch", [&](Kernel& row) {
    row.workspace = [](const Call&) { return 100; };
    row.run = [workspaces](const Call& call) {
      std::fill_n(call.workspace, 100, std::byte{1});
      workspaces->push_back(reinterpret_cast<std::uintptr_t>(call.workspace));
    };
  });
  call(x, {});
  call(x.slice(0, 0, 0), {});
  ASSERT_EQ(workspaces->size(), 1U);
  EXPECT_EQ(workspaces->front() % 64, 0U);
}

TEST_F(KernelTable, ARowThatRunsOutOfHostMemoryGivesAnError) {
  add_row("greedy", [](Kernel& row) { row.run = [](const Call&) { throw std::bad_alloc(); }; });
  EXPECT_FAILS(out_of_memory, op->name + ": out of memory on the host", winner());
}

TEST_F(KernelTable, AnUpdateRunsWithoutItsOptionalInput) {
  Operator update = doubling();
  update.aliasing = Aliasing::updates;
  update.inputs.push_back({.name = "extra", .keyed = false, .optional = true});
  op = &table().add(update);
  add_row("dense");
  call(x.slice(1, 0, 2), {});
  EXPECT_TRUE(holds(x, {0, 2, 2, 6, 8, 5}));
}

TEST_F(KernelTable, ARowMayCallOperatorsOnAPlansTemporaries) {
  add_row("composed", [](Kernel& row) {
    row.run = [](const Call& call) { add_into(call.output(), call.input(0), call.input(0)); };
  });
  const Tensor out = unwritten(cpu(), {2, 3});
  capture(cpu(), [&] { call(neg(x), out); }).run();
  EXPECT_TRUE(holds(out, {0, -2, -4, -6, -8, -10}));
}

using BuiltInRows = OnEachDevice;
STOKER_ON_EACH_DEVICE(BuiltInRows);

TEST_P(BuiltInRows, MeetTheStrictestContractForEverySignature) {
  std::vector<const Kernel*> rows = table().kernels();
  std::erase_if(rows, [&](const Kernel* row) {
    const experimental::Guarantee& claim = *row->guarantee;
    return row->backend != device().info().backend || row->packed || !row->capturable ||
           claim.precision != Precision::strict || !claim.repeatable || !claim.batch_invariant;
  });
  for (const Operator* op : table().operators()) {
    if (!is_built_in(op->name)) continue;
    for (const experimental::Signature& dtypes : op->signatures) {
      EXPECT_TRUE(std::ranges::any_of(
          rows, [&](const Kernel* row) { return row->op == op->name && row->dtypes == dtypes; }))
          << op->name << " from " << to_string(dtypes.front()) << " to "
          << to_string(dtypes.back());
    }
  }
}

TEST_P(BuiltInRows, GiveTheSameResultWhenTheOutputOverlapsAnInput) {
  const Tensor x = random_floats(device(), {40, 40}, 1);
  const auto in_place = [&](const std::function<void(const Tensor&)>& call) {
    Tensor y = copy(x);
    call(y);
    return y;
  };
  EXPECT_TRUE(same_bits(in_place([](const Tensor& y) { matmul_into(y, y, y); }), matmul(x, x)));
  EXPECT_TRUE(same_bits(in_place([](const Tensor& y) { copy_into(y, y.transpose(0, 1)); }),
                        x.transpose(0, 1)));
  EXPECT_TRUE(same_bits(in_place([](const Tensor& y) { add_into(y, y, y.slice(0, 0, 1)); }),
                        add(x, x.slice(0, 0, 1))));

  const Tensor residual = random_floats(device(), {40, 40}, 2);
  const AddRmsNormResult apart = add_rms_norm(x, residual);
  const AddRmsNormResult crossed{.y = copy(residual), .sum = copy(x)};
  add_rms_norm_into(crossed, crossed.sum, crossed.y);
  EXPECT_TRUE(same_bits(crossed.y, apart.y));
  EXPECT_TRUE(same_bits(crossed.sum, apart.sum));
}

}  // namespace
}  // namespace stoker::test
