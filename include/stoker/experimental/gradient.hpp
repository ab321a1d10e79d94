// What an operator's gradient rule sees of a tape.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "stoker/experimental/operator.hpp"

namespace stoker::experimental {

/// A checked call, whose outputs have their memory but not yet their values.
class Forward : public Call {
 public:
  explicit Forward(const Call& call) : Call(call) {}
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;
  virtual ~Forward() = default;

  /// Whether the input comes of a watched tensor.
  [[nodiscard]] virtual bool wants(std::size_t input) const = 0;

  // The operand, which the tape from now on keeps from being overwritten. It is for the pullback
  // alone: under `Tape::recompute` it has no values until then.
  virtual Tensor save_input(std::size_t index) = 0;
  virtual Tensor save_output(std::size_t index) = 0;

  /// `launch` writes the outputs in the call's place, so that it can keep more than they hold.
  virtual void launch_instead(std::function<void()> launch) = 0;
};

/// A call's turn in the backward pass. An input that is given nothing gets nothing added.
class Backward {
 public:
  Backward() = default;
  Backward(const Backward&) = delete;
  Backward& operator=(const Backward&) = delete;
  virtual ~Backward() = default;

  /// The gradient of an output, to be read only. Of several, some may be undefined, which means 0.
  [[nodiscard]] virtual const Tensor& g(std::size_t output) const = 0;
  [[nodiscard]] const Tensor& g() const { return g(0); }
  /// Whether that is known to be the 1 from which the backward pass began.
  [[nodiscard]] virtual bool g_is_one(std::size_t output) const = 0;
  /// For the rule's own calls.
  [[nodiscard]] virtual const Contract& contract() const = 0;

  [[nodiscard]] virtual bool wants(std::size_t input) const = 0;
  [[nodiscard]] virtual const Dims& shape(std::size_t input) const = 0;
  /// The dtype in which the input's gradient is kept: its own, unless the caller chose another.
  [[nodiscard]] virtual DType kept_as(std::size_t input) const = 0;

  /// Where the rule must write the input's whole gradient, in `dtype` or else the input's own.
  /// It is scratch memory if that is not wanted, and undefined if the input was left out. Under
  /// `Aliasing::exact` it may be exactly a `g`.
  virtual Tensor destination(std::size_t input, std::optional<DType> dtype) = 0;
  Tensor destination(std::size_t input) { return destination(input, {}); }
  /// Hands over a gradient that exists already, to which nothing may write from now on. It has any
  /// float dtype, and is summed over the axes along which the input broadcasts to it.
  virtual void give(std::size_t input, const Tensor& gradient) = 0;
  /// For a kernel that can add as it goes: the input's gradient so far, which the rule must then
  /// include in its own. It may be exactly the `destination`. Undefined if there is none in
  /// `dtype`.
  virtual Tensor take_sum(std::size_t input, DType dtype) = 0;
};

}  // namespace stoker::experimental
