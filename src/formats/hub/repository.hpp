#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "formats/hub/http.hpp"

namespace stoker::formats {

using DownloadCallback =
    std::function<void(std::string_view file, std::int64_t done_bytes, std::int64_t total_bytes)>;

/// Whether `name` has the form "model" or "owner/model".
bool is_repository_name(std::string_view name);

/// A model on the Hugging Face hub, and its folder in the cache that huggingface_hub also uses.
/// It stays at the revision that the cache holds, or else takes the main branch.
class Repository {
 public:
  Repository(std::string name, DownloadCallback on_progress);

  /// The folder in which the files lie under their own names.
  [[nodiscard]] std::string snapshot() const;
  [[nodiscard]] std::string path_of(std::string_view file) const;
  [[nodiscard]] bool has_cached(std::string_view file) const;
  /// Whether an earlier request found that the repository has no such file.
  [[nodiscard]] bool is_known_to_lack(std::string_view file) const;

  /// Makes sure that `file` is cached. False if the repository has none.
  bool fetch(std::string_view file);

 private:
  [[nodiscard]] HttpRequest request_for(std::string_view file) const;
  [[nodiscard]] HttpReply ask_about(std::string_view file) const;
  [[nodiscard]] std::string absence_marker(std::string_view file) const;
  void remember_absence(std::string_view file) const;
  void pin(const std::string& commit);
  void download(std::string_view file, std::int64_t size, const std::string& path) const;
  [[noreturn]] void reject(std::string_view file, const HttpReply& reply) const;

  std::string name_;
  DownloadCallback on_progress_;
  std::string folder_;
  std::string lock_folder_;
  std::string commit_;  ///< Empty until the cache or the hub has given it.
};

}  // namespace stoker::formats
