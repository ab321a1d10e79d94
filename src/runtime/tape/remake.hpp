#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "core/storage.hpp"
#include "runtime/recording.hpp"

namespace stoker::tape {

/// A dense tensor that is computed a second time, where it would otherwise be kept.
class Remake {
 public:
  Remake(const Tensor& original, std::function<void(const Tensor&)> write)
      : write_(std::move(write)) {
    // In a plan, a result takes up memory only from its first use anyway.
    detail::TensorAccess::define(stand_in_, original.dtype(), original.shape(), [&](auto bytes) {
      Recording* recording = Recording::current();
      return recording ? recording->defer(original.device(), bytes)
                       : std::make_shared<detail::Storage>(original.device(), bytes);
    });
  }

  /// What rules save in the original's place. It has neither values nor memory until `run`.
  [[nodiscard]] const Tensor& stand_in() const { return stand_in_; }

  /// Only the first call does anything.
  void run() {
    if (!write_) return;
    if (Recording::current() == nullptr) detail::storage_of(stand_in_).allocate();
    std::exchange(write_, {})(stand_in_);
  }

 private:
  std::function<void(const Tensor&)> write_;
  Tensor stand_in_;
};

}  // namespace stoker::tape
