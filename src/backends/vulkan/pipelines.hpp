#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

#include "backends/vulkan/adapter.hpp"

namespace stoker::vulkan {

/// A device's compute pipelines, each made on first use. They all take push constants alone.
class Pipelines {
 public:
  Pipelines(const Adapter& adapter, VkDevice device);
  Pipelines(const Pipelines&) = delete;
  Pipelines& operator=(const Pipelines&) = delete;
  ~Pipelines();

  [[nodiscard]] VkPipelineLayout layout() const { return layout_; }

  /// The pipeline that `key` names, which is made from `source()` once. That is GLSL which follows
  /// the device's own preamble, and may include the embedded files.
  VkPipeline get(const std::string& key, const std::function<std::string()>& source);

 private:
  [[nodiscard]] VkPipeline build(const std::string& source) const;

  const Adapter& adapter_;
  VkDevice device_;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  std::mutex mutex_;
  std::unordered_map<std::string, VkPipeline> made_;
};

}  // namespace stoker::vulkan
