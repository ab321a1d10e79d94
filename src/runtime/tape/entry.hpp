#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/tape/remake.hpp"
#include "runtime/tape/shadow.hpp"
#include "stoker/experimental/gradient.hpp"

namespace stoker::tape {

/// What a tape remembers of a call's input or output.
struct Operand {
  [[nodiscard]] bool is_followed() const { return shadow != nullptr; }

  bool present = false;
  DType dtype = DType::f32;
  View view = {};
  std::shared_ptr<Shadow> shadow = {};  ///< Null for a constant.
  bool watched = false;  ///< Its gradient goes to the caller, and so shares memory with no other.
  std::weak_ptr<Remake> remake = {};
};

/// A call on the tape.
struct Entry {
  /// Has the operator's rule make `pullback`. Returns what the rule wants launched in the call's
  /// place, if anything.
  std::function<void()> consult_rule(const experimental::Call& call);
  /// Whether a write to `target` could change what it saved.
  [[nodiscard]] bool needs(const Tensor& target) const;
  /// Passes the outputs' gradients on to the inputs. `one` is the seed, if the tape made it.
  void pull_back(const Device& device, const Tensor& one) const;

  /// Null if constants were written, which only ends the gradients of what they replaced.
  const experimental::Operator* op = nullptr;
  Contract contract = {};
  std::vector<Operand> inputs = {};
  std::vector<Operand> outputs = {};
  experimental::Pullback pullback = {};
  std::vector<Tensor> saved_inputs = {};
  std::vector<Tensor> saved_outputs = {};
  /// Of the saved inputs that are not kept.
  std::vector<std::shared_ptr<Remake>> remakes = {};
  /// The watched tensors, by number, that no earlier call reads.
  std::vector<std::size_t> completes = {};
};

}  // namespace stoker::tape
