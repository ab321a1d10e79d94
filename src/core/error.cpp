#include "stoker/error.hpp"

#include <array>

namespace stoker {

std::string_view to_string(ErrorCode code) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"invalid_argument", "out_of_range", "no_device", "no_kernel", "out_of_memory",
       "device_failure", "bad_file", "unsupported", "io"});
  return kNames.at(static_cast<std::size_t>(code));
}

}  // namespace stoker
