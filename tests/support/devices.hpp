#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>

#include "stoker/stoker.hpp"

namespace stoker::test {

/// A fixture that runs each test on each backend, and skips where there is no such device.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      device_ = Device::open(GetParam());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_device) throw;
      GTEST_SKIP() << error.what();
    }
  }

  [[nodiscard]] const Device& device() const { return *device_; }

 private:
  std::optional<Device> device_;
};

}  // namespace stoker::test

#define STOKER_ON_EACH_DEVICE(suite)                                                 \
  INSTANTIATE_TEST_SUITE_P(Devices, suite, testing::Values("cpu", "cuda", "vulkan"), \
                           [](const auto& test) { return test.param; })
