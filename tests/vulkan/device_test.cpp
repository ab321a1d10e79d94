// The Vulkan backend on devices that are smaller, poorer or less lucky than the one at hand.
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <limits>
#include <set>
#include <string>
#include <utility>

#include "backends/vulkan/device.hpp"
#include "core/names.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/experimental/verify.hpp"
#include "stoker/stoker.hpp"
#include "support/full.hpp"

namespace stoker::vulkan {
namespace {

using testing::Each;
using testing::HasSubstr;

class Vulkan : public testing::Test {
 protected:
  void SetUp() override {
    try {
      adapter = adapters().at(Device::open("vulkan").info().index);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_device) throw;
      GTEST_SKIP() << error.what();
    }
  }

  /// A device of its own, with `adapter` as it now stands.
  Device open() {
    gpu = std::make_shared<Gpu>(adapter);
    return Device(std::make_shared<VulkanDevice>(gpu, DeviceOptions{}));
  }

  Adapter adapter;
  std::shared_ptr<Gpu> gpu;
};

/// Each of `rows` is "operator kernel dtypes".
void expect_verified(const Device& device, std::set<std::string> rows) {
  for (const experimental::Kernel* row : experimental::table().kernels()) {
    const std::string label = text("{} {} {}", row->op, row->name, join(row->dtypes));
    if (row->backend != Backend::vulkan || rows.erase(label) == 0) continue;
    const experimental::Verdict verdict = verify(*row, device);
    EXPECT_EQ(verdict.failure, "") << label;
    EXPECT_GT(verdict.checked, 0) << label << ": " << verdict.why_declined;
  }
  EXPECT_THAT(rows, testing::IsEmpty());
}

Tensor filled(const Device& device, const Dims& shape, float value) {
  return copy(Tensor::from_host(device, {}, std::vector{value}).broadcast_to(shape));
}

template <class Action>
void expect_error(ErrorCode code, const char* words, Action action) {
  try {
    action();
    ADD_FAILURE() << "no error came, where one should say: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code);
    EXPECT_THAT(error.what(), HasSubstr(words));
  }
}

/// While it lives, `instead` takes the calls to a Vulkan function, with the real one put first.
template <class Result, class... Arguments>
class Intercepted {
 public:
  using Function = Result (*)(Arguments...);

  template <class Instead>
  Intercepted(Result (*const& function)(Arguments...), Instead instead)
      : slot_(const_cast<Function&>(function)), real_(function) {
    handler() = [this, instead](Arguments... arguments) { return instead(real_, arguments...); };
    slot_ = [](Arguments... arguments) { return handler()(arguments...); };
  }
  Intercepted(const Intercepted&) = delete;
  Intercepted& operator=(const Intercepted&) = delete;
  ~Intercepted() { slot_ = real_; }

 private:
  static std::function<Result(Arguments...)>& handler() {
    static std::function<Result(Arguments...)> current;
    return current;
  }

