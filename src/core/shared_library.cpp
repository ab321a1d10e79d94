#include "core/shared_library.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "core/fail.hpp"

namespace stoker {

SharedLibrary::SharedLibrary(const std::vector<std::string>& candidates,
                             const std::string& advice) {
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    path_ = candidate;
    if (handle_ != nullptr) return;
  }
  fail(ErrorCode::no_device, "{}", advice);
}

SharedLibrary::Symbol SharedLibrary::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorCode::no_device, "{} is too old: it lacks {}", path_, name);
  return {address};
}

std::string own_folder() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&own_folder), &info) == 0) return {};
  return std::filesystem::path(info.dli_fname).parent_path();
}

}  // namespace stoker
