#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "formats/stored_tensor.hpp"
#include "stoker/tensor.hpp"

namespace stoker::models {

/// Reads stored tensors into host memory, and converts them a piece at a time on the way. It
/// brings its own memory, because a device's pool would hold on to it after loading.
class Stager {
 public:
  /// `on_read` is told of each number of bytes that has been read.
  Stager(const Device& device, std::function<void(std::int64_t)> on_read);

  /// The rows of `parts`, which have one width, as a matrix on the host: u8 for a format. The next
  /// call overwrites it.
  Tensor stage(std::span<const formats::StoredTensor> parts, formats::Encoding encoding);

  /// Gives back the memory that the largest tensor so far has needed.
  void shrink() { staged_ = {}; }

 private:
  struct Buffer {
    std::unique_ptr<std::byte[]> bytes;
    std::int64_t size = 0;
  };

  Tensor matrix_in(Buffer& buffer, formats::Encoding encoding, std::int64_t rows,
                   std::int64_t columns) const;
  void read_into(const Tensor& out, formats::Encoding encoding, const formats::StoredTensor& part);

  Device host_;
  std::function<void(std::int64_t)> on_read_;
  Buffer staged_;
  Buffer piece_;
};

}  // namespace stoker::models
