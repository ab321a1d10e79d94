#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/vulkan/api.hpp"
#include "stoker/device.hpp"

namespace stoker::vulkan {

/// Of a cooperative product: [rows, depth] by [depth, columns], into f32 or i32.
struct MatrixShape {
  int rows;
  int columns;
  int depth;
};

/// A physical device, and what Stoker may use of it. Tests lower these to stand for lesser devices.
struct Adapter {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  DeviceInfo info;
  std::uint32_t api_version = 0;
  /// Changes whenever compiled pipelines stop being valid.
  std::string driver_identity;
  std::uint32_t queue_family = 0;
  double seconds_per_tick = 0;  ///< Of its timestamps, or 0 if it has none.
  std::vector<const char*> extensions;

  int subgroup_size = 0;
  int max_threads = 0;
  std::uint32_t max_workgroups = 0;
  std::uint32_t max_push_bytes = 0;
  std::uint32_t max_shared_bytes = 0;
  std::uint64_t max_allocation_bytes = 0;
  /// The work, as FLOPs plus 20 times the bytes, that the slowest device of its kind does in a
  /// fifth of a second. Desktop drivers reset a GPU that one submission holds for two.
  double work_per_submission = 0;

  bool has_f64 = false;
  bool has_integer_dot = false;
  bool keeps_special_values = false;  ///< It can be told to keep NaN, infinities and -0.
  bool keeps_f32_subnormals = false;
  bool keeps_f64_subnormals = false;
  bool has_f16 = false;
  bool rounds_f16 = false;  ///< It can be told to convert to f16 as IEEE does, subnormals too.
  /// Its fma rounds once, and its division and roots are estimates. In software, neither holds.
  bool fuses = false;
  /// Elementwise shaders are worth making anew for each dtype and layout.
  bool tailors_shaders = false;
  std::optional<MatrixShape> f16_matrices;
  std::optional<MatrixShape> bf16_matrices;
  std::optional<MatrixShape> i8_matrices;
};

/// If Stoker cannot use the device, `info.why_absent` says what it lacks.
Adapter examine(VkPhysicalDevice device, int index);

/// Real GPUs come before software ones, and discrete before integrated.
const std::vector<Adapter>& adapters();

/// A logical device with the adapter's features, and one queue.
VkDevice create_device(const Adapter& adapter);

}  // namespace stoker::vulkan
