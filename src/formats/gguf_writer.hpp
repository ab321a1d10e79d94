#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/atomic_file.hpp"
#include "formats/stored_tensor.hpp"
#include "formats/value.hpp"

namespace stoker::formats {

/// Writes a GGUF file, which appears at its path whole or not at all.
class GgufWriter {
 public:
  explicit GgufWriter(const std::string& path) : file_(path) {}

  /// Only the names, encodings and shapes of `tensors` count. Numbers take the types that llama.cpp
  /// insists on: u32, i32 in a list, and f32.
  void write_header(const Value::Map& metadata, std::span<const StoredTensor> tensors);
  /// Once for each tensor, in the header's order.
  void write_tensor(std::string_view bytes) { append_padded(bytes); }
  /// Gives the file's size.
  std::int64_t publish() { return file_.publish(); }

 private:
  void append_padded(std::string_view bytes);

  AtomicFile file_;
};

}  // namespace stoker::formats
