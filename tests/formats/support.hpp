// Files that the tests of formats and models write for themselves.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/error.hpp"

namespace stoker::test {

/// Matches a callable that throws an Error with this code, and this text in its message.
inline auto fails(ErrorCode code, const std::string& part) {
  using namespace ::testing;
  return Throws<Error>(
      AllOf(Property(&Error::code, code), Property(&Error::what, HasSubstr(part))));
}

/// A test with a folder of its own.
class FolderTest : public ::testing::Test {
 protected:
  FolderTest() { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }
  ~FolderTest() override { std::filesystem::remove_all(folder_); }

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string path(const std::string& name) const { return folder_ + "/" + name; }

  void write(const std::string& name, std::string_view content) const {
    std::ofstream(path(name), std::ios::binary) << content;
  }

 private:
  std::string folder_ = ::testing::TempDir() + "stoker-XXXXXX";
};

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string repeated(std::string_view part, std::size_t times) {
  std::string whole;
  while (times-- > 0) whole += part;
  return whole;
}

inline std::string u32(std::uint32_t value) { return bytes_of(std::vector{value}); }
inline std::string u64(std::uint64_t value) { return bytes_of(std::vector{value}); }

inline std::string safetensors(const std::string& header, const std::string& data) {
  return u64(header.size()) + header + data;
}

}  // namespace stoker::test
