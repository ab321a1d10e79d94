// Compiles the kernels and checks their launches, over a stand-in driver. No result is computed:
// `stoker verify` does that on a real GPU.
#include <gtest/gtest.h>

#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/names.hpp"
#include "expr/graph.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/experimental/verify.hpp"
#include "stoker/stoker.hpp"
#include "support/rows.hpp"

extern "C" int stand_in_architecture;
extern "C" bool stand_in_captures;
extern "C" bool stand_in_refuses_launches;
extern "C" int cuStreamSynchronize(void* stream);  // NOLINT(readability-identifier-naming)

namespace stoker::experimental {
namespace {

/// Returns how many of the row's samples it took, which is at most `most`.
int launch_samples(const Kernel& row, const Device& device, int most) {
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
      if (++launched == 1 && most > 1) {
        for (const Tiling& tiling : row.tilings) {
          dispatch(op, operands, outputs, {sample.options.get(), {}, &row, tiling});
        }
      }
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::no_kernel) << describe(op, sample) << ": " << error.what();
    }
    if (launched == most) break;
  }
  return launched;
}

bool is_ours(const Kernel& row) {
  return row.backend == Backend::cuda && row.name.find("cublas") == std::string::npos &&
         !row.name.starts_with("cudnn");
}

/// The rows of the operators that have a formula all run one kernel, which fused_expr stands for.
std::string family_of(const Kernel& row) {
  return table().find(row.op).formula ? "formula" : row.op + row.name;
}

bool stands_for_its_family(const Kernel& row) {
  return !table().find(row.op).formula || row.op == "fused_expr";
}

/// Launches one formula that holds every primitive, in f32 and f64, and the integers' own.
void launch_every_primitive(const Device& device) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Formula all = fuse([dtype](Expr x) {
      const auto last = static_cast<int>(expr::last_primitive(dtype));
      for (int number = static_cast<int>(expr::Primitive::add); number <= last; ++number) {
        const auto primitive = static_cast<expr::Primitive>(number);
        x = expr::make_term(primitive, std::vector(arity(primitive), x));
      }
      return x;
    });
    EXPECT_NO_THROW((void)all(Tensor::empty(device, dtype, {6}).as_strided({3}, {2})));
  }
  const Tensor x = Tensor::empty(device, DType::i64, {8});
  EXPECT_NO_THROW((void)where(le(x, x), remainder(abs(x), sign(x)), clamp(affine(x, {}), {})));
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

// There are thousands of variants, at a tenth of a second or more each. These two tests take
// every kernel, with one sample for some dtypes. For bf16 Hopper gets three, or in the full
// tests all.

TEST_F(Nvrtc, CompilesEveryRowForHopper) {
  const std::optional<Device> device = open_with(90);
  if (!device) GTEST_SKIP() << "this process has opened another GPU";
  launch_every_primitive(*device);
  const int most = test::tests_are_full() ? std::numeric_limits<int>::max() : 3;
  std::set<std::string> covered;
  for (const Kernel* row : test::some_rows(Backend::cuda)) {
    if (!is_ours(*row)) continue;
    const std::string family = family_of(*row);
    const bool thorough = (row->dtypes[0] == DType::bf16 || row->dtypes.back() == DType::bf16) &&
                          stands_for_its_family(*row) && covered.insert(family).second;
    const bool new_input = covered.insert(text("{} from {}", family, row->dtypes[0])).second;
    const bool new_output = covered.insert(text("{} to {}", family, row->dtypes.back())).second;
    if (!thorough && !new_input && !new_output) continue;
    // The plain matvec takes only a transposed weight, which no sample has.
    const int launched = launch_samples(*row, *device, thorough ? most : 1);
    EXPECT_TRUE(launched > 0 || row->name == "matvec") << label(*row);
  }
}

TEST_F(Nvrtc, CompilesEveryRowForTheOldestGpu) {
  const std::optional<Device> device = open_with(75);
  if (!device) GTEST_SKIP() << "this process has opened another GPU";
  launch_every_primitive(*device);
  std::set<std::string> covered;
  for (const Kernel* row : table().kernels()) {
    if (!is_ours(*row) || (row->dtypes[0] != DType::bf16 && row->dtypes.back() != DType::bf16) ||
        !stands_for_its_family(*row) || !covered.insert(family_of(*row)).second) {
      continue;
    }
    const int launched = launch_samples(*row, *device, 1);
    const bool on_tensor_cores =
        row->name.find("mma") != std::string::npos || row->name == "segmented";
    EXPECT_EQ(launched > 0, row->name != "matvec" && !on_tensor_cores) << label(*row);
  }
}

TEST_F(Nvrtc, DecodesWithinTheSharedMemoryOfADesktopBlackwell) {
  const std::optional<Device> device = open_with(120);
  if (!device) GTEST_SKIP() << "this process has opened another GPU";
  const Tensor q = Tensor::empty(*device, DType::bf16, {1, 32, 1, 128});
  const Tensor cache = Tensor::empty(*device, DType::bf16, {1, 8, 4096, 128});
  EXPECT_NO_THROW((void)attention(q, cache, cache, {}, {.batch_invariant = true}));
}

using Driver = Nvrtc;

TEST_F(Driver, WorksBesideAnotherThreadsCapture) {
  const std::optional<Device> device = open_with(90);
  if (!device) GTEST_SKIP() << "this process has opened another GPU";
  stand_in_captures = true;
  EXPECT_NO_THROW((void)Tensor::from_host<float>(*device, {2}, {1, 2}).to_vector<float>());
  EXPECT_NE(cuStreamSynchronize(nullptr), 0) << "the thread's own mode was not restored";
  stand_in_captures = false;
}

TEST_F(Driver, HasReadTheHostsMemoryWhenAnUploadReturns) {
  const std::optional<Device> device = open_with(90);
  if (!device) GTEST_SKIP() << "this process has opened another GPU";
  std::vector<float> values{1, 2};
  const Tensor x = Tensor::from_host(*device, {2}, values);
  values[0] = 3;
  EXPECT_EQ(x.to_vector<float>(), (std::vector<float>{1, 2}));
}

TEST_F(Driver, ReportsALaunchThatFailsAndGoesOn) {
  const std::optional<Device> device = open_with(90);
  if (!device) GTEST_SKIP() << "this process has opened another GPU";
  const Tensor x = Tensor::empty(*device, DType::f32, {4});
  const Plan plan = capture(*device, [&] { neg_into(x, x); });
  stand_in_refuses_launches = true;
  EXPECT_THROW(neg_into(x, x), Error);
  EXPECT_THROW(plan.run(), Error);
  stand_in_refuses_launches = false;
  EXPECT_NO_THROW(neg_into(x, x));
  EXPECT_NO_THROW(plan.run());
}

TEST_F(Driver, RefusesTheStreamThatDiffersByThread) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): cudaStreamPerThread
  EXPECT_THROW((void)Device::open("cuda", {.stream = reinterpret_cast<void*>(2)}), Error);
}

}  // namespace
}  // namespace stoker::experimental
