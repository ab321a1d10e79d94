#include "models/stager.hpp"

#include <algorithm>
#include <utility>

#include "stoker/ops/movement.hpp"
#include "stoker/ops/quant.hpp"

namespace stoker::models {
namespace {

using formats::Encoding;
using formats::StoredTensor;

/// Enough work for every thread, and only 4 MB in f32.
constexpr std::int64_t kPieceWeights = 1 << 20;

std::int64_t rows_of(const StoredTensor& tensor) {
  return tensor.shape.size() == 1 ? 1 : tensor.shape[0];
}

std::int64_t row_bytes(Encoding encoding, std::int64_t columns) {
  const BlockSize block = formats::block_size(encoding);
  return columns / block.weights * block.bytes;
}

void convert_into(const Tensor& out, Encoding to, const Tensor& piece, Encoding from) {
  const auto* stored = std::get_if<Format>(&from);
  const Tensor values = stored != nullptr ? dequantize(piece, {.format = *stored}) : piece;
  if (const auto* format = std::get_if<Format>(&to)) {
    quantize_into(out, values, {.format = *format});
  } else {
    cast_into(out, values, {.to = out.dtype()});
  }
}

}  // namespace

Stager::Stager(const Device& device, std::function<void(std::int64_t)> on_read)
    : host_(device.info().backend == Backend::cpu ? device : Device::open("cpu")),
      on_read_(std::move(on_read)) {}

Tensor Stager::stage(std::span<const StoredTensor> parts, Encoding encoding) {
  std::int64_t rows = 0;
  for (const StoredTensor& part : parts) rows += rows_of(part);
  Tensor matrix = matrix_in(staged_, encoding, rows, parts.front().shape[-1]);
  for (std::int64_t row = 0; const StoredTensor& part : parts) {
    read_into(matrix.slice(0, row, row + rows_of(part)), encoding, part);
    row += rows_of(part);
  }
  return matrix;
}

Tensor Stager::matrix_in(Buffer& buffer, Encoding encoding, std::int64_t rows,
                         std::int64_t columns) const {
  if (const std::int64_t size = rows * row_bytes(encoding, columns); size > buffer.size) {
    buffer = {};  // So that the old and the new are never held together.
    buffer = {std::make_unique_for_overwrite<std::byte[]>(static_cast<std::size_t>(size)), size};
  }
  if (const auto* dtype = std::get_if<DType>(&encoding)) {
    return Tensor::wrap(host_, *dtype, {rows, columns}, buffer.bytes.get());
  }
  return Tensor::wrap(host_, DType::u8, {rows, row_bytes(encoding, columns)}, buffer.bytes.get());
}

void Stager::read_into(const Tensor& out, Encoding encoding, const StoredTensor& part) {
  const std::int64_t columns = part.shape[-1];
  const std::int64_t stride = row_bytes(part.encoding, columns);
  const std::int64_t step = std::max<std::int64_t>(1, kPieceWeights / columns);
  const bool converts = part.encoding != encoding;
  for (std::int64_t row = 0; row < rows_of(part); row += step) {
    const std::int64_t rows = std::min(step, rows_of(part) - row);
    const Tensor target = out.slice(0, row, row + rows);
    const Tensor piece = converts ? matrix_in(piece_, part.encoding, rows, columns) : target;
    part.file->read(part.offset + row * stride, rows * stride, piece.data());
    if (converts) convert_into(target, encoding, piece, part.encoding);
    on_read_(rows * stride);
  }
}

}  // namespace stoker::models
