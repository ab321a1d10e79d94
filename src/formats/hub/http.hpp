#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace stoker::formats {

struct HttpRequest {
  std::string url;
  std::string bearer_token = {};  ///< It does not follow a redirect to another host.
  bool follows_redirects = true;
  std::int64_t first_byte = 0;
  std::int64_t stall_seconds = 60;
  /// Gets the body of a reply with status 200 or 206, in pieces. Without it the request is a HEAD.
  std::function<void(long status, std::string_view bytes)> on_body = {};
};

struct HttpReply {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name; the last reply's win.
  std::string failure;                         ///< Why the exchange broke off, if it did.
};

/// libcurl is loaded on the first call, so a program that downloads nothing runs without it.
HttpReply send(const HttpRequest& request);

/// An environment variable, or `fallback` if it is unset or empty.
std::string environment(const char* name, std::string_view fallback = {});

}  // namespace stoker::formats