  Function& slot_;
  Function real_;
};

/// The adapter, if its driver's answer to `query` had one structure changed.
template <class Structure, class Query, class Change>
Adapter examined_with(const Adapter& adapter, const Query& query, VkStructureType type,
                      Change change) {
  const Intercepted changed(query, [&](Query real, VkPhysicalDevice device, auto* head) {
    real(device, head);
    for (auto* link = static_cast<VkBaseOutStructure*>(head->pNext); link; link = link->pNext) {
      if (link->sType == type) change(*reinterpret_cast<Structure*>(link));
    }
  });
  return examine(adapter.handle, 0);
}

TEST_F(Vulkan, SubgroupRowsKeepTheirGuarantees) {
  const char* vector_bits = std::getenv("LP_NATIVE_VECTOR_WIDTH");
  if (vector_bits == nullptr || !adapter.info.description.starts_with("llvmpipe")) {
    GTEST_SKIP() << "only lavapipe changes its subgroup size; `stoker verify` tests the usual one";
  }
  ASSERT_EQ(adapter.subgroup_size, std::stoi(vector_bits) / 32);
  std::set<std::string> rows{"cumsum tiles f32, f32", "softmax tiles f32, f32",
                             "matmul_quant matvec_int8_packed f32, u8, f32",
                             "attention split_kv f32, f16, f16, f32"};
  if (test::tests_are_full()) {
    rows.insert({"sample workgroup_per_line f32, i64", "matmul matvec_packed f32, f32, f32",
                 "nonzero count_and_list f32, i64", "ssd_scan recurrent f32, f32"});
  }
  if (test::tests_are_full() && adapter.f16_matrices) {
    rows.insert({"matmul cooperative_packed f32, f16, f32",
                 "matmul cooperative_fixed_packed f16, f16, f16"});
  }
  expect_verified(open(), rows);
  const Tensor ones = filled(open(), {32, 32}, 1);
  EXPECT_THAT(matmul(ones, ones).to_vector<float>(), Each(32));
}

/// A software device would otherwise never run what a GPU does, which may also flush subnormals.
TEST_F(Vulkan, TailoredElementwiseShadersKeepTheirGuarantees) {
  adapter.tailors_shaders = true;
  adapter.keeps_f32_subnormals = adapter.keeps_f64_subnormals = false;
  expect_verified(open(), {"mul map bf16, bf16, bf16", "exp map f32, f32", "floor map f64, f64",
                           "lt map f16, f16, bool", "abs map i8, i8", "where map i16, i16, i16",
                           "cast map f32, f16", "cast map i64, f8e4m3"});
}

TEST_F(Vulkan, TailoredShadersGiveTheGeneralBitsOnLargeTensors) {
  std::vector<float> values(131078);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = i % 1001 == 0 ? 1e-40F : static_cast<float>(i);
  }
  const auto products = [&](bool tailored) {
    adapter.tailors_shaders = tailored;
    adapter.keeps_f32_subnormals = false;
    const Tensor x = Tensor::from_host(open(), {2, 65539}, values);
    const Tensor runs = x.reshape({131078}).slice(0, 0, 131072).reshape({32, 4096});
    return std::array{mul(x, x.slice(0, 0, 1).slice(1, 3, 4)).to_vector<float>(),
                      mul(runs, runs.slice(1, 1, 2)).to_vector<float>(),
                      mul(x.transpose(0, 1), x.slice(0, 0, 1).slice(1, 1, 3)).to_vector<float>()};
  };
  const auto tailored = products(true);
  EXPECT_EQ(tailored[0][1001], 3 * 1e-40F);
  EXPECT_TRUE(tailored == products(false));
}

TEST_F(Vulkan, SmallBuffersTakeTurnsAndLargeOnesAreReused) {
  const Device device = open();
  const auto addresses_of = [&](std::int64_t bytes) {
    std::set<void*> seen;
    for (int i = 0; i < 40; ++i) seen.insert(Tensor::empty(device, DType::u8, {bytes}).data());
    return seen.size();
  };
  EXPECT_EQ(addresses_of(4096), 8);
  EXPECT_EQ(addresses_of(8 << 20), 1);
}

TEST(Spares, GiveBackTheOldestUnlessTheLatestCouldNeverStay) {
  gpu::Spares<int> spares;
  for (const int block : {1, 2, 3}) spares.keep(40, block);
  EXPECT_EQ(spares.take_excess(100), 1);
  spares.keep(101, 4);
  EXPECT_EQ(spares.take_excess(100), 4);
  EXPECT_EQ(spares.take_excess(100), std::nullopt);
  EXPECT_EQ(spares.take([](std::size_t bytes, int /*block*/) { return bytes == 40; }), 3);
}

TEST_F(Vulkan, SplitsWorkToFitLowLimits) {
  adapter.max_workgroups = 3;
  adapter.max_push_bytes = 128;
  adapter.work_per_submission = 1e6;
  expect_verified(open(), {"add map f32, f32, f32", "softmax tiles f32, f32",
                           "matmul tiled f32, f32, f32", "attention split_kv f32, f32, f32, f32"});
}

TEST_F(Vulkan, RunsWhatItCanWithoutOptionalFeatures) {
  adapter.has_f64 = adapter.has_integer_dot = false;
  adapter.keeps_f32_subnormals = adapter.keeps_f64_subnormals = false;
  adapter.f16_matrices = adapter.bf16_matrices = adapter.i8_matrices = std::nullopt;
  const Device device = open();
  expect_verified(device, {"cast map f64, bf16", "mul map bf16, bf16, bf16",
                           "matmul_quant matvec_int8_packed f32, u8, f32"});

  const Tensor halves = cast(filled(device, {64, 64}, 1), {DType::f16});
  const Tensor product = matmul(halves, pack(halves), {DType::f32});
  EXPECT_THAT(product.to_vector<float>(), Each(64));
  expect_error(ErrorCode::no_kernel, "the device has no f64",
               [&] { exp(cast(product, {DType::f64})); });
}

