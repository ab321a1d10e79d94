#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "core/layout.hpp"
#include "core/storage.hpp"
#include "runtime/tape/entry.hpp"

namespace stoker::tape {

/// The memory of one device that holds watched tensors, or what came of them. Tensors are known by
/// their addresses, so that no view, and no second wrapper of an array, needs to be told about.
class MemoryMap {
 public:
  struct Run {
    ByteRange range;
    DType dtype;
    std::shared_ptr<Shadow> shadow;
    std::optional<std::size_t> watched;  ///< Its number among the watched tensors.
    /// The tape does not keep results alive. Once this expires, the addresses mean nothing.
    std::weak_ptr<detail::Storage> storage;
    /// Borrowed memory outlives its wrapper, which is therefore kept.
    std::shared_ptr<detail::Storage> wrapper;
    std::shared_ptr<Remake> remake = {};  ///< Until the run is next written to.
  };

  explicit MemoryMap(const Device& device) : device_(device) {}

  [[nodiscard]] const Device& device() const { return device_; }
  /// Whether it has elements on this device, and is not packed.
  [[nodiscard]] bool could_hold(const Tensor& tensor) const;

  /// The run in which `tensor` lies, or null. One that lies only partly in a run is refused.
  Run* find(const Tensor& tensor);
  /// Adds the addresses that `tensor` reaches.
  const Run& add_watched(const Tensor& tensor, std::size_t number);
  /// The run of an output. A new one is its whole buffer, whose other parts may be written next.
  const Run& find_or_add(const Tensor& output);
  /// For a tensor that is about to change.
  void forget_remakes(const Tensor& tensor);

 private:
  Run* first_overlap(const ByteRange& range);
  const Run& add(const Tensor& tensor, const ByteRange& range, std::optional<std::size_t> watched);

  Device device_;
  std::map<std::int64_t, Run> runs_;  ///< By their ends.
};

/// `tensor` as it lies in `run`, or as a constant if that is null.
Operand operand_of(const Tensor& tensor, const MemoryMap::Run* run);

}  // namespace stoker::tape
