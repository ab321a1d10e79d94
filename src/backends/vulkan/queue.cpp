#include "backends/vulkan/queue.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <limits>
#include <utility>

namespace stoker::vulkan {
namespace {

constexpr std::size_t kTransferBytes = std::size_t{8} << 20U;
constexpr int kCommandsInABatch = 64;
/// About 50 MB moved. Less would take the device no longer than submitting it takes the host.
constexpr double kWorthSubmitting = 1e9;
/// Bounds the staging memory and the freed buffers that wait for the device.
constexpr std::size_t kMostRunning = 8;
/// Waking from the driver's sleep costs a few percent of a token.
constexpr std::chrono::milliseconds kSpin{10};

}  // namespace

Queue::Queue(const Recorder& recorder) : recorder_(recorder) {
  api().vkGetDeviceQueue(recorder.device, recorder.adapter.queue_family, 0, &handle_);
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo request{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                      .pNext = &type};
  check(api().vkCreateSemaphore(recorder.device, &request, nullptr, &timeline_),
        "opening the device");
}

Queue::~Queue() {
  api().vkDeviceWaitIdle(recorder_.device);
  api().vkDestroyQueryPool(recorder_.device, timestamps_, nullptr);
  api().vkDestroySemaphore(recorder_.device, timeline_, nullptr);
}

void Queue::run(std::span<const Dispatch> dispatches) {
  const std::scoped_lock lock(mutex_);
  add(dispatches);
  if (open_ && open_->work() >= kWorthSubmitting && completed() == submitted_) flush();
}

std::shared_ptr<const Replay> Queue::record(std::span<const Dispatch> dispatches) const {
  auto replay = std::make_shared<Replay>();
  for (const Dispatch& dispatch : dispatches) {
    for (std::int64_t next = 0; next < dispatch.workgroups;) {
      if (replay->empty() || replay->back()->full()) {
        replay->emplace_back(std::make_unique<Commands>(recorder_))->begin(true);
      }
      next = replay->back()->dispatch(dispatch, next);
    }
  }
  for (const std::unique_ptr<Commands>& commands : *replay) commands->end();
  return replay;
}

void Queue::run(const std::shared_ptr<const Replay>& replay) {
  const std::scoped_lock lock(mutex_);
  // What feeds a plan is usually a small upload, which can share its submission.
  for (const std::unique_ptr<Commands>& part : *replay) submit(replay, part.get());
}

double Queue::time(std::span<const Dispatch> dispatches) {
  const std::scoped_lock lock(mutex_);
  VkDevice device = recorder_.device;
  VkQueryPool pool = timestamps_;
  if (pool == VK_NULL_HANDLE) {
    const VkQueryPoolCreateInfo request{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = 2};
    check(api().vkCreateQueryPool(device, &request, nullptr, &pool), "timing a shader");
    timestamps_ = pool;
  }
  const auto mark = [&](std::uint32_t query) {
    api().vkCmdWriteTimestamp(batch().handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, query);
  };
  api().vkCmdResetQueryPool(batch().handle(), pool, 0, 2);
  mark(0);
  add(dispatches);
  mark(1);
  flush();
  await(submitted_);
  collect();
  std::array<std::uint64_t, 2> ticks{};
  check(api().vkGetQueryPoolResults(device, pool, 0, 2, sizeof ticks, ticks.data(), sizeof ticks[0],
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "timing a shader");
  // Every clock has 36 bits, and may wrap beyond them.
  const std::uint64_t elapsed = (ticks[1] - ticks[0]) % (std::uint64_t{1} << 36U);
  return static_cast<double>(elapsed) * recorder_.adapter.seconds_per_tick;
}

void Queue::upload(Place target, std::span<const std::byte> bytes) {
  const std::scoped_lock lock(mutex_);
  while (!bytes.empty()) {
    const std::size_t count = std::min(bytes.size(), kTransferBytes);
    batch().upload(target, bytes.first(count));
    if (open_->full()) flush();
    bytes = bytes.subspan(count);
    target.offset += count;
  }
}

void Queue::download(std::span<std::byte> bytes, Place source) {
  const SharedBuffer landing =
      recorder_.memory.create(std::min(bytes.size(), kTransferBytes), Access::host_reads);
  while (!bytes.empty()) {
    const std::size_t count = std::min(bytes.size(), kTransferBytes);
    {
      const std::scoped_lock lock(mutex_);
      batch().keep(landing);
      open_->copy({landing}, source, count);
    }
    finish();
    std::memcpy(bytes.data(), landing->mapped, count);
    bytes = bytes.subspan(count);
    source.offset += count;
  }
}

void Queue::retire(std::vector<SharedBuffer> buffers) {
  if (buffers.empty()) return;
  const std::scoped_lock lock(mutex_);
  for (SharedBuffer& buffer : buffers) {
    if (open_) {
      open_->keep(std::move(buffer));
    } else if (!running_.empty()) {
      running_.back().retired.push_back(std::move(buffer));
    }
  }
}

void Queue::finish() {
  std::unique_lock lock(mutex_);
  flush();
  const std::uint64_t last = submitted_;
  lock.unlock();  // Other threads may give more work meanwhile.
  await(last);
  lock.lock();
  collect();
}

Commands& Queue::batch() {
  if (open_ && open_->ended()) flush();
  if (open_) return *open_;
  collect();
  if (running_.size() >= kMostRunning) {
    await(running_.front().number);
    collect();
  }
  if (spare_.empty()) spare_.push_back(std::make_unique<Commands>(recorder_));
  spare_.back()->begin(false);
  open_ = std::move(spare_.back());
  spare_.pop_back();
  return *open_;
}

void Queue::add(std::span<const Dispatch> dispatches) {
  for (const Dispatch& dispatch : dispatches) {
    for (std::int64_t next = 0; next < dispatch.workgroups;) {
      next = batch().dispatch(dispatch, next);
      if (open_->full() || open_->count() >= kCommandsInABatch) flush();
    }
  }
}

void Queue::flush() {
  if (open_) submit(nullptr, nullptr);
}

void Queue::submit(const std::shared_ptr<const Replay>& replay, const Commands* part) {
  std::array<VkCommandBuffer, 2> handles{};
  std::uint32_t count = 0;
  if (open_) {
    open_->end();
    handles.at(count++) = open_->handle();
  }
  if (part != nullptr) handles.at(count++) = part->handle();
  const std::uint64_t number = submitted_ + 1;
  const VkTimelineSemaphoreSubmitInfo signal{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &number};
  const VkSubmitInfo request{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .pNext = &signal,
                             .commandBufferCount = count,
                             .pCommandBuffers = handles.data(),
                             .signalSemaphoreCount = 1,
                             .pSignalSemaphores = &timeline_};
  running_.push_back({.number = number, .replay = replay});  // First, since it may throw.
  // Out of memory, a submission changes nothing. Any other failure may have run a part of it.
  const VkResult result =
      lost_ ? VK_ERROR_DEVICE_LOST : api().vkQueueSubmit(handle_, 1, &request, VK_NULL_HANDLE);
  if (result != VK_SUCCESS) {
    lost_ = !is_out_of_memory(result);
    running_.pop_back();
    check(result, "submitting work");
  }
  submitted_ = number;
  running_.back().batch = std::move(open_);
  collect();
}

void Queue::collect() {
  const std::uint64_t done = running_.empty() ? 0 : completed();
  for (; !running_.empty() && running_.front().number <= done; running_.pop_front()) {
    if (std::unique_ptr<Commands>& commands = running_.front().batch) {
      commands->drop_buffers();
      spare_.push_back(std::move(commands));
    }
  }
}

std::uint64_t Queue::completed() const {
  std::uint64_t number = 0;
  check(api().vkGetSemaphoreCounterValue(recorder_.device, timeline_, &number), "running shaders");
  return number;
}

void Queue::await(std::uint64_t number) const {
  // A software device needs the core that spinning would take.
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (!recorder_.adapter.info.software && std::chrono::steady_clock::now() < deadline) {
    if (completed() >= number) return;
  }
  const VkSemaphoreWaitInfo request{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                    .semaphoreCount = 1,
                                    .pSemaphores = &timeline_,
                                    .pValues = &number};
  check(
      api().vkWaitSemaphores(recorder_.device, &request, std::numeric_limits<std::uint64_t>::max()),
      "running shaders");
}

}  // namespace stoker::vulkan
