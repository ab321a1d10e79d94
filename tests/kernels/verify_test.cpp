#include "stoker/experimental/verify.hpp"

#include <cmath>
#include <utility>

#include "kernels/support.hpp"
#include "support/rows.hpp"

namespace stoker::test {
namespace {

using experimental::Call;
using experimental::Kernel;
using experimental::table;
using experimental::Verdict;

using Rows = OnEachDevice;
STOKER_ON_EACH_DEVICE(Rows);

TEST_P(Rows, KeepTheirGuarantees) {
  const DeviceInfo& info = device().info();
  std::vector<const Kernel*> rows = info.software ? some_rows(info.backend) : table().kernels();
  std::erase_if(rows, [&](const Kernel* row) {
    return row->backend != info.backend || !is_built_in(row->op);
  });
  expect_guarantees_kept(rows, device());
}

class Verify : public testing::Test {
 protected:
  /// Whether the row is caught, with these words, once `spoil(x, y, count)` follows each run.
  testing::AssertionResult catches(std::string_view words,
                                   std::function<void(float*, float*, std::int64_t)> spoil) {
    row.run = [run = row.run, spoil = std::move(spoil)](const Call& call) {
      run(call);
      spoil(static_cast<float*>(call.input(0).data()), static_cast<float*>(call.output().data()),
            call.output().numel());
    };
    const std::string failure = verdict().failure;
    if (failure.find(words) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the failure is '" << failure << "'";
  }

  [[nodiscard]] Verdict verdict() const { return verify(table().add(row), cpu()); }

  Kernel row = doubling_row(table().add(doubling()), "suspect");
};

TEST_F(Verify, PassesASoundRow) {
  const Verdict found = verdict();
  EXPECT_EQ(found.failure, "");
  EXPECT_GT(found.checked, 0);
  EXPECT_EQ(found.worst_share, 0);
}

TEST_F(Verify, CatchesAnErrorJustPastTheBound) {
  EXPECT_TRUE(catches("element 7 of y", [](float*, float* y, std::int64_t) {
    for (int ulps = 0; ulps < 5; ++ulps) y[7] = std::nextafter(y[7], 2 * y[7]);
  }));
}

TEST_F(Verify, CatchesAnOutputLeftUnwritten) {
  row.run = [](const Call&) {};
  EXPECT_TRUE(catches("nan, not", [](float*, float*, std::int64_t) {}));
}

TEST_F(Verify, CatchesAWritePastTheOutput) {
  EXPECT_TRUE(catches("wrote outside", [](float*, float* y, std::int64_t n) { y[n] = 0; }));
}

TEST_F(Verify, CatchesAWriteBeforeTheOutput) {
  EXPECT_TRUE(catches("wrote outside", [](float*, float* y, std::int64_t) { y[-1] = 0; }));
}

TEST_F(Verify, CatchesAWriteToAnInput) {
  EXPECT_TRUE(catches("changed an input", [](float* x, float*, std::int64_t) { x[0] = 0; }));
}

TEST_F(Verify, CatchesARowThatIgnoresTheStridesItClaims) {
  row.layouts = experimental::Layouts::rows;
  EXPECT_TRUE(catches("padded", [](float*, float*, std::int64_t) {}));
}

TEST_F(Verify, CatchesALieAboutRepeatability) {
  EXPECT_TRUE(catches("other bits", [runs = 0](float*, float* y, std::int64_t) mutable {
    if (++runs > 1) y[0] = std::nextafter(y[0], 0.0F);
  }));
}

TEST_F(Verify, CatchesALieAboutBatchInvariance) {
  row.guarantee->batch_invariant = true;
  EXPECT_TRUE(catches("other bits alone", [](float*, float* y, std::int64_t n) {
    if (n > 5) y[n - 1] = std::nextafter(y[n - 1], 0.0F);
  }));
}

TEST_F(Verify, ReportsWhyARowTookNoSample) {
  row.supports = [](const Call&) { return "it needs a newer processor"; };
  const Verdict found = verdict();
  EXPECT_EQ(found.checked, 0);
  EXPECT_EQ(found.why_declined, "it needs a newer processor");
}

TEST_F(Verify, RefusesACopyOfARowInsteadOfPassingItUnseen) {
  table().add(row);
  EXPECT_REFUSED("the one that `Table::add` returns", verify(row, cpu()));
}

}  // namespace
}  // namespace stoker::test
