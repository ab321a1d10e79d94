#include "backends/cuda/driver.hpp"

#include <cstdlib>
#include <memory>

#include "core/fail.hpp"

namespace stoker::cuda {
namespace {

constexpr int kOldestMajor = 12;

const char* describe(const Driver& api, Status status) {
  const char* message = nullptr;
  api.error_text(status, &message);
  return message != nullptr ? message : "unknown error";
}

}  // namespace

const Driver& driver() {
  static const Driver& instance = *[] {
    auto api = std::make_unique<Driver>();
    if (const Status status = api->init(0); status != Status::success) {
      fail(ErrorCode::no_device, "the NVIDIA driver did not start: {}", describe(*api, status));
    }
    return api.release();  // Tensors may be freed by static destructors.
  }();
  return instance;
}

int driver_version() {
  int version = 0;
  check(driver().version(&version), "reading the driver's version");
  return version;
}

void check(Status status, std::string_view action) {
  if (status == Status::success) return;
  fail(status == Status::out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device_failure,
       "CUDA failed while {}: {}", action, describe(driver(), status));
}

SharedLibrary open_toolkit_library(std::string_view name, std::string_view wheel) {
  const int newest_major = driver_version() / 1000;
  if (newest_major < kOldestMajor) {
    fail(ErrorCode::no_device, "the NVIDIA driver is for CUDA {}; {} or newer is needed",
         newest_major, kOldestMajor);
  }
  const char* toolkit = std::getenv("CUDA_HOME");
  std::vector<std::string> candidates;
  for (int major = newest_major; major >= kOldestMajor; --major) {
    const std::string file = text("lib{}.so.{}", name, major);
    const std::string package = major == 12 ? std::string(wheel) : text("cu{}", major);
    for (const char* up : {"..", "../.."}) {
      candidates.push_back(text("{}/{}/nvidia/{}/lib/{}", own_folder(), up, package, file));
    }
    candidates.push_back(file);
    candidates.push_back(text("{}/lib64/{}", toolkit ? toolkit : "/usr/local/cuda", file));
  }
  // The extra's wheels are for CUDA 13.
  const char* wheels = newest_major == 12
                           ? "the wheels nvidia-cuda-nvrtc-cu12 and nvidia-cublas-cu12"
                           : "the Python package's `cuda` extra";
  return {candidates,
          text("lib{} for CUDA {} or older was not found; install the CUDA toolkit, or {}", name,
               newest_major, wheels)};
}

}  // namespace stoker::cuda