TEST_F(Vulkan, FillsMoreThan65535Workgroups) {
  adapter.max_workgroups = 65535;
  const Device device = open();
  const Tensor seven = cast(filled(device, {}, 7), {DType::f16});
  const Tensor all = copy(seven.broadcast_to({33554433}));
  std::vector<std::uint16_t> bits(all.numel());
  all.read(std::as_writable_bytes(std::span(bits)));
  EXPECT_EQ(std::ranges::count(bits, 0x4700), all.numel());
}

TEST_F(Vulkan, AProductHasMoreRowsThanItsUsualLanesKeep) {
  const Device device = open();
  std::vector<float> weights(8 * 140001);
  std::vector<float> expected(140001);
  for (std::size_t row = 0; row < expected.size(); ++row) {
    weights[8 * row + row % 8] = expected[row] = static_cast<float>(row);
  }
  const Tensor weight = Tensor::from_host(device, {140001, 8}, weights).transpose(0, 1);
  EXPECT_TRUE(matmul(filled(device, {1, 8}, 1), weight).to_vector<float>() == expected);
}

TEST_F(Vulkan, InvariantAttentionIgnoresAValueThatIsNotFiniteUntilItIsSeen) {
  const Device device = open();
  std::vector<float> values(40 * 16);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  const auto tensor = [&] { return Tensor::from_host(device, {1, 1, 40, 16}, values); };
  const Tensor q = tensor();
  const Tensor k = cast(q, {DType::f16});
  const auto attend = [&] {
    const Tensor v = cast(tensor(), {DType::f16});
    return attention(q, k, v, {.causal = true}, {.batch_invariant = true}).to_vector<float>();
  };
  std::vector<float> expected = attend();
  values[35 * 16 + 3] = std::numeric_limits<float>::infinity();
  for (int row = 35; row < 40; ++row) expected[row * 16 + 3] = values[35 * 16 + 3];
  EXPECT_EQ(attend(), expected);
}

TEST_F(Vulkan, ReachesPastAnyStorageBufferRange) {
  const Device device = open();
  const Tensor table = Tensor::empty(device, DType::f16, {65537 * 1024}).reshape({65537, 1024});
  cast_into(table.slice(0, 0, 1), filled(device, {1, 1024}, 3), {DType::f16});
  cast_into(table.slice(0, 65536, 65537), filled(device, {1, 1024}, 5), {DType::f16});
  const Tensor ids = Tensor::from_host(device, {2}, std::vector<std::int32_t>{0, 65536});
  const Tensor rows = cast(embedding(table, ids), {DType::f32});
  EXPECT_THAT(rows.slice(0, 0, 1).to_vector<float>(), Each(3));
  EXPECT_THAT(rows.slice(0, 1, 2).to_vector<float>(), Each(5));
}

/// The dispatches of `out = a + b`.
std::vector<Dispatch> dispatches_of_add(const Tensor& out, const Tensor& a, const Tensor& b) {
  const std::array inputs{&a, &b};
  const experimental::Call call{
      &experimental::table().find("add"), &a.device().implementation(), inputs, {&out, 1}};
  return list_dispatches({experimental::table().select(call, false).row, &call});
}

TEST_F(Vulkan, PutsBarriersOnlyBetweenCommandsThatConflict) {
  const Tensor all = filled(open(), {4, 64}, 1);
  const auto row = [&](int i) { return all.slice(0, i, i + 1); };
  const auto barriers_after_first_add = [&](int out, int input) {
    const std::vector<Dispatch> both{dispatches_of_add(row(1), row(0), row(0)).at(0),
                                     dispatches_of_add(row(out), row(input), row(input)).at(0)};
    return gpu->queue.record(both)->at(0)->barriers();
  };
  EXPECT_EQ(barriers_after_first_add(2, 0), 0);
  EXPECT_EQ(barriers_after_first_add(2, 1), 1);
  EXPECT_EQ(barriers_after_first_add(0, 3), 1);
  EXPECT_EQ(barriers_after_first_add(1, 3), 1);
}

TEST_F(Vulkan, CutsOneLongDispatchIntoSubmissions) {
  const Tensor x = filled(open(), {1 << 16}, 1);
  std::vector<Dispatch> add = dispatches_of_add(x, x, x);
  add.at(0).work = 4 * adapter.work_per_submission;
  const std::shared_ptr<const Replay> replay = gpu->queue.record(add);
  EXPECT_EQ(replay->size(), 4);
  gpu->queue.run(replay);
  EXPECT_THAT(x.to_vector<float>(), Each(2));
}

TEST_F(Vulkan, ReportsFullMemoryAndGoesOn) {
  const Device device = open();
  expect_error(ErrorCode::out_of_memory, "out of memory on vulkan",
               [&] { Tensor::empty(device, DType::u8, {std::int64_t{1} << 40}); });
  EXPECT_THAT(filled(device, {5}, 2).to_vector<float>(), Each(2));
}

