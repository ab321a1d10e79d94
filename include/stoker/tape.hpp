#pragma once

#include <functional>
#include <memory>

#include "stoker/tensor.hpp"

namespace stoker {

struct WatchOptions {
  /// Receives the gradient. It has the watched tensor's shape and any float dtype. With that
  /// tensor's strides too, and its dtype or f32, kernels write straight into it.
  Tensor gradient = {};
  /// Adds to what `gradient` holds.
  bool accumulate = false;
  /// Called during `backward`, once the last call that adds to the gradient has been made. It may
  /// make calls of its own, and change the watched tensor.
  std::function<void(const Tensor& gradient)> on_complete = {};
};

/// From its construction until `backward`, notes this thread's calls on the watched tensors and on
/// all that comes of them. A thread has one tape at a time, which may lie within a `capture`.
///
/// Gradients follow memory: they pass through every view, and through outputs that the caller
/// provides. A call that would overwrite a watched tensor, or values that the backward pass needs,
/// is an error. A copy on another device is a constant.
class Tape {
 public:
  Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// Asks for the gradient of the float tensor `x`, which may be a part of a larger buffer.
  void watch(const Tensor& x, WatchOptions options = {});

  /// Calls between these two are not noted, so their new results are constants. Pauses may nest.
  void pause();
  void resume();

  /// Trades time for memory: later calls do not keep the dense result `y`. When the backward pass
  /// needs it, `remake` must write the same values to `out`, from tensors that have not changed.
  void recompute(const Tensor& y, std::function<void(const Tensor& out)> remake);

  /// Ends the tape and makes the calls that compute the gradients, letting go of each saved tensor
  /// after its last use. `g` is the gradient of `y`, and is 1 if left out, for a `y` of one
  /// element.
  void backward(const Tensor& y, const Tensor& g = {});

  /// That of a watched tensor, after `backward`. It is 0 where `y` does not depend on `x`.
  [[nodiscard]] Tensor gradient(const Tensor& x) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace stoker
