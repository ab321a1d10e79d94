#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "formats/stored_tensor.hpp"
#include "formats/value.hpp"

namespace stoker::formats {

/// Writes a GGUF file, which appears at its path whole or not at all.
class GgufWriter {
 public:
  explicit GgufWriter(std::string path);
  GgufWriter(const GgufWriter&) = delete;
  GgufWriter& operator=(const GgufWriter&) = delete;
  ~GgufWriter();

  /// Only the names, encodings and shapes of `tensors` count. Numbers take the types that llama.cpp
  /// insists on: u32, i32 in a list, and f32.
  void write_header(const Value::Map& metadata, std::span<const StoredTensor> tensors);
  /// Once for each tensor, in the header's order.
  void write_tensor(std::string_view bytes) { append_padded(bytes); }
  /// Gives the file's size.
  std::int64_t publish();

 private:
  void append_padded(std::string_view bytes);

  std::string path_;
  std::string partial_path_;
  int descriptor_ = -1;
  bool nameless_ = true;
  std::int64_t size_ = 0;
};

}  // namespace stoker::formats