TEST_F(Vulkan, ALostDeviceStaysLost) {
  const Tensor x = filled(open(), {5}, 2);
  const auto expect_lost = [&] {
    expect_error(ErrorCode::device_failure, "the Vulkan device was lost",
                 [&] { return x.to_vector<float>(); });
  };
  {
    const Intercepted lost(api().vkQueueSubmit, [](auto...) { return VK_ERROR_DEVICE_LOST; });
    expect_lost();
  }
  expect_lost();
}

TEST_F(Vulkan, ABatchThatCouldNotBeSubmittedRunsLater) {
  const Tensor x = Tensor::from_host(open(), {3}, std::vector<float>{1, 2, 3});
  const std::vector<Dispatch> doubling = dispatches_of_add(x, x, x);
  const std::shared_ptr<const Replay> replay = gpu->queue.record(doubling);
  gpu->queue.run(doubling);
  {
    const Intercepted full(api().vkQueueSubmit,
                           [](auto...) { return VK_ERROR_OUT_OF_HOST_MEMORY; });
    expect_error(ErrorCode::out_of_memory, "submitting", [&] { gpu->queue.time({}); });
    expect_error(ErrorCode::out_of_memory, "submitting", [&] { gpu->queue.run(replay); });
  }
  EXPECT_THAT(x.to_vector<float>(), testing::ElementsAre(2, 4, 6));
  EXPECT_GT(gpu->queue.time(doubling), 0);
  EXPECT_THAT(x.to_vector<float>(), testing::ElementsAre(4, 8, 12));
}

TEST_F(Vulkan, ABatchThatCouldNotBeRecordedIsNeverTakenAsDone) {
  const Tensor x = Tensor::from_host(open(), {3}, std::vector<float>{1, 2, 3});
  {
    const Intercepted full(api().vkEndCommandBuffer,
                           [](auto...) { return VK_ERROR_OUT_OF_DEVICE_MEMORY; });
    expect_error(ErrorCode::out_of_memory, "recording", [&] { x.device().synchronize(); });
  }
  expect_error(ErrorCode::out_of_memory, "recording", [&] { return x.to_vector<float>(); });
}

TEST_F(Vulkan, KeepsOfAPipelineCacheOnlyWhatTheDriverWrote) {
  std::vector<std::size_t> seeds;
  const Intercepted seeded(
      api().vkCreatePipelineCache,
      [&](auto real, VkDevice device, const VkPipelineCacheCreateInfo* seed, auto... rest) {
        seeds.push_back(seed->initialDataSize);
        return real(device, seed, rest...);
      });
  const Intercepted full(
      api().vkGetPipelineCacheData,
      [](auto real, VkDevice device, VkPipelineCache cache, std::size_t* bytes, void* data) {
        return data ? VK_ERROR_OUT_OF_HOST_MEMORY : real(device, cache, bytes, data);
      });
  adapter.driver_identity += ", short of memory";
  open();
  for (const char* key : {"made", "read back"}) {
    gpu->pipelines.get(key, [] { return "layout(local_size_x = SUBGROUP) in; void main() {}"; });
  }
  EXPECT_THAT(seeds, testing::ElementsAre(0, 0));
}

TEST(VulkanLists, AreWholeOrAnError) {
  std::uint32_t length = 1;
  const auto growing = [&](std::uint32_t* count, int* items) {
    if (items == nullptr) *count = std::exchange(length, 3);
    if (items != nullptr) std::fill_n(items, *count, 7);
    return items == nullptr || *count == length ? VK_SUCCESS : VK_INCOMPLETE;
  };
  EXPECT_THAT(list_of(0, growing), testing::ElementsAre(7, 7, 7));
  const auto failing = [](std::uint32_t* count, const int* items) {
    *count = 1;
    return items == nullptr ? VK_SUCCESS : VK_ERROR_OUT_OF_HOST_MEMORY;
  };
  expect_error(ErrorCode::out_of_memory, "listing", [&] { list_of(0, failing); });
}

