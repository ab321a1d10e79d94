// A driver with one GPU that runs nothing, for checking the CUDA backend where there is no GPU.
// Memory is the host's, and a launch is only held to the hardware's limits.
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "backends/cuda/driver.hpp"

using stoker::cuda::Attribute;
using stoker::cuda::Driver;
using stoker::cuda::Handle;
using stoker::cuda::LaunchConfig;

extern "C" {
/// As 90. It may be set until the device is first opened.
int stand_in_architecture = 90;
/// Whether another thread is capturing a graph, in the global mode.
bool stand_in_captures = false;
bool stand_in_refuses_launches = false;
}

namespace {

constexpr int kSuccess = 0;
constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kUnsafeInCapture = 900;
constexpr std::size_t kMemoryBytes = std::size_t{1} << 30U;

struct Function {
  int static_shared_bytes;
  int dynamic_shared_limit;
};

/// An upload is read as late as the driver may read it: at the next copy or wait.
struct Upload {
  void* target = nullptr;
  std::span<const char> source;
};

Upload pending_upload;
thread_local int capture_mode = 0;

int made(Handle* handle) {
  static int something = 0;
  *handle = &something;
  return kSuccess;
}

int copied(void* target, const void* source, std::size_t bytes) {
  std::memcpy(target, source, bytes);
  return kSuccess;
}

int answer(int* target, int value) {
  *target = value;
  return kSuccess;
}

void finish_upload() {
  const auto [target, source] = std::exchange(pending_upload, {});
  std::ranges::copy(source, static_cast<char*>(target));
}

int most_shared_bytes() {
  if (stand_in_architecture < 80) return 64 << 10;
  return (stand_in_architecture == 90 ? 227 : 99) << 10;
}

int static_shared_bytes(const char* cubin) {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(cubin);
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(cubin + header.e_shoff),
                           header.e_shnum);
  const char* names = cubin + sections[header.e_shstrndx].sh_offset;
  // From Hopper on, the section also holds the system's own kilobyte.
  const int reserved = stand_in_architecture >= 90 ? 1024 : 0;
  for (const Elf64_Shdr& section : sections) {
    if (std::string_view(names + section.sh_name).starts_with(".nv.shared.stoker_")) {
      return std::max(static_cast<int>(section.sh_size) - reserved, 0);
    }
  }
  return 0;
}

