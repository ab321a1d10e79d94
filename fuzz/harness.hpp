// What each fuzzer defines, and what it may use.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stoker::fuzz {

/// Sound inputs, which between them use every feature of the format.
std::vector<std::string> seeds();

/// Parses `input`, and uses the result. To throw anything but a `stoker::Error` is a fault.
void parse(std::string_view input);

/// The path of a file in memory, which holds `content` until the next call.
std::string as_file(std::string_view content);

/// A path for a seed that one of Stoker's writers makes, and what was written there.
std::string draft_path();
std::string take_draft();

/// Stops the fuzzer unless `holds`.
void expect(bool holds, const char* promise);

}  // namespace stoker::fuzz
