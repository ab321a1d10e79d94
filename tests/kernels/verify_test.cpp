#include "stoker/experimental/verify.hpp"

#include <algorithm>

#include "core/names.hpp"
#include "stoker/experimental/table.hpp"
#include "support/devices.hpp"

namespace stoker::experimental {
namespace {

using Rows = test::OnEachDevice;
STOKER_ON_EACH_DEVICE(Rows);

TEST_P(Rows, KeepTheirGuarantees) {
  int checked = 0;
  for (const Kernel* row : table().kernels()) {
    if (row->backend != device().info().backend) continue;
    const Verdict verdict = verify(*row, device());
    EXPECT_EQ(verdict.failure, "") << text("{} {} [{}]", row->op, row->name, join(row->dtypes));
    checked += verdict.checked;
  }
  EXPECT_GT(checked, 0);
}

}  // namespace
}  // namespace stoker::experimental
