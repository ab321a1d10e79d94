#include "runtime/recording.hpp"

#include <atomic>
#include <utility>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker {
namespace {

/// No real memory lies this high. Made-up addresses let alignment and overlap be checked as usual.
constexpr std::size_t kFirstMadeUpAddress = std::size_t{1} << 62U;
/// Keeps every sum of a capture's sizes from overflowing.
constexpr std::size_t kLastMadeUpAddress = kFirstMadeUpAddress + kFirstMadeUpAddress / 2;

std::atomic<std::size_t> captures_begun = 0;

}  // namespace

Step::Step(const experimental::Kernel& row, const experimental::Call& original, Tensor scratch)
    : kernel(&row), call(original) {
  for (const Tensor* input : call.inputs) tensors.push_back(*input);
  tensors.insert(tensors.end(), call.outputs.begin(), call.outputs.end());
  tensors.push_back(std::move(scratch));
  for (std::size_t i = 0; i < call.inputs.size(); ++i) inputs.push_back(&tensors[i]);
  if (call.op->make_options) options = call.op->make_options(call.option_struct);
  call.inputs = inputs;
  call.outputs = std::span(tensors).subspan(inputs.size(), call.outputs.size());
  call.option_struct = options.get();
}

Recording::Recording(const Device& device) : device_(device), number_(++captures_begun) {
  forbid("another capture");
  active = this;
  ++in_progress;
}

Recording::~Recording() {
  active = nullptr;
  --in_progress;
}

void Recording::forbid(std::string_view action) {
  require(active == nullptr, "{} cannot be part of a capture", action);
}

std::shared_ptr<detail::Storage> Recording::defer(const Device& device, std::size_t bytes) {
  if (bytes == 0 || !device.implementation().shares_memory_with(device_.implementation())) {
    return detail::Storage::make(device, bytes);
  }
  const std::size_t address = kFirstMadeUpAddress + made_up_bytes_;
  if (address + bytes > kLastMadeUpAddress) {
    fail(ErrorCode::out_of_memory, "out of memory on {}: the capture asks for over {} bytes",
         device_.info().name, kLastMadeUpAddress - kFirstMadeUpAddress);
  }
  const auto storage = std::make_shared<detail::Storage>(device, bytes);
  storage->awaited_capture = number_;
  storage->base = reinterpret_cast<std::byte*>(address);
  made_up_bytes_ += round_up(static_cast<std::int64_t>(bytes), 256);
  return deferred.emplace_back(storage);
}

void Recording::rewrite(const std::function<void(std::deque<Step>&, const StepRun&)>& add) {
  std::deque<Step> rewritten;
  auto first = steps.begin();
  for (Interlude& interlude : interludes) {
    const auto end = steps.begin() + static_cast<std::ptrdiff_t>(interlude.steps_before);
    add(rewritten, {std::exchange(first, end), end});
    interlude.steps_before = rewritten.size();
  }
  add(rewritten, {first, steps.end()});
  steps = std::move(rewritten);
}

Tensor Tensor::empty(const Device& device, DType dtype, const Dims& shape) {
  Tensor tensor;
  allocate(tensor, device, dtype, shape, Recording::current());
  return tensor;
}

void expect_memory(const Tensor& tensor, const Recording* recording) {
  const std::size_t awaited = detail::storage_of(tensor).awaited_capture;
  require(awaited == 0 || (recording != nullptr && awaited == recording->number()),
          "a tensor has no memory: it is the result of a capture that failed or has not ended");
}

}  // namespace stoker
