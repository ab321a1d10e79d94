#include "harness.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "core/fail.hpp"

namespace stoker::fuzz {

std::string as_file(std::string_view content) {
  static const int file = memfd_create("input", 0);
  const auto size = std::ssize(content);
  expect(ftruncate(file, size) == 0 && pwrite(file, content.data(), size, 0) == size,
         "the input is written");
  return text("/proc/self/fd/{}", file);
}

std::string draft_path() {
  return std::filesystem::temp_directory_path() / text("stoker-seed-{}", getpid());
}

std::string take_draft() {
  std::ifstream file(draft_path(), std::ios::binary);
  std::filesystem::remove(draft_path());
  return {std::istreambuf_iterator(file), {}};
}

void expect(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

}  // namespace stoker::fuzz

/// Puts the seeds into the corpus, if the last argument is its folder.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  if (!is_directory(corpus)) return 0;
  for (int index = 0; const std::string& seed : stoker::fuzz::seeds()) {
    stoker::fuzz::parse(seed);  // A seed that is refused would leave most of the parser untried.
    std::ofstream(corpus / stoker::text("seed-{}", index++), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  try {
    stoker::fuzz::parse({reinterpret_cast<const char*>(bytes), size});
  } catch (const stoker::Error& error) {
    stoker::fuzz::expect(*error.what() != '\0', "a refusal gives its reason");
  }
  return 0;
}
