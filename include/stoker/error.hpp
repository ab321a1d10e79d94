#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace stoker {

enum class ErrorCode : std::uint8_t {
  invalid_argument,  ///< A shape, dtype or option that the call does not take.
  out_of_range,      ///< An index or position, held in a tensor, that points outside its target.
  no_device,         ///< The device, or its driver, is absent.
  no_kernel,         ///< No row of the table fits the call and its contract.
  out_of_memory,
  device_failure,  ///< The driver or a vendor library reported a fault.
  bad_file,        ///< A damaged file.
  unsupported,     ///< A sound file that asks for something Stoker does not do.
  io,              ///< A file or a server could not be reached.
};

std::string_view to_string(ErrorCode code);

/// Every failure is reported as this exception. Stoker never aborts the process.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace stoker
