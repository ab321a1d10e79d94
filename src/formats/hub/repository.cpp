#include "formats/hub/repository.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "core/fail.hpp"
#include "formats/file.hpp"
#include "formats/hub/cache_file.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::formats {
namespace {

/// A download gives up after this many requests in a row that bring it no further.
constexpr int kMaxIdleAttempts = 3;

bool is_name_character(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("-_./").find(letter) != std::string_view::npos;
}

/// Commits and blobs are named by hashes. Nothing else from a reply may become a file name.
bool is_hash(std::string_view name) {
  return !name.empty() && name.size() <= 128 &&
         name.find_first_not_of("0123456789abcdef-") == std::string_view::npos;
}

/// -1 if `digits` is no number.
std::int64_t parse_count(std::string_view digits) {
  std::int64_t count = -1;
  std::from_chars(digits.begin(), digits.end(), count);
  return count;
}

std::string header(const HttpReply& reply, const std::string& name,
                   const std::string& fallback = {}) {
  return reply.headers.contains(name) ? reply.headers.at(name) : fallback;
}

std::string trimmed_content(const std::string& path) {
  return is_file(path) ? std::string(strip_trailing_spaces(read_text(path))) : "";
}

std::string path_from(const char* variable, const std::string& fallback) {
  const std::string path = environment(variable, fallback);
  return path.starts_with("~/") ? environment("HOME", ".") + path.substr(1) : path;
}

std::string hub_home() {
  return path_from("HF_HOME", path_from("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
}

std::string url_escaped(std::string_view path) {
  std::string escaped;
  for (const char letter : path) {
    escaped += is_name_character(letter) ? std::string(1, letter)
                                         : text("%{:02X}", static_cast<unsigned char>(letter));
  }
  return escaped;
}

}  // namespace

bool is_repository_name(std::string_view name) {
  return stays_inside(name) && std::ranges::all_of(name, is_name_character) &&
         std::ranges::count(name, '/') <= 1 && !name.starts_with('.') && !name.ends_with('.') &&
         name.find("--") == std::string_view::npos;
}

Repository::Repository(std::string name, DownloadCallback on_progress)
    : name_(std::move(name)), on_progress_(std::move(on_progress)) {
  require(is_repository_name(name_), "'{}' is not the name of a model on the hub", name_);
  const std::string cache = path_from("HF_HUB_CACHE", hub_home() + "/hub");
  const std::string entry = "models--" + replace_all(name_, "/", "--");
  folder_ = text("{}/{}", cache, entry);
  lock_folder_ = text("{}/.locks/{}", cache, entry);
  if (const std::string commit = trimmed_content(folder_ + "/refs/main"); is_hash(commit)) {
    commit_ = commit;
  }
}

bool Repository::offline() {
  std::string flag = environment("HF_HUB_OFFLINE");
  for (char& letter : flag) letter = static_cast<char>(std::tolower(letter));
  return flag == "1" || flag == "on" || flag == "yes" || flag == "true";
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
  std::string endpoint = environment("HF_ENDPOINT", "https://huggingface.co");
  if (endpoint.ends_with('/')) endpoint.pop_back();
  std::string token = environment("HF_TOKEN");
  if (token.empty()) token = trimmed_content(path_from("HF_TOKEN_PATH", hub_home() + "/token"));
  HttpRequest request{.url = text("{}/{}/resolve/{}/{}", endpoint, name_,
                                  commit_.empty() ? "main" : commit_, url_escaped(file)),
                      .bearer_token = std::move(token)};
  request.stall_seconds =
      std::max(request.stall_seconds, parse_count(environment("HF_HUB_DOWNLOAD_TIMEOUT")));
  return request;
}

HttpReply Repository::ask_about(std::string_view file) const {
  // The redirect to a large file already describes it, and its target may refuse a HEAD.
  HttpRequest request = request_for(file);
  request.follows_redirects = false;
  HttpReply reply = send(request);
  if (reply.status / 100 != 3 || reply.headers.contains("x-linked-size")) return reply;
  request.follows_redirects = true;
  return send(request);
}

bool Repository::fetch(std::string_view file) {
  if (has_cached(file)) return true;
  if (is_known_to_lack(file)) return false;
  if (offline()) {
    fail(ErrorCode::io, "{} of '{}' is not cached, and HF_HUB_OFFLINE forbids a download", file,
         name_);
  }
  const HttpReply reply = ask_about(file);
  const std::string commit = header(reply, "x-repo-commit");
  // Until a file has come, a 404 more likely means that the model is absent.
  if (reply.status == 404 && !commit_.empty()) {
    CacheFile(absence_marker(file)).clear();
    return false;
  }
  if (!reply.failure.empty() || reply.status >= 400) reject(file, reply);

  const std::string tag = header(reply, "x-linked-etag", header(reply, "etag"));
  const std::string blob = replace_all(replace_all(tag, "W/", ""), "\"", "");
  const std::int64_t size =
      parse_count(header(reply, "x-linked-size", header(reply, "content-length")));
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
  CacheFile partial(path + ".incomplete");
  if (partial.size() > size) partial.clear();
  HttpRequest request = request_for(file);
  request.on_body = [&](long status, std::string_view bytes) {
    // A server that knows no ranges sends the whole file again.
    if (std::exchange(request.first_byte, 0) > 0 && status == 200) partial.clear();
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
    const HttpReply reply = send(request);
    idle_attempts = partial.size() > furthest ? 0 : idle_attempts + 1;
    furthest = std::max(furthest, partial.size());
    if (idle_attempts == kMaxIdleAttempts) reject(file, reply);
  }
  partial.publish_as(path);
}

void Repository::reject(std::string_view file, const HttpReply& reply) const {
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
