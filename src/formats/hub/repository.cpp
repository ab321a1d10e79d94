#include "formats/hub/repository.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/fail.hpp"
#include "formats/file.hpp"
#include "formats/hub/cache_file.hpp"
#include "formats/hub/settings.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats {
namespace {

/// A download gives up after this many requests in a row that bring it no further.
constexpr int kMaxIdleAttempts = 3;
constexpr int kMaxRedirects = 10;

bool is_name_character(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("-_./").find(letter) != std::string_view::npos;
}

/// Commits and blobs are named by hashes. Nothing else from a reply may become a file name.
bool is_hash(std::string_view name) {
  return !name.empty() && name.size() <= 128 &&
         name.find_first_not_of("0123456789abcdef-") == std::string_view::npos;
}

std::string trimmed_content(const std::string& path) {
  return is_file(path) ? std::string(strip_trailing_spaces(read_text(path))) : "";
}

std::string url_escaped(std::string_view path) {
  std::string escaped;
  for (const char letter : path) {
    escaped += is_name_character(letter) ? std::string(1, letter)
                                         : text("%{:02X}", static_cast<unsigned char>(letter));
  }
  return escaped;
}

/// Why a reply's body is not the file of `size` bytes from `first_byte` on. Empty if it may be.
std::string mismatch(const HttpReply& reply, std::int64_t first_byte, std::int64_t size) {
  if (reply.header("content-type").starts_with("text/html")) return "a web page";
  if (reply.status == 206) {
    const std::string range = reply.header("content-range");
    const bool fits = range.starts_with(text("bytes {}-", first_byte)) &&
                      (range.ends_with(text("/{}", size)) || range.ends_with("/*"));
    return fits ? "" : text("the range '{}'", range);
  }
  const std::int64_t length = parse_count(reply.header("content-length"));
  return length < 0 || length == size ? "" : text("{} bytes", length);
}

}  // namespace

bool is_repository_name(std::string_view name) {
  return stays_inside(name) && std::ranges::all_of(name, is_name_character) &&
         std::ranges::count(name, '/') <= 1 && !name.starts_with('.') && !name.ends_with('.') &&
         name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
}

Repository::Repository(std::string name, DownloadCallback on_progress)
    : name_(std::move(name)), on_progress_(std::move(on_progress)) {
  require(is_repository_name(name_), "'{}' is not the name of a model on the hub", name_);
  const std::string cache = hub_cache_folder();
  const std::string entry = "models--" + replace_all(name_, "/", "--");
  folder_ = text("{}/{}", cache, entry);
  lock_folder_ = text("{}/.locks/{}", cache, entry);
  if (const std::string commit = trimmed_content(folder_ + "/refs/main"); is_hash(commit)) {
    commit_ = commit;
  }
}

std::string Repository::snapshot() const { return text("{}/snapshots/{}", folder_, commit_); }

std::string Repository::path_of(std::string_view file) const {
  require(stays_inside(file), "'{}' is not a file in the model's folder", file);
  return text("{}/{}", snapshot(), file);
}

std::string Repository::absence_marker(std::string_view file) const {
  return text("{}/.no_exist/{}/{}", folder_, commit_, file);
}

bool Repository::has_cached(std::string_view file) const {
  return is_file(path_of(file)) && !commit_.empty();
}

bool Repository::is_known_to_lack(std::string_view file) const {
  return !commit_.empty() && is_file(absence_marker(file));
}

HttpRequest Repository::request_for(std::string_view file) const {
  HttpRequest request{.url = text("{}/{}/resolve/{}/{}", hub_endpoint(), name_,
                                  commit_.empty() ? "main" : commit_, url_escaped(file)),
                      .bearer_token = hub_token()};
  request.stall_seconds =
      std::max(request.stall_seconds, parse_count(environment("HF_HUB_DOWNLOAD_TIMEOUT")));
  return request;
}

HttpReply Repository::ask_about(std::string_view file) const {
  // The redirect to a large file already describes it, and its target may refuse a HEAD.
  HttpRequest request = request_for(file);
  request.follows_redirects = false;
  const std::string origin =
      request.url.substr(0, request.url.find('/', request.url.find("//") + 2));
  for (int redirects = 1;; ++redirects) {
    HttpReply reply = send(request);
    if (reply.status / 100 != 3 || reply.headers.contains("x-linked-size")) return reply;
    // A model that was renamed is redirected within the hub first.
    const std::string location = reply.header("location");
    if (!location.starts_with('/') || location.starts_with("//") || redirects == kMaxRedirects ||
        reply.headers.contains("x-repo-commit")) {
      request.follows_redirects = true;
      return send(request);
    }
    request.url = origin + location;
  }
}

