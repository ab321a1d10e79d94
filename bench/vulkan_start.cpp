// What opening a Vulkan device and running a first operator costs beyond the driver's own start.
// Each timing has a fresh process. The first round fills the disk caches, and is left out.
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <chrono>
#include <stoker/stoker.hpp>
#include <vector>

namespace {

/// An instance, and a logical device on its first GPU with no feature turned on.
bool start_driver() {
  void* loader = dlopen("libvulkan.so.1", RTLD_NOW);
  if (loader == nullptr) return false;
#define STOKER_CALL(name) reinterpret_cast<PFN_##name>(dlsym(loader, #name))
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo request{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &application};
  VkInstance instance = VK_NULL_HANDLE;
  if (STOKER_CALL(vkCreateInstance)(&request, nullptr, &instance) != VK_SUCCESS) return false;
  std::uint32_t count = 1;
  VkPhysicalDevice gpu = VK_NULL_HANDLE;
  if (STOKER_CALL(vkEnumeratePhysicalDevices)(instance, &count, &gpu) < 0 || count == 0)
    return false;
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo bare{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue};
  VkDevice device = VK_NULL_HANDLE;
  return STOKER_CALL(vkCreateDevice)(gpu, &bare, nullptr, &device) == VK_SUCCESS;
}

bool start_stoker() try {
  const std::vector<float> ones(16, 1);
  const auto x = stoker::Tensor::from_host(stoker::Device::open("vulkan"), {16}, ones);
  return add(x, x).to_vector<float>() == std::vector<float>(16, 2);
} catch (const stoker::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return false;
}

/// Negative if it failed.
double milliseconds_in_a_child(bool (*start)()) {
  int channel[2];
  double elapsed = -1;
  if (pipe(channel) != 0) return elapsed;
  if (fork() == 0) {
    const auto begin = std::chrono::steady_clock::now();
    const bool started = start();
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - begin;
    if (started) elapsed = taken.count();
    _exit(write(channel[1], &elapsed, sizeof elapsed) > 0 ? 0 : 1);
  }
  close(channel[1]);
  if (read(channel[0], &elapsed, sizeof elapsed) <= 0) elapsed = -1;
  close(channel[0]);
  wait(nullptr);
  return elapsed;
}

}  // namespace

int main() {
  constexpr int kRounds = 9;
  std::vector<double> driver;
  std::vector<double> whole;
  for (int round = -1; round < kRounds; ++round) {
    const double alone = milliseconds_in_a_child(start_driver);
    const double with_stoker = milliseconds_in_a_child(start_stoker);
    if (alone < 0 || with_stoker < 0) {
      fmt::print(stderr, "no Vulkan device could be started\n");
      return 1;
    }
    if (round < 0) continue;
    driver.push_back(alone);
    whole.push_back(with_stoker);
  }
  std::ranges::sort(driver);
  std::ranges::sort(whole);
  fmt::print(
      "the driver alone: {:.0f} ms; to a first result: {:.0f} ms; beyond the driver: {:.0f} ms\n",
      driver[kRounds / 2], whole[kRounds / 2], whole[kRounds / 2] - driver[kRounds / 2]);
}
