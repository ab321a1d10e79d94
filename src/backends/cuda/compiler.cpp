#include "backends/cuda/compiler.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <vector>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/sources.hpp"
#include "core/disk_cache.hpp"
#include "core/names.hpp"

namespace stoker::cuda {
namespace {

struct Nvrtc {
  /// One of a program's results.
  struct Product {
    int (*size)(Handle, std::size_t*);
    int (*copy)(Handle, char*);

    std::string operator()(Handle program) const {
      std::size_t bytes = 0;
      size(program, &bytes);
      std::string contents(bytes, '\0');
      copy(program, contents.data());
      return contents;
    }
  };

  Nvrtc() {
    version(&major, &minor);
    // NVRTC opens this by name alone, which does not find it inside a wheel unless it is loaded.
    const std::filesystem::path builtins =
        std::filesystem::path(library.path())
            .replace_filename(text("libnvrtc-builtins.so.{}.{}", major, minor));
    dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);
    int count = 0;
    architecture_count(&count);
    architectures.resize(count);
    list_architectures(architectures.data());
  }

  SharedLibrary library = open_toolkit_library("nvrtc", "cuda_nvrtc");
  int (*version)(int*, int*) = library["nvrtcVersion"];
  int (*architecture_count)(int*) = library["nvrtcGetNumSupportedArchs"];
  int (*list_architectures)(int*) = library["nvrtcGetSupportedArchs"];
  int (*create)(Handle*, const char*, const char*, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(Handle*) = library["nvrtcDestroyProgram"];
  int (*compile)(Handle, int, const char* const*) = library["nvrtcCompileProgram"];
  Product log{library["nvrtcGetProgramLogSize"], library["nvrtcGetProgramLog"]};
  Product cubin{library["nvrtcGetCUBINSize"], library["nvrtcGetCUBIN"]};
  Product ptx{library["nvrtcGetPTXSize"], library["nvrtcGetPTX"]};

  int major = 0;
  int minor = 0;
  std::vector<int> architectures;  ///< Ascending.
};

const Nvrtc& nvrtc() {
  static const Nvrtc instance;
  return instance;
}

const std::string& sources_fingerprint() {
  static const std::string value = [] {
    std::string all;
    for (const SourceFile& file : source_files()) all += text("{}\n{}", file.path, file.text);
    return fingerprint(all);
  }();
  return value;
}

std::string run_compiler(const std::string& source, std::span<const char* const> options,
                         const Nvrtc::Product& product) {
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const SourceFile& file : source_files()) {
    paths.push_back(file.path);
    texts.push_back(file.text);
  }
  Handle program = nullptr;
  if (nvrtc().create(&program, source.c_str(), "entry.cu", static_cast<int>(paths.size()),
                     texts.data(), paths.data()) != 0) {
    fail(ErrorCode::out_of_memory, "NVRTC could not begin a program");
  }
  const std::unique_ptr<Handle, int (*)(Handle*)> cleanup(&program, nvrtc().destroy);
  if (nvrtc().compile(program, static_cast<int>(options.size()), options.data()) != 0) {
    fail(ErrorCode::device_failure, "NVRTC could not compile a kernel:\n{}\n{}", source,
         nvrtc().log(program).c_str());
  }
  return product(program);
}

}  // namespace

void expect_compiler() { nvrtc(); }

std::string compile(const std::string& source, int architecture) {
  // For a GPU that NVRTC does not know, the driver finishes the PTX of the newest one below it.
  const std::vector<int>& known = nvrtc().architectures;
  const auto above = std::ranges::upper_bound(known, architecture);
  const int nearest = above == known.begin() ? architecture : *(above - 1);
  const bool native = nearest == architecture;
  // Only sm_90a has Hopper's warpgroup instructions.
  const std::string target = text("--gpu-architecture={}_{}{}", native ? "sm" : "compute", nearest,
                                  native && nearest == 90 ? "a" : "");
  std::vector options{target.c_str(), "--std=c++20", "--device-as-default-execution-space",
                      "--device-int128"};
  // From 12.9 on NVRTC has a cache too, which would store everything a second time.
  if (nvrtc().major * 100 + nvrtc().minor >= 1209) options.push_back("--no-cache");
  const std::string key = text("NVRTC {}.{} {} {}\n{}", nvrtc().major, nvrtc().minor, join(options),
                               sources_fingerprint(), source);
  return cached_on_disk("cuda", key, [&] {
    return run_compiler(source, options, native ? nvrtc().cubin : nvrtc().ptx);
  });
}

}  // namespace stoker::cuda
