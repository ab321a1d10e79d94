#include "backends/vulkan/commands.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

namespace stoker::vulkan {
namespace {

constexpr std::size_t kScratchBytes = std::size_t{64} << 10U;
constexpr std::size_t kMostStagedBytes = std::size_t{8} << 20U;
/// Each command is checked against all since the last barrier, so their number is kept in bounds.
constexpr std::size_t kMostUnordered = 256;

constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kTransfer = VK_PIPELINE_STAGE_TRANSFER_BIT;

bool any_overlap(std::span<const ByteRange> some, std::span<const ByteRange> others) {
  return std::ranges::any_of(some, [&](const ByteRange& one) {
    return std::ranges::any_of(others, [&](const ByteRange& other) { return one.overlaps(other); });
  });
}

ByteRange range_of(const Place& place, std::size_t bytes) {
  const auto first = static_cast<std::int64_t>(place.address());
  return {first, first + static_cast<std::int64_t>(bytes)};
}

VkAccessFlags access_of(VkPipelineStageFlags stages, bool with_reads) {
  VkAccessFlags writes = 0;
  VkAccessFlags reads = (stages & VK_PIPELINE_STAGE_HOST_BIT) != 0 ? VK_ACCESS_HOST_READ_BIT : 0;
  if ((stages & kCompute) != 0) {
    writes |= VK_ACCESS_SHADER_WRITE_BIT;
    reads |= VK_ACCESS_SHADER_READ_BIT;
  }
  if ((stages & kTransfer) != 0) {
    writes |= VK_ACCESS_TRANSFER_WRITE_BIT;
    reads |= VK_ACCESS_TRANSFER_READ_BIT;
  }
  return with_reads ? writes | reads : writes;
}

}  // namespace

Commands::Commands(const Recorder& recorder) : recorder_(recorder) {
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = recorder.adapter.queue_family};
  check(api().vkCreateCommandPool(recorder.device, &pool, nullptr, &pool_),
        "making a command pool");
}

Commands::~Commands() { api().vkDestroyCommandPool(recorder_.device, pool_, nullptr); }

void Commands::begin(bool replayed) {
  const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = pool_,
                                        .commandBufferCount = 1};
  check(handle_ ? api().vkResetCommandPool(recorder_.device, pool_, 0)
                : api().vkAllocateCommandBuffers(recorder_.device, &one, &handle_),
        "making a command buffer");
  const VkCommandBufferUsageFlags usage = replayed ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                                                   : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
  const VkCommandBufferBeginInfo how{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = usage};
  check(api().vkBeginCommandBuffer(handle_, &how), "recording commands");
  ending_.reset();
  scratch_.offset = 0;
  unordered_.clear();
  stage_ = 0;
  bound_ = VK_NULL_HANDLE;
  work_ = 0;
  staged_bytes_ = 0;
  count_ = 0;
  barriers_ = 0;
  barrier(kCompute | kTransfer, kCompute | kTransfer);
}

void Commands::end() {
  if (!ending_) {
    barrier(kCompute | kTransfer, VK_PIPELINE_STAGE_HOST_BIT);
    ending_ = api().vkEndCommandBuffer(handle_);
  }
  check(*ending_, "recording commands");
}

bool Commands::full() const {
  return work_ >= recorder_.adapter.work_per_submission || staged_bytes_ >= kMostStagedBytes;
}

std::int64_t Commands::dispatch(const Dispatch& dispatch, std::int64_t first) {
  const Adapter& adapter = recorder_.adapter;
  const double each = dispatch.work / static_cast<double>(dispatch.workgroups);
  const double affordable = std::ceil(adapter.work_per_submission / std::max(each, 1.0));
  const std::int64_t count =
      std::min(dispatch.workgroups - first,
               static_cast<std::int64_t>(std::min<double>(affordable, adapter.max_workgroups)));
  // Slices of one dispatch are independent of each other.
  if (first == 0 || count_ == 0) order(dispatch.footprint, kCompute);

  std::span<const std::byte> rest = std::span(dispatch.arguments).subspan(Dispatch::kHeaderBytes);
  std::array<std::uint64_t, 32> pushed{static_cast<std::uint64_t>(first)};
  if (dispatch.arguments.size() > adapter.max_push_bytes) {
    pushed[1] = stage(dispatch.arguments).address();
    rest = rest.first(sizeof(std::uint64_t));
  } else {
    std::memcpy(&pushed[1], rest.data(), rest.size());
  }
  if (std::exchange(bound_, dispatch.pipeline) != dispatch.pipeline) {
    api().vkCmdBindPipeline(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, bound_);
  }
  api().vkCmdPushConstants(handle_, recorder_.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                           Dispatch::kHeaderBytes + rest.size(), pushed.data());
  api().vkCmdDispatch(handle_, static_cast<std::uint32_t>(count), 1, 1);
  work_ += each * static_cast<double>(count);
  ++count_;
  return first + count;
}

void Commands::upload(const Place& target, std::span<const std::byte> bytes) {
  copy(target, stage(bytes), bytes.size());
}

void Commands::copy(const Place& target, const Place& source, std::size_t bytes) {
  order({{range_of(source, bytes)}, {range_of(target, bytes)}}, kTransfer);
  const VkBufferCopy region{source.offset, target.offset, bytes};
  api().vkCmdCopyBuffer(handle_, source.buffer->handle, target.buffer->handle, 1, &region);
  ++count_;
}

Place Commands::stage(std::span<const std::byte> bytes) {
  if (!scratch_.buffer)
    scratch_.buffer = recorder_.memory.create(kScratchBytes, Access::host_writes);
  Place place = scratch_;
  if (scratch_.offset + bytes.size() <= kScratchBytes) {
    scratch_.offset += round_up(std::ssize(bytes), 16);
  } else {
    place = {recorder_.memory.create(bytes.size(), Access::host_writes)};
    keep(place.buffer);
  }
  std::memcpy(place.buffer->mapped + place.offset, bytes.data(), bytes.size());
  staged_bytes_ += bytes.size();
  return place;
}

void Commands::order(const Footprint& next, VkPipelineStageFlags stage) {
  // A barrier names only the stages in use, so a change of stage needs one too: an earlier barrier
  // may not have covered the new stage.
  const bool changes_stage = stage_ != 0 && stage_ != stage;
  if (changes_stage || unordered_.reads.size() + unordered_.writes.size() > kMostUnordered ||
      any_overlap(next.reads, unordered_.writes) || any_overlap(next.writes, unordered_.writes) ||
      any_overlap(next.writes, unordered_.reads)) {
    barrier(changes_stage ? kCompute | kTransfer : stage, stage);
    unordered_.clear();
    ++barriers_;
  }
  stage_ = stage;
  unordered_.reads.insert(unordered_.reads.end(), next.reads.begin(), next.reads.end());
  unordered_.writes.insert(unordered_.writes.end(), next.writes.begin(), next.writes.end());
}

void Commands::barrier(VkPipelineStageFlags from, VkPipelineStageFlags to) const {
  const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = access_of(from, false),
                               .dstAccessMask = access_of(to, true)};
  api().vkCmdPipelineBarrier(handle_, from, to, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

}  // namespace stoker::vulkan
