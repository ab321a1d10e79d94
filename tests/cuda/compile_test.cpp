// Compiles the kernels and checks their launches, over a stand-in driver. No result is computed:
// `stoker verify` does that on a real GPU.
#include <gtest/gtest.h>

#include <optional>
#include <set>
#include <string>

#include "core/names.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/experimental/verify.hpp"
#include "stoker/stoker.hpp"

extern "C" int stand_in_architecture;

namespace stoker::experimental {
namespace {

/// Returns how many of the row's samples it took.
int launch_samples(const Kernel& row, const Device& device, bool first_only) {
  const Operator& op = table().find(row.op);
  int launched = 0;
  for (const Sample& sample : op.samples(row.dtypes)) {
    if (row.packed && sample.inputs[op.inputs[0].packable ? 0 : 1].shape.size() != 2) continue;
    const std::vector<Tensor> inputs = make_inputs(op, sample, device, row.packed);
    std::vector<const Tensor*> operands;
    operands.reserve(inputs.size());
    for (const Tensor& input : inputs) operands.push_back(&input);
    std::vector<Tensor> outputs(op.outputs.size());
    try {
      dispatch(op, operands, outputs, {sample.options.get(), {}, &row});
      ++launched;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::no_kernel) << describe(op, sample) << ": " << error.what();
    }
    if (first_only && launched > 0) break;
  }
  return launched;
}

bool is_ours(const Kernel& row) {
  return row.backend == Backend::cuda && row.name.find("cublas") == std::string::npos;
}

std::string label(const Kernel& row) {
  return text("{} {} [{}]", row.op, row.name, join(row.dtypes));
}

/// A process opens its GPU once, so each test needs one of its own, as CTest gives it.
class Nvrtc : public testing::Test {
 protected:
  static std::optional<Device> open_with(int architecture) {
    static const int first = architecture;
    if (architecture != first) return std::nullopt;
    stand_in_architecture = architecture;
    return Device::open("cuda");
  }
};

// There are over a thousand variants, at a tenth of a second or more each. These two tests take
// every row, with all its samples for one signature and with each dtype at least once.

TEST_F(Nvrtc, CompilesEveryRowAndDTypeForHopper) {
  const std::optional<Device> device = open_with(90);
  if (!device) GTEST_SKIP() << "this process has opened another GPU";
  std::set<std::string> covered;
  for (const Kernel* row : table().kernels()) {
    if (!is_ours(*row)) continue;
    const std::string family = table().find(row->op).formula ? "formula" : row->op + row->name;
    const bool thorough = (row->dtypes[0] == DType::bf16 || row->dtypes.back() == DType::bf16) &&
                          covered.insert(row->op + row->name).second;
    const bool new_input = covered.insert(text("{} from {}", family, row->dtypes[0])).second;
    const bool new_output = covered.insert(text("{} to {}", family, row->dtypes.back())).second;
    if (!thorough && !new_input && !new_output) continue;
    // The plain matvec takes only a transposed weight, which no sample has.
    const int launched = launch_samples(*row, *device, !thorough);
    EXPECT_TRUE(launched > 0 || row->name == "matvec") << label(*row);
  }
}

TEST_F(Nvrtc, CompilesEveryRowForTheOldestGpu) {
  const std::optional<Device> device = open_with(75);
  if (!device) GTEST_SKIP() << "this process has opened another GPU";
  std::set<std::string> covered;
  for (const Kernel* row : table().kernels()) {
    if (!is_ours(*row) || (row->dtypes[0] != DType::bf16 && row->dtypes.back() != DType::bf16) ||
        !covered.insert(row->op + row->name).second) {
      continue;
    }
    const int launched = launch_samples(*row, *device, true);
    EXPECT_EQ(launched > 0, row->name != "matvec" && row->name != "tiled_mma") << label(*row);
  }
}

}  // namespace
}  // namespace stoker::experimental
