#include "dispatch/profile_file.hpp"
#include "harness.hpp"

namespace stoker::fuzz {

std::vector<std::string> seeds() {
  write_profile(draft_path(), {{{"cpu", "matmul f32[8,8] f32[8,8]"}, {"tiles", "1", "8x8x0"}},
                               {{"cuda", "softmax bf16[4]"}, {"lines", "2", "-"}}});
  return {take_draft(), "\xEF\xBB\xBFstoker-profile 1\r\n\r\n# note\r\na\tb\tc\td\te \r\n"};
}

void parse(std::string_view input) {
  for (const auto& [key, entry] : read_profile(as_file(input))) {
    const std::string fields = key.device + key.call + entry.row + entry.revision + entry.tiling;
    expect(fields.find_first_of("\t\n") == std::string::npos, "an entry can be written again");
  }
}

}  // namespace stoker::fuzz
