#pragma once

#include <memory>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace stoker::formats {

/// A regular expression over UTF-8, as a tokenizer.json holds it. Safe to share between threads.
class Regex {
 public:
  explicit Regex(std::string_view pattern);

  /// Cuts `text`, which must be UTF-8, into the matches and the stretches between them.
  [[nodiscard]] std::vector<std::string_view> split(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace stoker::formats
