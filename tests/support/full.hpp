#pragma once

#include <cstdlib>

namespace stoker::test {

/// Whether `./dev test --full` asks for what takes too long for every run.
inline bool tests_are_full() { return std::getenv("STOKER_FULL_TESTS") != nullptr; }

}  // namespace stoker::test
