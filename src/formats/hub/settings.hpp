// What huggingface_hub takes from the environment, with its defaults and its older names.
#pragma once

#include <string>

namespace stoker::formats {

std::string hub_cache_folder();
/// Without a slash at its end.
std::string hub_endpoint();
/// Empty if there is none to send.
std::string hub_token();
bool hub_is_offline();

}  // namespace stoker::formats
