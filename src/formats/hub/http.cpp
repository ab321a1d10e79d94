#include "formats/hub/http.hpp"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <memory>
#include <new>
#include <thread>

#include "core/fail.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats {
namespace {

constexpr auto kBusyStatuses = std::to_array<long>({408, 429, 500, 502, 503, 504});
constexpr int kMaxRetries = 4;
constexpr std::int64_t kLongestWaitSeconds = 30;

class Curl {
 public:
  static const Curl& get() {
    static const Curl curl;
    return curl;
  }

 private:
  Curl() { find<decltype(curl_global_init)>("curl_global_init")(CURL_GLOBAL_DEFAULT); }

  static void* open() {
    for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl.4.dylib"}) {
      if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
    }
    fail(ErrorCode::io, "downloading a model needs libcurl, which is not installed");
  }

  template <class Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(library_, name);
    if (symbol == nullptr) fail(ErrorCode::io, "the installed libcurl lacks {}", name);
    return reinterpret_cast<Function*>(symbol);
  }

  void* library_ = open();

 public:
  decltype(curl_easy_init)* init = find<decltype(curl_easy_init)>("curl_easy_init");
  decltype(curl_easy_setopt)* set = find<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(curl_easy_perform)* perform = find<decltype(curl_easy_perform)>("curl_easy_perform");
  decltype(curl_easy_cleanup)* cleanup = find<decltype(curl_easy_cleanup)>("curl_easy_cleanup");
};

/// What libcurl's callbacks share. No exception may pass through its frames.
struct Exchange {
  const HttpRequest& request;
  HttpReply reply = {};
  std::exception_ptr exception = {};

  void take_header(std::string_view line) {
    line = strip_trailing_spaces(line);
    if (line.starts_with("HTTP/")) {
      reply.status = parse_count(line.substr(line.find(' ') + 1));
      // Those of a redirect describe its own body.
      std::erase_if(reply.headers,
                    [](const auto& header) { return header.first.starts_with("content-"); });
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string name(line.substr(0, colon));
      for (char& letter : name) letter = static_cast<char>(std::tolower(letter & 0xFF));
      reply.headers[name] = strip_leading_spaces(line.substr(colon + 1));
    }
  }

  void take_body(std::string_view bytes) const {
    if (reply.status == 200 || reply.status == 206) request.on_body(reply, bytes);
  }
};

template <auto Take>
std::size_t callback(const char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  try {
    (exchange.*Take)({data, size});
    return size;
  } catch (...) {
    exchange.exception = std::current_exception();
    return 0;
  }
}

HttpReply send_once(const HttpRequest& request) {
  const Curl& curl = Curl::get();
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl.init(), curl.cleanup);
  if (!handle) throw std::bad_alloc();
  const auto set = [&](CURLoption option, auto value) { curl.set(handle.get(), option, value); };
  const auto set_text = [&](CURLoption option, const std::string& value) {
    if (!value.empty()) set(option, value.c_str());  // libcurl copies it.
  };

  Exchange exchange{.request = request};
  std::array<char, CURL_ERROR_SIZE> failure{};
  set_text(CURLOPT_URL, request.url);
  set(CURLOPT_USERAGENT, "stoker");
  set(CURLOPT_ACCEPT_ENCODING, "identity");  // Sizes and ranges count the file's own bytes.
  set(CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
  set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  set(CURLOPT_FOLLOWLOCATION, request.follows_redirects ? 1L : 0L);
  set(CURLOPT_MAXREDIRS, 10L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, 30L);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.stall_seconds));
  set(CURLOPT_ERRORBUFFER, failure.data());
  set(CURLOPT_HEADERFUNCTION, callback<&Exchange::take_header>);
  set(CURLOPT_HEADERDATA, &exchange);
  set(CURLOPT_WRITEFUNCTION, callback<&Exchange::take_body>);
  set(CURLOPT_WRITEDATA, &exchange);
  if (request.first_byte > 0) set_text(CURLOPT_RANGE, text("{}-", request.first_byte));
  if (!request.bearer_token.empty()) set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  set_text(CURLOPT_XOAUTH2_BEARER, request.bearer_token);
  set_text(CURLOPT_CAINFO,
           environment("REQUESTS_CA_BUNDLE",
                       environment("CURL_CA_BUNDLE", environment("SSL_CERT_FILE"))));
  set_text(CURLOPT_CAPATH, environment("SSL_CERT_DIR"));

  const CURLcode result = curl.perform(handle.get());
  if (exchange.exception) std::rethrow_exception(exchange.exception);
  if (result != CURLE_OK) {
    exchange.reply.failure =
        text("{} (libcurl error {})", failure.data(), static_cast<int>(result));
  }
  return exchange.reply;
}

}  // namespace

std::string HttpReply::header(const std::string& name, const std::string& fallback) const {
  return headers.contains(name) ? headers.at(name) : fallback;
}

HttpReply send(const HttpRequest& request) {
  for (int retries = 0;; ++retries) {
    HttpReply reply = send_once(request);
    if (retries == kMaxRetries || std::ranges::count(kBusyStatuses, reply.status) == 0)
      return reply;
    const std::int64_t asked = parse_count(reply.header("retry-after"));
    if (asked > kLongestWaitSeconds) return reply;
    std::this_thread::sleep_for(std::chrono::seconds(asked >= 0 ? asked : 1 << retries));
  }
}

std::int64_t parse_count(std::string_view digits) {
  std::int64_t count = -1;
  std::from_chars(digits.begin(), digits.end(), count);
  return count;
}

std::string environment(const char* name, std::string_view fallback) {
  const char* value = std::getenv(name);
  return std::string(value != nullptr && *value != '\0' ? value : fallback);
}

}  // namespace stoker::formats
