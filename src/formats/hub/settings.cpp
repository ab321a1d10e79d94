#include "formats/hub/settings.hpp"

#include <cctype>

#include "formats/file.hpp"
#include "formats/hub/http.hpp"

namespace stoker::formats {
namespace {

bool is_on(std::string flag) {
  for (char& letter : flag) letter = static_cast<char>(std::tolower(letter & 0xFF));
  return flag == "1" || flag == "on" || flag == "yes" || flag == "true";
}

std::string path_from(const char* variable, const std::string& fallback) {
  const std::string path = environment(variable, fallback);
  return path.starts_with("~/") ? environment("HOME", ".") + path.substr(1) : path;
}

std::string home() {
  return path_from("HF_HOME", path_from("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
}

}  // namespace

std::string hub_cache_folder() {
  return path_from("HF_HUB_CACHE", path_from("HUGGINGFACE_HUB_CACHE", home() + "/hub"));
}

std::string hub_endpoint() {
  const std::string endpoint = environment("HF_ENDPOINT", "https://huggingface.co");
  return endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
}

std::string hub_token() {
  if (is_on(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return {};
  std::string token = environment("HF_TOKEN", environment("HUGGING_FACE_HUB_TOKEN"));
  const std::string login = path_from("HF_TOKEN_PATH", home() + "/token");
  if (token.empty() && is_file(login)) token = first_content(read_text(login));
  // A line's end would also end the request's header.
  std::erase_if(token, [](unsigned char letter) { return letter <= ' '; });
  return token;
}

bool hub_is_offline() {
  return is_on(environment("HF_HUB_OFFLINE", environment("TRANSFORMERS_OFFLINE")));
}

}  // namespace stoker::formats
