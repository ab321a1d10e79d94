#pragma once

#include <string>
#include <vector>

namespace stoker {

/// A library that is opened at run time, and stays open.
class SharedLibrary {
 public:
  /// The first of `candidates` that loads. If none does, no_device with `advice`.
  SharedLibrary(const std::vector<std::string>& candidates, const std::string& advice);

  /// Converts to any function pointer.
  struct Symbol {
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }

    void* address;
  };
  /// no_device if the library lacks it.
  Symbol operator[](const char* name) const;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  void* handle_ = nullptr;
  std::string path_;
};

/// The folder that holds the Stoker library itself.
std::string own_folder();

}  // namespace stoker
