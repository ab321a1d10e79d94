#pragma once

#include <gtest/gtest.h>

#include <ostream>

#include "backends/cpu/simd/target.hpp"
#include "stoker/stoker.hpp"

namespace stoker::cpu {

inline std::ostream& operator<<(std::ostream& out, Target target) {
  return out << to_string(target);
}

/// A fixture that runs each test on each instruction set of this CPU.
class OnEachTarget : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override { active_target() = GetParam(); }
  void TearDown() override { active_target() = supported_targets().back(); }

  [[nodiscard]] const Device& device() const { return device_; }

 private:
  Device device_ = Device::open("cpu", {.threads = 3});
};

}  // namespace stoker::cpu

#define STOKER_ON_EACH_TARGET(suite) \
  INSTANTIATE_TEST_SUITE_P(Targets, suite, testing::ValuesIn(supported_targets()))
