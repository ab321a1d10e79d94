#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "stoker/experimental/sample.hpp"

namespace stoker::verification {

enum class Arrangement : std::uint8_t {
  dense,
  misaligned,  ///< Dense, but one element past an aligned address.
  padded,      ///< Dense rows with gaps between them.
  transposed,  ///< The last two axes are swapped in memory.
  scattered,   ///< Every axis has gaps and runs backwards.
};

std::string_view to_string(Arrangement arrangement);

/// An array in its dtype's own bits, row-major. An output has no bytes.
struct Encoded {
  DType dtype = DType::f32;
  Dims shape = {};
  std::vector<std::byte> bytes = {};
};

Encoded encode(const experimental::Array& array);

/// An array on a device, in a buffer whose other bytes are guards. They read as NaN in every float
/// dtype, and so does an element that was given no value.
class Placed {
 public:
  Placed(const Encoded& array, Arrangement arrangement, const Device& device);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

  struct Contents {
    std::vector<std::byte> elements;  ///< Row-major.
    bool guards_intact = true;
  };
  [[nodiscard]] Contents fetch() const;
  [[nodiscard]] bool unchanged() const;

 private:
  [[nodiscard]] std::vector<std::byte> read_buffer() const;

  /// Where each element lies in the buffer, in bytes.
  std::vector<std::size_t> offsets_;
  std::vector<std::byte> original_;
  Tensor buffer_;
  Tensor tensor_;
};

}  // namespace stoker::verification
