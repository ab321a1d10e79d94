#include "stoker/packed_weight.hpp"

#include "core/fail.hpp"
#include "core/storage.hpp"

namespace stoker {

using detail::Storage;
using detail::TensorAccess;
using experimental::Packing;

const Tensor& experimental::as_operand(const PackedWeight& weight) {
  return TensorAccess::operand(weight);
}

std::optional<Packing> experimental::packing_of(const Tensor& operand) {
  return operand.defined() ? detail::storage_of(operand).packing : std::nullopt;
}

std::optional<Format> PackedWeight::format() const {
  return experimental::packing_of(operand_).value_or(Packing{}).format;
}

std::size_t PackedWeight::bytes() const {
  return operand_.defined() ? detail::storage_of(operand_).bytes : 0;
}

PackedWeight PackedWeight::transposed() const {
  const Packing packing = experimental::packing_of(operand_).value_or(Packing{});
  require(!packing.format, "a quantised weight is already a table; it has no transpose");
  const Device& handle = device();
  const auto storage = Storage::alias(TensorAccess::storage(operand_), handle);
  storage->packing = Packing{.transposed = !packing.transposed};
  return PackedWeight(TensorAccess::rebased(operand_.transpose(0, 1), storage));
}

}  // namespace stoker
