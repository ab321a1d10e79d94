#include "runtime/tape/memory_map.hpp"

#include "core/fail.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::tape {
namespace {

std::int64_t address_of(const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); }

std::int64_t elements_in(std::int64_t bytes, DType dtype) {
  return bytes / static_cast<std::int64_t>(size_of(dtype));
}

}  // namespace

bool MemoryMap::could_hold(const Tensor& tensor) const {
  return tensor.numel() > 0 && !experimental::packing_of(tensor) &&
         tensor.device().implementation().shares_memory_with(device_.implementation());
}

MemoryMap::Run* MemoryMap::find(const Tensor& tensor) {
  if (!could_hold(tensor)) return nullptr;
  const ByteRange range = address_range(tensor);
  Run* run = first_overlap(range);
  if (run == nullptr) return nullptr;
  require(run->range.begin <= range.begin && range.end <= run->range.end,
          "a tensor {} lies only partly in one that {}", tensor.shape(),
          run->watched ? "is watched; watch all that is used as one tensor"
                       : "the tape follows; take both as views of one tensor");
  require(tensor.dtype() == run->dtype, "the tape knows as {} the memory of a tensor that is {}",
          run->dtype, tensor.dtype());
  return run;
}

const MemoryMap::Run& MemoryMap::add_watched(const Tensor& tensor, std::size_t number) {
  const Run* other = first_overlap(address_range(tensor));
  if (other != nullptr) {
    fail(ErrorCode::invalid_argument, "its addresses overlap those of {}",
         other->watched ? "a tensor that is watched already" : "a result of watched tensors");
  }
  return add(tensor, address_range(tensor), number);
}

const MemoryMap::Run& MemoryMap::find_or_add(const Tensor& output) {
  if (const Run* known = find(output)) return *known;
  const detail::Storage& buffer = detail::storage_of(output);
  const ByteRange range{address_of(buffer.base), address_of(buffer.base + buffer.bytes)};
  require(first_overlap(range) == nullptr,
          "an output shares its buffer with another tensor that the tape follows");
  return add(output, range, std::nullopt);
}

void MemoryMap::forget_remakes(const Tensor& tensor) {
  if (!could_hold(tensor)) return;
  const ByteRange range = address_range(tensor);
  for (auto next = runs_.upper_bound(range.begin);
       next != runs_.end() && next->second.range.overlaps(range); ++next) {
    next->second.remake.reset();
  }
}

MemoryMap::Run* MemoryMap::first_overlap(const ByteRange& range) {
  auto next = runs_.upper_bound(range.begin);
  while (next != runs_.end() && next->second.range.overlaps(range)) {
    if (!next->second.storage.expired()) return &next->second;
    next = runs_.erase(next);
  }
  return nullptr;
}

const MemoryMap::Run& MemoryMap::add(const Tensor& tensor, const ByteRange& range,
                                     std::optional<std::size_t> watched) {
  const std::shared_ptr<detail::Storage>& storage = detail::TensorAccess::storage(tensor);
  const std::int64_t size = elements_in(range.end - range.begin, tensor.dtype());
  return runs_[range.end] = {.range = range,
                             .dtype = tensor.dtype(),
                             .shadow = std::make_shared<Shadow>(device_, tensor.dtype(), size),
                             .watched = watched,
                             .storage = storage,
                             .wrapper = storage->allocated ? nullptr : storage};
}

Operand operand_of(const Tensor& tensor, const MemoryMap::Run* run) {
  Operand operand{tensor.defined(), tensor.dtype(), {tensor.shape(), tensor.strides()}};
  if (run == nullptr) return operand;
  operand.view.offset = elements_in(address_of(tensor.data()) - run->range.begin, run->dtype);
  operand.shadow = run->shadow;
  operand.watched = run->watched.has_value();
  operand.remake = run->remake;
  return operand;
}

}  // namespace stoker::tape
