#include "backends/vulkan/adapter.hpp"

#include <algorithm>
#include <array>
#include <functional>

#include "core/disk_cache.hpp"
#include "core/names.hpp"

namespace stoker::vulkan {
namespace {

constexpr const char* kSubgroupSizes = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
constexpr const char* kIntegerDot = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
constexpr const char* kBufferSize = VK_KHR_MAINTENANCE_4_EXTENSION_NAME;
constexpr const char* kMatrices = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
constexpr const char* kBfloat = VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME;
/// A device that offers it may not be opened without it.
constexpr const char* kPortability = "VK_KHR_portability_subset";

bool has(const Adapter& adapter, std::string_view extension) {
  return std::ranges::find(adapter.extensions, extension) != adapter.extensions.end();
}

/// For an extension that became part of Vulkan 1.3, where a device need not list it.
bool has_promoted(const Adapter& adapter, std::string_view extension) {
  return adapter.api_version >= VK_API_VERSION_1_3 || has(adapter, extension);
}

/// The structures point at one another, so it stays where it is made.
struct Features {
  explicit Features(const Adapter& adapter) {
    chain(core, v11);
    chain(core, v12);
    if (has_promoted(adapter, kSubgroupSizes)) chain(core, subgroups);
    if (has_promoted(adapter, kIntegerDot)) chain(core, dot);
    if (has(adapter, kMatrices)) chain(core, matrices);
    if (has(adapter, kBfloat)) chain(core, bfloat);
  }
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;
  ~Features() = default;

