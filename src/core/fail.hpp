#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "stoker/error.hpp"

namespace stoker {
namespace detail {

/// Stoker's own types print through their `to_string`, so none needs a formatter.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_string(value); }) {
    return to_string(value);
  } else {
    return (value);
  }
}

template <class... Args>
using Pattern = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

}  // namespace detail

/// `fmt::format` that also takes dtypes, shapes and all else with a `to_string`.
template <class... Args>
std::string text(detail::Pattern<Args...> pattern, const Args&... args) {
  return fmt::format(pattern, detail::printable(args)...);
}

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, detail::Pattern<Args...> pattern,
                                                 const Args&... args) {
  throw Error(code, text(pattern, args...));
}

/// Reports the system call that has just failed, as in "cannot open x: Permission denied".
[[noreturn]] void fail_io(std::string_view action, std::string_view path);

/// Tells standard error of something that only costs time.
void warn(std::string_view message);

/// Refuses the caller's arguments unless `condition` holds.
template <class... Args>
void require(bool condition, detail::Pattern<Args...> pattern, const Args&... args) {
  if (!condition) fail(ErrorCode::invalid_argument, pattern, args...);
}

}  // namespace stoker
