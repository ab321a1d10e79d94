#include "stoker/log.hpp"

#include <cstdio>
#include <mutex>

#include "core/fail.hpp"

namespace stoker {
namespace {

struct Log {
  std::mutex mutex;
  std::function<void(std::string_view)> sink;
};

Log& the_log() {
  static auto& log = *new Log;  // Static destructors may still make calls.
  return log;
}

}  // namespace

void set_log(std::function<void(std::string_view line)> sink) {
  const std::scoped_lock lock(the_log().mutex);
  the_log().sink.swap(sink);
}

void warn(std::string_view message) {
  const std::scoped_lock lock(the_log().mutex);
  if (the_log().sink) {
    the_log().sink(message);
  } else {
    std::fputs(text("stoker: {}\n", message).c_str(), stderr);
  }
}

}  // namespace stoker
