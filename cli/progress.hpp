#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace stoker::cli {

/// Progress on standard error. A terminal gets one line that is redrawn and at last erased; a log
/// gets a new line every few seconds.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Draws, unless it has just done so.
  void update(std::int64_t done, std::int64_t total, std::string_view caption);
  /// Draws a full bar, which stays.
  void finish(std::string_view caption);

 private:
  using Clock = std::chrono::steady_clock;

  void draw(double share, std::string_view caption);

  bool on_terminal_;
  bool line_open_ = false;
  Clock::time_point last_drawn_ = Clock::now();
};

}  // namespace stoker::cli
