#include "backends/vulkan/pipelines.hpp"

#include <cstring>
#include <vector>

#include "backends/vulkan/compiler.hpp"
#include "core/disk_cache.hpp"
#include "core/fail.hpp"

namespace stoker::vulkan {
namespace {

constexpr const char* kExtensions = R"(#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_integer_dot_product : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
)";

/// Runs a function when a scope ends.
template <class Function>
struct Finally {
  explicit Finally(Function cleanup) : function(std::move(cleanup)) {}
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;
  ~Finally() { function(); }

  Function function;
};

/// Empty if the driver cannot give them: it may be handed back only what it wrote, at that size.
std::string contents_of(VkDevice device, VkPipelineCache cache) {
  std::size_t bytes = 0;
  if (api().vkGetPipelineCacheData(device, cache, &bytes, nullptr) != VK_SUCCESS) return {};
  std::string contents(bytes, '\0');
  const VkResult result = api().vkGetPipelineCacheData(device, cache, &bytes, contents.data());
  contents.resize(result == VK_SUCCESS ? bytes : 0);
  return contents;
}

}  // namespace

Pipelines::Pipelines(const Adapter& adapter, VkDevice device) : adapter_(adapter), device_(device) {
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, adapter.max_push_bytes};
  const VkPipelineLayoutCreateInfo request{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                           .pushConstantRangeCount = 1,
                                           .pPushConstantRanges = &range};
  check(api().vkCreatePipelineLayout(device, &request, nullptr, &layout_), "opening the device");
}

Pipelines::~Pipelines() {
  for (const auto& [key, pipeline] : made_) api().vkDestroyPipeline(device_, pipeline, nullptr);
  api().vkDestroyPipelineLayout(device_, layout_, nullptr);
}

VkPipeline Pipelines::get(const std::string& key, const std::function<std::string()>& source) {
  std::unique_lock lock(mutex_);
  if (const auto found = made_.find(key); found != made_.end()) return found->second;
  lock.unlock();  // Other threads go on launching meanwhile.
  VkPipeline pipeline = build(source());
  lock.lock();
  const auto [entry, is_first] = made_.emplace(key, pipeline);
  if (!is_first) api().vkDestroyPipeline(device_, pipeline, nullptr);
  return entry->second;
}

VkPipeline Pipelines::build(const std::string& source) const {
  const Api& vk = api();
  const std::string spirv =
      compile(text("{}#define SUBGROUP {}\n{}", kExtensions, adapter_.subgroup_size, source));
  std::vector<std::uint32_t> words(spirv.size() / 4);
  std::memcpy(words.data(), spirv.data(), spirv.size());
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = spirv.size(),
                                      .pCode = words.data()};
  VkShaderModule module = VK_NULL_HANDLE;
  check(vk.vkCreateShaderModule(device_, &code, nullptr, &module), "loading a shader");
  const Finally drop_module([&] { vk.vkDestroyShaderModule(device_, module, nullptr); });

  const VkComputePipelineCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main"},
      .layout = layout_};

  // Each pipeline has a driver cache of its own, so that processes never have to merge theirs.
  VkPipeline pipeline = VK_NULL_HANDLE;
  const auto create_from = [&](const std::string& stored) {
    const VkPipelineCacheCreateInfo seed{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                         .initialDataSize = stored.size(),
                                         .pInitialData = stored.empty() ? nullptr : stored.data()};
    VkPipelineCache cache = VK_NULL_HANDLE;
    check(vk.vkCreatePipelineCache(device_, &seed, nullptr, &cache), "making a pipeline cache");
    const Finally drop_cache([&] { vk.vkDestroyPipelineCache(device_, cache, nullptr); });
    check(vk.vkCreateComputePipelines(device_, cache, 1, &request, nullptr, &pipeline),
          "compiling a shader");
    return stored.empty() ? contents_of(device_, cache) : std::string();
  };
  const std::string stored = cached_on_disk(
      "vulkan-pipelines", text("{} {}", adapter_.driver_identity, fingerprint(spirv)),
      [&] { return create_from({}); });
  if (pipeline == VK_NULL_HANDLE) create_from(stored);
  return pipeline;
}

}  // namespace stoker::vulkan
