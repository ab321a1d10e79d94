#pragma once

#include <map>
#include <tuple>

#include "dlpack.hpp"
#include "stoker/experimental/operator.hpp"

namespace stoker::python {

/// A library, such as PyTorch, within which calls run as its own would: on its current stream, with
/// its number of threads, and in its memory. It is reached through DLPack, and never linked.
class Framework {
 public:
  /// `host` has `tensor_type`, `empty(like, shape, dtype)`, `threads()` and `before_new_stream()`.
  explicit Framework(nb::handle host);

  /// A view, with the device handle that suits the library's present settings.
  TensorObject borrow(nb::handle array);
  /// One of the library's own arrays, on the device of `like`.
  [[nodiscard]] nb::object empty(nb::handle like, const experimental::TensorSpec& spec) const;

 private:
  const Device& handle_for(DLDevice memory);

  nb::object tensor_type_;
  nb::object empty_;
  nb::object threads_;
  nb::object before_new_stream_;
  const DLPackExchangeAPI* api_;
  /// By the device's index, its stream and its threads. Never destroyed, like all our handles.
  std::map<std::tuple<int, void*, int>, Device>& handles_ =
      *new std::map<std::tuple<int, void*, int>, Device>;
};

}  // namespace stoker::python