bool spoils_a_capture() {
  return stand_in_captures && capture_mode != stoker::cuda::Driver::kCaptureRelaxed;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the driver's names
extern "C" {

int cuInit(unsigned) { return kSuccess; }
int cuDriverGetVersion(int* version) { return answer(version, 13000); }
int cuGetErrorString(int status, const char** text) {
  *text = status == kOutOfMemory ? "out of memory" : "invalid argument";
  return kSuccess;
}
int cuDeviceGetCount(int* count) { return answer(count, 1); }
int cuDeviceGet(int* device, int index) { return answer(device, index); }
int cuDeviceGetName(char* name, int, int) { return copied(name, "Stand-in", sizeof "Stand-in"); }
int cuDeviceTotalMem_v2(std::size_t* bytes, int) {
  return copied(bytes, &kMemoryBytes, sizeof *bytes);
}
int cuDeviceGetAttribute(int* value, Attribute attribute, int) {
  switch (attribute) {
    case Attribute::clock_khz: return answer(value, 1'980'000);
    case Attribute::multiprocessors: return answer(value, 132);
    case Attribute::memory_clock_khz: return answer(value, 3'201'000);
    case Attribute::memory_bus_bits: return answer(value, 6016);
    case Attribute::capability_major: return answer(value, stand_in_architecture / 10);
    case Attribute::capability_minor: return answer(value, stand_in_architecture % 10);
    case Attribute::shared_bytes: return answer(value, most_shared_bytes());
    case Attribute::host_page_tables:
    case Attribute::memory_pools: return answer(value, 1);
  }
  return kInvalidValue;
}

int cuDevicePrimaryCtxRetain(Handle* context, int) { return made(context); }
int cuCtxGetCurrent(Handle* context) {
  *context = nullptr;
  return kSuccess;
}
int cuCtxPushCurrent_v2(Handle) { return kSuccess; }
int cuCtxPopCurrent_v2(Handle* context) { return made(context); }

int cuMemAlloc_v2(void** address, std::size_t bytes) {
  return bytes <= kMemoryBytes && posix_memalign(address, 256, bytes) == 0 ? kSuccess
                                                                           : kOutOfMemory;
}
int cuMemFree_v2(void* address) {
  std::free(address);
  return kSuccess;
}
int cuMemHostAlloc(void** address, std::size_t bytes, unsigned) {
  return cuMemAlloc_v2(address, bytes);
}
int cuPointerGetAttributes(unsigned, int*, void**, const void*) { return kSuccess; }
int cuMemPoolCreate(Handle* pool, const void*) { return made(pool); }
int cuMemPoolSetAttribute(Handle, int, void*) { return kSuccess; }
int cuMemAllocFromPoolAsync(void** address, std::size_t bytes, Handle, Handle) {
  return spoils_a_capture() ? kUnsafeInCapture : cuMemAlloc_v2(address, bytes);
}
int cuMemFreeAsync(void* address, Handle) {
  return spoils_a_capture() ? kUnsafeInCapture : cuMemFree_v2(address);
}
int cuMemsetD8Async(void* address, unsigned char value, std::size_t bytes, Handle) {
  std::memset(address, value, bytes);
  return kSuccess;
}
int cuMemcpyHtoDAsync_v2(void* target, const void* source, std::size_t bytes, Handle) {
  finish_upload();
  pending_upload = {target, {static_cast<const char*>(source), bytes}};
  return kSuccess;
}
int cuMemcpyDtoHAsync_v2(void* target, const void* source, std::size_t bytes, Handle) {
  finish_upload();
  return copied(target, source, bytes);
}

int cuStreamCreate(Handle* stream, unsigned) { return made(stream); }
int cuStreamDestroy_v2(Handle) { return kSuccess; }
int cuStreamSynchronize(Handle) {
  finish_upload();
  return spoils_a_capture() ? kUnsafeInCapture : kSuccess;
}
int cuStreamIsCapturing(Handle, int* status) { return answer(status, 0); }
int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kSuccess;
}
int cuStreamBeginCapture_v2(Handle, int) { return kSuccess; }
int cuStreamEndCapture(Handle, Handle* graph) { return made(graph); }
int cuGraphDestroy(Handle) { return kSuccess; }
int cuGraphInstantiateWithFlags(Handle* executable, Handle, std::uint64_t) {
  return made(executable);
}
int cuGraphLaunch(Handle, Handle) { return stand_in_refuses_launches ? kInvalidValue : kSuccess; }
int cuGraphExecDestroy(Handle) { return kSuccess; }

int cuEventCreate(Handle* event, unsigned) { return made(event); }
int cuEventDestroy_v2(Handle) { return kSuccess; }
int cuEventRecordWithFlags(Handle, Handle, unsigned) { return kSuccess; }
int cuEventElapsedTime(float*, Handle, Handle) { return kSuccess; }

// A module is its one function, and lasts as long as the process.
int cuModuleLoadData(Function** module, const char* image) {
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) return kInvalidValue;
  const int bytes = static_shared_bytes(image);
  *module = new Function{bytes, (48 << 10) - bytes};
  return kSuccess;
}
int cuModuleGetFunction(Function** function, Function* module, const char*) {
  *function = module;
  return kSuccess;
}
int cuFuncSetAttribute(Function* function, int attribute, int value) {
  if (attribute == Driver::kFunctionSharedPercent) {
    return value >= -1 && value <= 100 ? kSuccess : kInvalidValue;
  }
  if (function->static_shared_bytes + value > most_shared_bytes()) return kInvalidValue;
  function->dynamic_shared_limit = value;
  return kSuccess;
}
int cuLaunchKernelEx(const LaunchConfig* config, const Function* function, void**, void**) {
  const auto& [blocks, layers, depth] = config->grid;
  const bool fits = blocks >= 1 && blocks < 1U << 31U && layers >= 1 && layers <= 65535 &&
                    depth == 1 && config->block[0] >= 1 && config->block[0] <= 1024 &&
                    std::cmp_less_equal(config->shared_bytes, function->dynamic_shared_limit);
  return fits && !stand_in_refuses_launches ? kSuccess : kInvalidValue;
}

int cuTensorMapEncodeTiled(void*, int type, unsigned rank, const void* data,
                           const std::uint64_t* extents, const std::uint64_t* strides,
                           const unsigned* box, const unsigned*, int, int swizzle, int, int) {
  const unsigned row_bytes = box[0] << type;
  bool fits = rank >= 1 && rank <= 5 && reinterpret_cast<std::uintptr_t>(data) % 16 == 0 &&
              row_bytes % 16 == 0 && (swizzle == 0 || row_bytes <= 16U << swizzle);
  for (unsigned axis = 0; fits && axis < rank; ++axis) {
    fits = extents[axis] >= 1 && extents[axis] <= 1ULL << 32U && box[axis] >= 1 &&
           box[axis] <= 256 &&
           (axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] < 1ULL << 40U));
  }
  return fits ? kSuccess : kInvalidValue;
}
}
// NOLINTEND(readability-identifier-naming)
