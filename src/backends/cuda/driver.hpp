// The part of the CUDA driver that Stoker uses. It is declared here so that building needs no
// toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/shared_library.hpp"

namespace stoker::cuda {

/// A context, stream, module, function, graph or memory pool.
using Handle = void*;

enum class Status : int { success = 0, out_of_memory = 2 };  // NOLINT(performance-enum-size)

enum class Attribute : int {  // NOLINT(performance-enum-size)
  clock_khz = 13,
  multiprocessors = 16,
  memory_clock_khz = 36,
  memory_bus_bits = 37,
  capability_major = 75,
  capability_minor = 76,
  shared_bytes = 97,
  host_page_tables = 100,
  memory_pools = 115,
};

struct LaunchAttribute {
  static constexpr int kProgrammaticSerialization = 6;

  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct PoolProperties {
  int allocation_type = 1;  // Pinned.
  int handle_types = 0;
  int location_type = 1;  // A device.
  int device = 0;
  std::array<std::uint64_t, 9> reserved{};
};

struct Driver {
  static constexpr int kPoolReleaseThreshold = 4;
  static constexpr int kPointerMemoryType = 2;
  static constexpr int kFunctionSharedLimit = 8;
  static constexpr int kFunctionSharedPercent = 9;
  static constexpr int kCaptureRelaxed = 2;
  static constexpr unsigned kStreamNonBlocking = 1;
  static constexpr unsigned kRecordInGraph = 1;
  static constexpr unsigned kHostPortableAndMapped = 3;

  SharedLibrary library{{"libcuda.so.1"}, "no NVIDIA driver was found (libcuda.so.1)"};

  Status (*init)(unsigned) = library["cuInit"];
  Status (*version)(int*) = library["cuDriverGetVersion"];
  Status (*error_text)(Status, const char**) = library["cuGetErrorString"];
  Status (*device_count)(int*) = library["cuDeviceGetCount"];
  Status (*device_get)(int*, int) = library["cuDeviceGet"];
  Status (*device_name)(char*, int, int) = library["cuDeviceGetName"];
  Status (*device_memory)(std::size_t*, int) = library["cuDeviceTotalMem_v2"];
  Status (*device_attribute)(int*, Attribute, int) = library["cuDeviceGetAttribute"];

  Status (*context_retain)(Handle*, int) = library["cuDevicePrimaryCtxRetain"];
  Status (*context_current)(Handle*) = library["cuCtxGetCurrent"];
  Status (*context_push)(Handle) = library["cuCtxPushCurrent_v2"];
  Status (*context_pop)(Handle*) = library["cuCtxPopCurrent_v2"];

  Status (*allocate)(void**, std::size_t) = library["cuMemAlloc_v2"];
  Status (*release)(void*) = library["cuMemFree_v2"];
  Status (*host_allocate)(void**, std::size_t, unsigned) = library["cuMemHostAlloc"];
  Status (*pool_create)(Handle*, const PoolProperties*) = library["cuMemPoolCreate"];
  Status (*pool_set)(Handle, int, void*) = library["cuMemPoolSetAttribute"];
  Status (*pool_allocate)(void**, std::size_t, Handle, Handle) = library["cuMemAllocFromPoolAsync"];
  Status (*pool_release)(void*, Handle) = library["cuMemFreeAsync"];
  Status (*fill)(void*, unsigned char, std::size_t, Handle) = library["cuMemsetD8Async"];
  Status (*upload)(void*, const void*, std::size_t, Handle) = library["cuMemcpyHtoDAsync_v2"];
  Status (*download)(void*, const void*, std::size_t, Handle) = library["cuMemcpyDtoHAsync_v2"];
  Status (*pointer_attributes)(unsigned, int*, void**,
                               const void*) = library["cuPointerGetAttributes"];

  Status (*stream_create)(Handle*, unsigned) = library["cuStreamCreate"];
  Status (*stream_destroy)(Handle) = library["cuStreamDestroy_v2"];
  Status (*stream_synchronize)(Handle) = library["cuStreamSynchronize"];
  Status (*capture_begin)(Handle, int) = library["cuStreamBeginCapture_v2"];
  Status (*capture_end)(Handle, Handle*) = library["cuStreamEndCapture"];
  Status (*capture_status)(Handle, int*) = library["cuStreamIsCapturing"];
  Status (*capture_mode_swap)(int*) = library["cuThreadExchangeStreamCaptureMode"];
  Status (*graph_destroy)(Handle) = library["cuGraphDestroy"];
  Status (*graph_instantiate)(Handle*, Handle,
                              std::uint64_t) = library["cuGraphInstantiateWithFlags"];
  Status (*executable_launch)(Handle, Handle) = library["cuGraphLaunch"];
  Status (*executable_destroy)(Handle) = library["cuGraphExecDestroy"];

  Status (*event_create)(Handle*, unsigned) = library["cuEventCreate"];
  Status (*event_destroy)(Handle) = library["cuEventDestroy_v2"];
  Status (*event_record)(Handle, Handle, unsigned) = library["cuEventRecordWithFlags"];
  Status (*event_elapsed)(float*, Handle, Handle) = library["cuEventElapsedTime"];

  Status (*module_load)(Handle*, const void*) = library["cuModuleLoadData"];
  Status (*module_function)(Handle*, Handle, const char*) = library["cuModuleGetFunction"];
  Status (*function_set)(Handle, int, int) = library["cuFuncSetAttribute"];
  Status (*launch)(const LaunchConfig*, Handle, void**, void**) = library["cuLaunchKernelEx"];

  Status (*encode_tensor_map)(void* map, int type, unsigned rank, const void* data,
                              const std::uint64_t* extents, const std::uint64_t* strides,
                              const unsigned* box, const unsigned* steps, int interleave,
                              int swizzle, int l2_promotion,
                              int fill) = library["cuTensorMapEncodeTiled"];
};

/// Loaded and started on first use. no_device if that fails.
const Driver& driver();

/// As 12030 for 12.3.
int driver_version();

/// Throws unless `status` is success.
void check(Status status, std::string_view action);

/// A toolkit library that the driver can run: from NVIDIA's Python wheels beside this library,
/// else from the system. `wheel` is the folder that the CUDA 12 wheel keeps it in.
SharedLibrary open_toolkit_library(std::string_view name, std::string_view wheel);

}  // namespace stoker::cuda
