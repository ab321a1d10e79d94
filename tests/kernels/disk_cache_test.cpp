#include "core/disk_cache.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>

#include "core/atomic_file.hpp"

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

TEST_F(DiskCache, IsSharedByProcessesThatWriteAtOnce) {
  constexpr int kKeys = 100;
  const auto all_come_whole = [](bool may_make) {
    bool whole = true;
    for (int key = 0; key < kKeys; ++key) {
      const std::string content(20'000, static_cast<char>(key));
      whole &= cached_on_disk("kernels", std::to_string(key),
                              [&] { return may_make ? content : ""; }) == content;
    }
    return whole;
  };
  const pid_t child = fork();
  if (child == 0) _exit(all_come_whole(true) ? 0 : 1);
  EXPECT_TRUE(all_come_whole(true));
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(all_come_whole(false));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "kernels"), {}), kKeys);
}

// In a container, a process has the number of the one that was killed before it.
TEST_F(DiskCache, AnEarlierWritersDraftIsNotInTheWay) {
  const std::string path = folder / "profile";
  std::ofstream(partial_path_for(path)) << "half";
  write_atomically(path, "all of it");
  EXPECT_EQ(fs::file_size(path), 9U);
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