TEST_F(Vulkan, HeedsWhatALesserDriverReports) {
  const auto& features = api().vkGetPhysicalDeviceFeatures2;
  const auto& properties = api().vkGetPhysicalDeviceProperties2;
  const Adapter ragged = examined_with<VkPhysicalDeviceSubgroupSizeControlFeatures>(
      adapter, features, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
      [](auto& subgroups) { subgroups.computeFullSubgroups = VK_FALSE; });
  EXPECT_THAT(ragged.info.why_absent, HasSubstr("lacks full subgroups"));
  const Adapter unscoped = examined_with<VkPhysicalDeviceVulkan12Features>(
      adapter, features, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      [](auto& v12) { v12.vulkanMemoryModelDeviceScope = VK_FALSE; });
  EXPECT_FALSE(unscoped.f16_matrices);
  const Adapter voteless = examined_with<VkPhysicalDeviceVulkan11Properties>(
      adapter, properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
      [](auto& v11) { v11.subgroupSupportedOperations &= ~VK_SUBGROUP_FEATURE_VOTE_BIT; });
  EXPECT_FALSE(voteless.f16_matrices);
  const Adapter tied = examined_with<VkPhysicalDeviceVulkan12Properties>(
      adapter, properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, [](auto& v12) {
        v12.denormBehaviorIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY;
        v12.shaderDenormPreserveFloat32 = v12.shaderDenormPreserveFloat64 = VK_TRUE;
      });
  EXPECT_TRUE(tied.keeps_f32_subnormals);
  EXPECT_FALSE(tied.keeps_f64_subnormals);
  if (adapter.api_version < VK_API_VERSION_1_3) return;
  const Adapter small = examined_with<VkPhysicalDeviceMaintenance4Properties>(
      adapter, properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
      [](auto& buffers) { buffers.maxBufferSize = 1000; });
  EXPECT_EQ(small.max_allocation_bytes, 1000);
}

TEST_F(Vulkan, TakesMatricesOfBytesOnlyInShapesThatSumsOfF32Have) {
  if (!adapter.i8_matrices) GTEST_SKIP() << "the device has no cooperative matrices of bytes";
  const PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR offers =
      [](VkPhysicalDevice, std::uint32_t* count, VkCooperativeMatrixPropertiesKHR* into) {
        *count = 3;
        for (std::uint32_t i = 0; into && i < 3; ++i) {
          into[i].MSize = into[i].NSize = i == 1 ? 16 : 8;
          into[i].KSize = i == 0 ? 16 : 32;
          into[i].AType = into[i].BType =
              i == 0 ? VK_COMPONENT_TYPE_FLOAT16_KHR : VK_COMPONENT_TYPE_SINT8_KHR;
          into[i].CType = into[i].ResultType =
              i == 0 ? VK_COMPONENT_TYPE_FLOAT32_KHR : VK_COMPONENT_TYPE_SINT32_KHR;
          into[i].scope = VK_SCOPE_SUBGROUP_KHR;
        }
        return VK_SUCCESS;
      };
  const Intercepted odd(api().vkGetInstanceProcAddr,
                        [offers](auto...) { return reinterpret_cast<PFN_vkVoidFunction>(offers); });
  EXPECT_EQ(examine(adapter.handle, 0).i8_matrices.value_or(MatrixShape{}).rows, 8);
}

TEST_F(Vulkan, AttentionKeepsWithinTheLargestWorkgroup) {
  if (!adapter.f16_matrices) GTEST_SKIP() << "the device has no cooperative matrices";
  adapter.max_threads = adapter.subgroup_size;
  const auto rows = experimental::table().kernels();
  const auto row = std::ranges::find_if(rows, [](const experimental::Kernel* kernel) {
    return kernel->backend == Backend::vulkan && kernel->op == "attention" &&
           kernel->name == "cooperative";
  });
  ASSERT_NE(row, rows.end());
  EXPECT_EQ(verify(**row, open()).checked, 0);
}

/// The layer's silence in the other tests means something only if it would speak.
TEST_F(Vulkan, TheValidationLayerChecksSynchronisation) {
  if (std::getenv("VK_LAYER_VALIDATE_SYNC") == nullptr) GTEST_SKIP() << "the layer is not on";
  open();
  const SharedBuffer source = gpu->memory.create(64, Access::device_only);
  const SharedBuffer target = gpu->memory.create(64, Access::device_only);
  Commands commands({gpu->adapter, gpu->device.get(), gpu->pipelines.layout(), gpu->memory});
  commands.begin(false);
  const VkBufferCopy region{0, 0, 64};
  testing::internal::CaptureStdout();
  api().vkCmdCopyBuffer(commands.handle(), source->handle, target->handle, 1, &region);
  api().vkCmdCopyBuffer(commands.handle(), target->handle, source->handle, 1, &region);
  EXPECT_THAT(testing::internal::GetCapturedStdout(), HasSubstr("SYNC-HAZARD"));
}

}  // namespace
}  // namespace stoker::vulkan
