#include "progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

namespace stoker::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBarWidth = 20;
constexpr const char* kEraseLine = "\r\x1b[K";

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (line_open_) std::fputs(kEraseLine, stderr);
}

void ProgressBar::update(std::int64_t done, std::int64_t total, std::string_view caption) {
  if (Clock::now() - last_drawn_ < (on_terminal_ ? 100ms : 3000ms)) return;
  draw(total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0, caption);
}

void ProgressBar::finish(std::string_view caption) {
  draw(1, caption);
  if (line_open_) std::fputc('\n', stderr);
  line_open_ = false;
}

void ProgressBar::draw(double share, std::string_view caption) {
  share = std::clamp(share, 0.0, 1.0);
  const std::string filled(static_cast<std::size_t>(share * kBarWidth), '#');
  const std::string line =
      fmt::format("[{:.<{}}] {:3.0f}%  {}", filled, kBarWidth, share * 100, caption);
  if (on_terminal_) {
    // A line that wraps cannot be erased.
    fmt::print(stderr, "{}{:.{}}", kEraseLine, line, terminal_columns() - 1);
    line_open_ = true;
  } else {
    fmt::print(stderr, "{}\n", line);
  }
  last_drawn_ = Clock::now();
}

}  // namespace stoker::cli
