#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace stoker::formats {

struct HttpReply {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name; the last reply's win.
  std::string failure;                         ///< Why the exchange broke off, if it did.

  [[nodiscard]] std::string header(const std::string& name, const std::string& fallback = {}) const;
};

struct HttpRequest {
  std::string url;
  std::string bearer_token = {};  ///< It does not follow a redirect to another host.
  bool follows_redirects = true;
  std::int64_t first_byte = 0;
  std::int64_t stall_seconds = 60;
  /// Gets the body of a reply with status 200 or 206, in pieces. Without it the request is a HEAD.
  std::function<void(const HttpReply& reply, std::string_view bytes)> on_body = {};
};

/// Waits and asks again, a few times, while the server says that it is busy. libcurl is loaded on
/// the first call, so a program that downloads nothing runs without it.
HttpReply send(const HttpRequest& request);

/// -1 if `digits` does not begin with a number.
std::int64_t parse_count(std::string_view digits);

/// An environment variable, or `fallback` if it is unset or empty.
std::string environment(const char* name, std::string_view fallback = {});

}  // namespace stoker::formats
