#include "stoker/error.hpp"

#include <array>
#include <cerrno>
#include <system_error>

#include "core/fail.hpp"

namespace stoker {

std::string_view to_string(ErrorCode code) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"invalid_argument", "out_of_range", "no_device", "no_kernel", "out_of_memory",
       "device_failure", "bad_file", "unsupported", "io"});
  return kNames.at(static_cast<std::size_t>(code));
}

void fail_io(std::string_view action, std::string_view path) {
  fail(ErrorCode::io, "cannot {} {}: {}", action, path, std::generic_category().message(errno));
}

}  // namespace stoker
