#include "dispatch/rows.hpp"

#include "core/layout.hpp"

namespace stoker {

using experimental::Layouts;

void add_rows(experimental::Table& table, const experimental::Kernel& row,
              const std::function<bool(const experimental::Signature&)>& takes) {
  const experimental::Operator& op = table.find(row.op);
  for (const experimental::Signature& dtypes : op.signatures) {
    if (takes && !takes(dtypes)) continue;
    experimental::Kernel typed = row;
    typed.dtypes = dtypes;
    if (row.guarantee && op.error_limit) {
      typed.guarantee->error = op.error_limit(dtypes);
      typed.guarantee->error.rounds_activations = row.guarantee->error.rounds_activations;
    }
    table.add(std::move(typed));
  }
}

bool fits(Layouts layouts, const Tensor& operand) {
  if (layouts == Layouts::strided || operand.numel() == 0) return true;
  if (operand.dtype() != DType::u8) {
    return layouts == Layouts::dense ? operand.is_dense() : has_dense_rows(operand);
  }
  // Bytes may be quantised blocks, whose f16 scales must be aligned.
  if (operand.is_dense()) return reinterpret_cast<std::uintptr_t>(operand.data()) % 2 == 0;
  return layouts == Layouts::rows && rows_aligned(operand, 2);
}

}  // namespace stoker
