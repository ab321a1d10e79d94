#include "core/disk_cache.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>

namespace stoker {
namespace {

namespace fs = std::filesystem;

class DiskCache : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "stoker-cache-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder = pattern;
    if (const char* value = std::getenv(kVariable)) before_ = value;
    setenv(kVariable, folder.c_str(), 1);
  }

  void TearDown() override {
    before_ ? setenv(kVariable, before_->c_str(), 1) : unsetenv(kVariable);
    fs::remove_all(folder);
  }

  /// What is made tells how often anything has been.
  std::string fetch(const std::string& key) {
    return cached_on_disk("kernels", key, [&] { return "build " + std::to_string(++builds_); });
  }

  [[nodiscard]] fs::path entry(const std::string& key) const {
    return folder / "kernels" / fingerprint(key);
  }

  fs::path folder;

 private:
  static constexpr const char* kVariable = "STOKER_CACHE";
  std::optional<std::string> before_;
  int builds_ = 0;
};

TEST_F(DiskCache, MakesEachKeyOnceAndLeavesNoDrafts) {
  EXPECT_EQ(fetch("a"), "build 1");
  EXPECT_EQ(fetch("b"), "build 2");
  EXPECT_EQ(fetch("a"), "build 1");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "kernels"), {}), 2);
}

TEST_F(DiskCache, RebuildsAnEntryThatIsDamaged) {
  fetch("a");
  fs::resize_file(entry("a"), fs::file_size(entry("a")) - 1);
  EXPECT_EQ(fetch("a"), "build 2");
  std::fstream(entry("a")).seekp(-2, std::ios::end).put('!');
  EXPECT_EQ(fetch("a"), "build 3");
  fs::resize_file(entry("a"), 0);
  EXPECT_EQ(fetch("a"), "build 4");
  EXPECT_EQ(fetch("a"), "build 4");
}

TEST_F(DiskCache, DoesNotTakeAnotherKeysEntry) {
  fetch("a");
  fs::rename(entry("a"), entry("b"));
  EXPECT_EQ(fetch("b"), "build 2");
}

// Permissions would not stop root, so things of the wrong kind stand in the way.
TEST_F(DiskCache, WorksOnWhereItCannotWrite) {
  std::ofstream(folder / "kernels") << "a file";
  EXPECT_EQ(fetch("a"), "build 1");
  EXPECT_EQ(fetch("a"), "build 2");
  fs::remove(folder / "kernels");
  fs::create_directories(entry("a"));
  EXPECT_EQ(fetch("a"), "build 3");
}

}  // namespace
}  // namespace stoker
