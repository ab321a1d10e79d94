#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/names.hpp"
#include "cpu/targets.hpp"
#include "stoker/experimental/table.hpp"
#include "support/rows.hpp"

namespace stoker::cpu {
namespace {

using experimental::Kernel;
using experimental::table;

using OlderTarget = OnEachTarget;

/// The newest is what tests/kernels verifies.
std::vector<Target> older_targets() {
  std::vector<Target> targets = supported_targets();
  targets.pop_back();
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Targets, OlderTarget, testing::ValuesIn(older_targets()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(OlderTarget);

TEST_P(OlderTarget, RowsKeepTheirGuarantees) {
  const auto shift = static_cast<std::size_t>(GetParam());
  test::expect_guarantees_kept(test::some_rows(Backend::cpu, shift), device());
}

TEST(Rows, MeetEveryContractForEverySignature) {
  std::set<std::pair<std::string, experimental::Signature>> exacting;
  for (const Kernel* row : table().kernels()) {
    if (row->backend == Backend::cpu && !row->supports && row->guarantee->batch_invariant &&
        row->guarantee->precision == Precision::strict) {
      exacting.emplace(row->op, row->dtypes);
    }
  }
  for (const experimental::Operator* op : table().operators()) {
    for (const experimental::Signature& dtypes : op->signatures) {
      EXPECT_TRUE(exacting.contains({op->name, dtypes})) << op->name << " " << join(dtypes);
    }
  }
}

/// Touches each family of vector kernels, here and under the emulator below.
TEST(Startup, Computes) {
  const Device cpu = Device::open("cpu");
  const auto floats = [&](const Dims& shape, const std::vector<float>& values) {
    return Tensor::from_host(cpu, shape, values);
  };
  EXPECT_EQ(add(floats({2}, {1, 2}), floats({2}, {3, 4})).to_vector<float>(),
            (std::vector<float>{4, 6}));

  const Tensor x = floats({1, 32}, std::vector<float>(32, 127));
  const Tensor ones = cast(rms_norm(x), {.to = DType::f16});
  const Tensor w = quantize(ones, {.format = Format::q4_0});
  for (const Precision precision : {Precision::strict, Precision::standard}) {
    EXPECT_EQ(matmul_quant(x, pack(w, Format::q4_0), {}, {precision}).to_vector<float>()[0],
              32 * 127);
  }
  const Tensor heads = x.reshape({1, 1, 2, 16});
  EXPECT_EQ(attention(heads, heads, heads).to_vector<float>(), x.to_vector<float>());
}

#ifdef __x86_64__
TEST(Startup, NeedsOnlySse2) {
  if (std::system("command -v qemu-x86_64 >/dev/null") != 0) GTEST_SKIP() << "no qemu-x86_64";
  const std::string command =
      text("qemu-x86_64 -cpu qemu64,-sse3 '{}' --gtest_filter=Startup.Computes",
           std::filesystem::read_symlink("/proc/self/exe").string());
  EXPECT_EQ(std::system(command.c_str()), 0);
}
#endif

}  // namespace
}  // namespace stoker::cpu
