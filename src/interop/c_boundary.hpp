// What the functions of the C interface share: its handles, and the checks at its edge.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "core/fail.hpp"
#include "stoker/capture.hpp"
#include "stoker/stoker.h"
#include "stoker/tensor.hpp"

// NOLINTBEGIN(readability-identifier-naming): these have their names from C.
struct stoker_device {
  stoker::Device device;
};

struct stoker_tensor {
  /// Or a packed weight, as an operand.
  stoker::Tensor tensor;
  /// False over memory that its owner lent for reading only.
  bool writable = true;
};

struct stoker_plan {
  stoker::Plan plan;
};
// NOLINTEND(readability-identifier-naming)

namespace stoker::c {

/// Carries a status that a callback returned, whose message is already the last error.
struct CallbackFailure {
  stoker_status status;
};

/// Makes the exception in flight this thread's last error.
stoker_status note_failure() noexcept;

/// Lets no exception out of `body`.
template <class Body>
stoker_status guarded(const Body& body) noexcept {
  try {
    body();
    return STOKER_OK;
  } catch (...) {
    return note_failure();
  }
}

template <class T>
T* present(T* pointer, std::string_view name) {
  require(pointer != nullptr, "{} is null", name);
  return pointer;
}

/// Gives the caller a handle of what `make` returns, or null.
template <class Handle, class Make>
stoker_status hand_out(Handle** handle, const Make& make) {
  return guarded([&] {
    *present(handle, "the place for the result") = nullptr;
    *handle = new Handle{make()};
  });
}

template <class T>
std::span<T> array_at(T* first, std::size_t count, std::string_view name) {
  return {count > 0 ? present(first, name) : nullptr, count};
}

/// No struct has grown yet. When one does, its size in version 1 stays the least.
template <class Struct>
void check_size(const Struct* given, std::string_view name) {
  require(present(given, name)->size >= sizeof(Struct),
          "the size of {} must be set to at least {}, got {}", name, sizeof(Struct), given->size);
}

/// A struct of a newer header is taken as long as it leaves the fields that we lack at 0.
template <class Struct>
const Struct& read_struct(const Struct* given, std::string_view name) {
  check_size(given, name);
  const std::span newer(reinterpret_cast<const char*>(given + 1), given->size - sizeof(Struct));
  if (std::ranges::any_of(newer, [](char byte) { return byte != 0; })) {
    fail(ErrorCode::unsupported, "{} sets a field that version {} of the C interface lacks", name,
         STOKER_ABI_VERSION);
  }
  return *given;
}

/// Fields of a newer header become 0.
template <class Struct>
void write_struct(Struct* target, Struct values) {
  check_size(target, "info");
  values.size = target->size;
  std::memset(target, 0, values.size);
  *target = values;
}

}  // namespace stoker::c