bool Repository::fetch(std::string_view file) {
  if (has_cached(file)) return true;
  if (is_known_to_lack(file)) return false;
  if (hub_is_offline()) {
    fail(ErrorCode::io, "{} of '{}' is not cached, and HF_HUB_OFFLINE forbids a download", file,
         name_);
  }
  const HttpReply reply = ask_about(file);
  const std::string commit = reply.header("x-repo-commit");
  const std::string cause = reply.header("x-error-code");
  if (reply.status == 404 && cause == "EntryNotFound") {
    if (!commit_.empty()) remember_absence(file);
    return false;
  }
  // A mirror may give no cause. Until a file has come, the model itself is more likely absent.
  if (reply.status == 404 && cause.empty() && !commit_.empty()) return false;
  if (!reply.failure.empty() || reply.status >= 400) reject(file, reply);

  const std::string tag = reply.header("x-linked-etag", reply.header("etag"));
  const std::string blob = replace_all(replace_all(tag, "W/", ""), "\"", "");
  const std::int64_t size =
      parse_count(reply.header("x-linked-size", reply.header("content-length")));
  if (!is_hash(commit) || !is_hash(blob) || size < 0) {
    fail(ErrorCode::io, "the reply from {} lacks a sound commit, etag or size",
         request_for(file).url);
  }
  if (commit_.empty()) pin(commit);

  const CacheFile guard(text("{}/{}.lock", lock_folder_, blob));
  guard.lock();
  const std::string path = text("{}/blobs/{}", folder_, blob);
  if (!is_file(path)) download(file, size, path);
  link_to(path, path_of(file));
  return true;
}

void Repository::remember_absence(std::string_view file) const {
  try {
    CacheFile(absence_marker(file)).clear();
  } catch (const Error& error) {
    warn(text("the hub will be asked again next time: {}", error.what()));
  }
}

void Repository::pin(const std::string& commit) {
  const CacheFile guard(lock_folder_ + "/main.lock");
  guard.lock();
  CacheFile reference(folder_ + "/refs/main.incomplete");
  reference.clear();
  reference.append(commit);
  reference.publish_as(folder_ + "/refs/main");
  commit_ = commit;
}

void Repository::download(std::string_view file, std::int64_t size, const std::string& path) const {
  // Not huggingface_hub's name: its parallel downloads may leave holes, which cannot be resumed.
  CacheFile partial(path + ".stoker.incomplete");
  if (partial.size() > size) partial.clear();
  HttpRequest request = request_for(file);
  bool begun = false;
  request.on_body = [&](const HttpReply& reply, std::string_view bytes) {
    if (!std::exchange(begun, true)) {
      if (const std::string sent = mismatch(reply, partial.size(), size); !sent.empty()) {
        fail(ErrorCode::io, "{} sends {} in place of a file of {} bytes", request.url, sent, size);
      }
      // A server that knows no ranges sends the whole file again.
      if (reply.status == 200) partial.clear();
    }
    if (std::ssize(bytes) > size - partial.size()) {
      partial.clear();
      fail(ErrorCode::io, "{} sends more than the {} bytes that it announced", request.url, size);
    }
    partial.append(bytes);
    on_progress_(file, partial.size(), size);
  };
  std::int64_t furthest = partial.size();
  for (int idle_attempts = 0; partial.size() < size;) {
    request.first_byte = partial.size();
    begun = false;
    const HttpReply reply = send(request);
    // A body that ended well and early was something else, such as a proxy's notice.
    if (reply.status == 200 && reply.failure.empty() && partial.size() < size) partial.clear();
    idle_attempts = partial.size() > furthest ? 0 : idle_attempts + 1;
    furthest = std::max(furthest, partial.size());
    if (idle_attempts == kMaxIdleAttempts || reply.status >= 400) reject(file, reply);
  }
  partial.publish_as(path);
}

void Repository::reject(std::string_view file, const HttpReply& reply) const {
  if (reply.header("x-error-code") == "RevisionNotFound" && !commit_.empty()) {
    fail(ErrorCode::io,
         "the hub no longer has the cached revision of '{}'; delete {} to take the latest", name_,
         folder_ + "/refs/main");
  }
  if (reply.status == 401 || reply.status == 403 || reply.status == 404) {
    fail(ErrorCode::io,
         "'{}' is not a file or folder, and the hub does not give its {} (HTTP {}); if the model "
         "is private or gated, set HF_TOKEN",
         name_, file, reply.status);
  }
  const std::string cause = !reply.failure.empty() ? reply.failure
                            : reply.status < 400   ? "the reply ends early"
                                                   : text("HTTP {}", reply.status);
  fail(ErrorCode::io, "cannot download {}: {}", request_for(file).url, cause);
}

}  // namespace stoker::formats