  /// What no shader or submission can do without.
  auto required() {
    using Need = std::pair<VkBool32*, std::string_view>;
    return std::array{Need{&core.features.shaderInt64, "64-bit integers"},
                      Need{&v11.storageBuffer16BitAccess, "16-bit storage"},
                      Need{&v12.storageBuffer8BitAccess, "8-bit storage"},
                      Need{&v12.bufferDeviceAddress, "buffer device addresses"},
                      Need{&v12.timelineSemaphore, "timeline semaphores"},
                      Need{&subgroups.computeFullSubgroups, "full subgroups"}};
  }

  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
};

/// Those on offer that divide the product's tiles, largest first.
std::vector<MatrixShape> matrix_shapes(VkPhysicalDevice device, VkComponentTypeKHR type) {
  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      api().vkGetInstanceProcAddr(api().instance,
                                  "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (list == nullptr) return {};
  const VkCooperativeMatrixPropertiesKHR blank{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  const auto volume = [](const MatrixShape& s) { return s.rows * s.columns * s.depth; };
  const auto fits = [](int size) { return size == 8 || size == 16; };
  const bool bytes = type == VK_COMPONENT_TYPE_SINT8_KHR;
  const auto sums = bytes ? VK_COMPONENT_TYPE_SINT32_KHR : VK_COMPONENT_TYPE_FLOAT32_KHR;
  std::vector<MatrixShape> shapes;
  for (const VkCooperativeMatrixPropertiesKHR& offer : list_of(blank, list, device)) {
    const MatrixShape shape{static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                            static_cast<int>(offer.KSize)};
    const bool divides = fits(shape.rows) && fits(shape.columns) &&
                         (fits(shape.depth) || (bytes && shape.depth == 32));
    if (divides && offer.scope == VK_SCOPE_SUBGROUP_KHR && offer.AType == type &&
        offer.BType == type && offer.CType == sums && offer.ResultType == sums &&
        offer.saturatingAccumulation == VK_FALSE) {
      shapes.push_back(shape);
    }
  }
  std::ranges::stable_sort(shapes, std::greater{}, volume);
  return shapes;
}

void find_matrices(Adapter& adapter, bool of_bf16, bool of_bytes) {
  const auto halves = matrix_shapes(adapter.handle, VK_COMPONENT_TYPE_FLOAT16_KHR);
  if (halves.empty()) return;
  adapter.f16_matrices = halves.front();
  // Shaders hold bf16 in matrices of f16, and scale the sums of bytes in matrices of f32. The
  // device must offer those shapes too.
  const auto largest_like_f16 = [&](VkComponentTypeKHR type) -> std::optional<MatrixShape> {
    for (const MatrixShape& shape : matrix_shapes(adapter.handle, type)) {
      if (std::ranges::any_of(halves, [&](const MatrixShape& half) {
            return half.rows == shape.rows && half.columns == shape.columns &&
                   (half.depth == shape.depth || type == VK_COMPONENT_TYPE_SINT8_KHR);
          })) {
        return shape;
      }
    }
    return std::nullopt;
  };
  if (of_bf16) adapter.bf16_matrices = largest_like_f16(VK_COMPONENT_TYPE_BFLOAT16_KHR);
  if (of_bytes) adapter.i8_matrices = largest_like_f16(VK_COMPONENT_TYPE_SINT8_KHR);
}

void find_extensions(Adapter& adapter) {
  const auto offered = list_of(VkExtensionProperties{}, api().vkEnumerateDeviceExtensionProperties,
                               adapter.handle, nullptr);
  for (const char* wanted :
       {kSubgroupSizes, kIntegerDot, kBufferSize, kMatrices, kBfloat, kPortability}) {
    if (std::ranges::any_of(offered, [&](const VkExtensionProperties& extension) {
          return std::string_view(extension.extensionName) == wanted;
        })) {
      adapter.extensions.push_back(wanted);
    }
  }
}

/// Each of these three adds to `missing` what keeps the device from being used at all.
void find_features(Adapter& adapter, std::vector<std::string_view>& missing) {
  Features features(adapter);
  api().vkGetPhysicalDeviceFeatures2(adapter.handle, &features.core);
  for (const auto& [present, name] : features.required()) {
    if (*present == VK_FALSE) missing.push_back(name);
  }
  adapter.has_f64 = features.core.features.shaderFloat64 == VK_TRUE;
  adapter.has_f16 = features.v12.shaderFloat16 == VK_TRUE;
  adapter.has_integer_dot = features.dot.shaderIntegerDotProduct == VK_TRUE;
  // Matrices need the memory model. With that on, no shader may meet other workgroups unless it has
  // the device's scope.
  if (features.matrices.cooperativeMatrix == VK_TRUE && adapter.has_f16 &&
      features.v12.vulkanMemoryModel == VK_TRUE &&
      features.v12.vulkanMemoryModelDeviceScope == VK_TRUE) {
    find_matrices(adapter, features.bfloat.shaderBFloat16CooperativeMatrix == VK_TRUE,
                  features.v12.shaderInt8 == VK_TRUE);
  }
}

void find_limits(Adapter& adapter, std::vector<std::string_view>& missing) {
  VkPhysicalDeviceProperties2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffers{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
      .maxBufferSize = VK_WHOLE_SIZE};
  chain(core, v11);
  chain(core, v12);
  if (has_promoted(adapter, kBufferSize)) chain(core, buffers);
  api().vkGetPhysicalDeviceProperties2(adapter.handle, &core);
  const VkPhysicalDeviceLimits& limits = core.properties.limits;

  constexpr VkSubgroupFeatureFlags kSubgroupOperations =
      VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  if ((v11.subgroupSupportedOperations & kSubgroupOperations) != kSubgroupOperations ||
      v11.subgroupSize < 4) {
    missing.emplace_back("subgroup arithmetic and shuffles");
  }
  // Attention on matrices takes votes.
  if ((v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_VOTE_BIT) == 0) {
    adapter.f16_matrices = adapter.bf16_matrices = adapter.i8_matrices = std::nullopt;
  }
  adapter.max_threads = static_cast<int>(
      std::min({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U}));
  if (adapter.max_threads < 256) missing.emplace_back("workgroups of 256");
  if (limits.maxComputeSharedMemorySize < 32768) missing.emplace_back("32 KiB of shared memory");

  adapter.subgroup_size = static_cast<int>(v11.subgroupSize);
  if (limits.timestampComputeAndGraphics == VK_TRUE) {
    adapter.seconds_per_tick = limits.timestampPeriod / 1e9;
  }
  adapter.max_workgroups = limits.maxComputeWorkGroupCount[0];
  adapter.max_push_bytes = std::min(limits.maxPushConstantsSize, 256U);
  adapter.max_shared_bytes = limits.maxComputeSharedMemorySize;
  adapter.max_allocation_bytes = std::min(v11.maxMemoryAllocationSize, buffers.maxBufferSize);
  const bool discrete = core.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  adapter.work_per_submission = discrete ? 2e11 : 2e10;
  adapter.keeps_special_values =
      v12.shaderSignedZeroInfNanPreserveFloat32 == VK_TRUE &&
      (!adapter.has_f64 || v12.shaderSignedZeroInfNanPreserveFloat64 == VK_TRUE);
  const bool apart = v12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  adapter.keeps_f32_subnormals = apart && v12.shaderDenormPreserveFloat32 == VK_TRUE;
  // Short of this, f16 and f64 must be given one mode.
  constexpr auto kEachWidth = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
  adapter.keeps_f64_subnormals =
      v12.denormBehaviorIndependence == kEachWidth && v12.shaderDenormPreserveFloat64 == VK_TRUE;
  adapter.rounds_f16 = adapter.has_f16 && v12.denormBehaviorIndependence == kEachWidth &&
                       v12.roundingModeIndependence == kEachWidth &&
                       v12.shaderRoundingModeRTEFloat16 == VK_TRUE &&
                       v12.shaderDenormPreserveFloat16 == VK_TRUE &&
                       v12.shaderSignedZeroInfNanPreserveFloat16 == VK_TRUE;
  adapter.fuses = adapter.tailors_shaders = !adapter.info.software;
  const auto& uuid = core.properties.pipelineCacheUUID;
  adapter.driver_identity =
      text("{} {} {}", adapter.info.description, core.properties.driverVersion,
           fingerprint(std::string(std::begin(uuid), std::end(uuid))));
}

void find_queue_and_memory(Adapter& adapter, std::vector<std::string_view>& missing) {
  const auto families = list_of(VkQueueFamilyProperties{},
                                api().vkGetPhysicalDeviceQueueFamilyProperties, adapter.handle);
  // One without graphics, if there is one, leaves the desktop its own queue.
  const auto rank = [](const VkQueueFamilyProperties& family) {
    if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return 2;
    return (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0 ? 0 : 1;
  };
  const auto best = std::ranges::min_element(families, {}, rank);
  if (best == families.end() || rank(*best) == 2) missing.emplace_back("a compute queue");
  adapter.queue_family = static_cast<std::uint32_t>(best - families.begin());

  VkPhysicalDeviceMemoryProperties memory{};
  api().vkGetPhysicalDeviceMemoryProperties(adapter.handle, &memory);
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) continue;
    adapter.info.memory_bytes = std::max(adapter.info.memory_bytes, heap.size);
  }
}

std::string what_it_lacks(const Adapter& adapter) {
  std::vector<std::string_view> lacks;
  if (!adapter.has_f64) lacks.emplace_back("f64");
  if (!adapter.has_integer_dot) lacks.emplace_back("integer dot products");
  if (!adapter.f16_matrices) {
    lacks.emplace_back("cooperative matrices");
  } else if (!adapter.bf16_matrices) {
    lacks.emplace_back("bf16 cooperative matrices");
  }
  return lacks.empty() ? "" : "; lacks " + join(lacks);
}

VkPhysicalDeviceProperties properties_of(VkPhysicalDevice device) {
  VkPhysicalDeviceProperties properties{};
  api().vkGetPhysicalDeviceProperties(device, &properties);
  return properties;
}

/// The loader fails if it has drivers and none of them finds its hardware.
VkResult list_devices(std::uint32_t* count, VkPhysicalDevice* devices) {
  const VkResult result = api().vkEnumeratePhysicalDevices(api().instance, count, devices);
  if (result != VK_ERROR_INITIALIZATION_FAILED) return result;
  *count = 0;
  return VK_SUCCESS;
}

}  // namespace

Adapter examine(VkPhysicalDevice device, int index) {
  const VkPhysicalDeviceProperties basics = properties_of(device);
  Adapter adapter{.handle = device, .api_version = basics.apiVersion};
  DeviceInfo& info = adapter.info;
  info = {.name = text("vulkan:{}", index),
          .backend = Backend::vulkan,
          .index = index,
          .description = text("{}, Vulkan {}.{}", std::string_view(basics.deviceName),
                              VK_API_VERSION_MAJOR(basics.apiVersion),
                              VK_API_VERSION_MINOR(basics.apiVersion)),
          .software = basics.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU};
  std::vector<std::string_view> missing;
  if (basics.apiVersion < kApiVersion) {
    missing.emplace_back("Vulkan 1.2");
  } else {
    find_extensions(adapter);
    find_features(adapter, missing);
    find_limits(adapter, missing);
    find_queue_and_memory(adapter, missing);
  }
  if (!missing.empty()) info.why_absent = text("{} lacks {}", info.description, join(missing));
  info.description += text("{}{}", info.software ? ", in software" : "", what_it_lacks(adapter));
  return adapter;
}

const std::vector<Adapter>& adapters() {
  static const std::vector<Adapter> all = [] {
    auto devices = list_of(VkPhysicalDevice{}, list_devices);
    std::ranges::stable_sort(devices, {}, [](VkPhysicalDevice device) {
      const VkPhysicalDeviceType type = properties_of(device).deviceType;
      if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return 2;
      return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : 1;
    });
    std::vector<Adapter> found;
    found.reserve(devices.size());
    for (VkPhysicalDevice device : devices) {
      found.push_back(examine(device, static_cast<int>(found.size())));
    }
    return found;
  }();
  return all;
}

VkDevice create_device(const Adapter& adapter) {
  const auto flag = [](bool wanted) { return wanted ? VK_TRUE : VK_FALSE; };
  Features features(adapter);
  for (const auto& [wanted, name] : features.required()) *wanted = VK_TRUE;
  features.core.features.shaderFloat64 = flag(adapter.has_f64);
  features.dot.shaderIntegerDotProduct = flag(adapter.has_integer_dot);
  features.v12.shaderFloat16 = flag(adapter.has_f16);
  features.v12.shaderInt8 = flag(adapter.i8_matrices.has_value());
  features.matrices.cooperativeMatrix = features.v12.vulkanMemoryModel =
      features.v12.vulkanMemoryModelDeviceScope = flag(adapter.f16_matrices.has_value());
  features.bfloat.shaderBFloat16Type = features.bfloat.shaderBFloat16CooperativeMatrix =
      flag(adapter.bf16_matrices.has_value());

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &features.core,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<std::uint32_t>(adapter.extensions.size()),
      .ppEnabledExtensionNames = adapter.extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  check(api().vkCreateDevice(adapter.handle, &request, nullptr, &device), "opening the device");
  return device;
}

}  // namespace stoker::vulkan
