#pragma once

#include "core/shared_library.hpp"
#include "stoker/error.hpp"

namespace stoker {

/// The one `Api`, a struct of a `SharedLibrary` and its functions. Null if that cannot be loaded.
template <class Api>
const Api* load_if_present() {
  static const Api* const instance = []() -> const Api* {
    try {
      return new Api;
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return instance;
}

}  // namespace stoker
