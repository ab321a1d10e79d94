// Index tensors are i32, u32 or i64. An index that is negative or too large is an error.
#pragma once

#include <cstdint>
#include <optional>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

struct IndexOptions {
  std::optional<std::int64_t> dim = {};  ///< Required.
};

/// The slices of `x` on `dim` that the vector `idx` names.
Tensor index_select(const Tensor& x, const Tensor& idx, const IndexOptions& options,
                    const Contract& contract = {});
void index_select_into(const Tensor& out, const Tensor& x, const Tensor& idx,
                       const IndexOptions& options, const Contract& contract = {});

/// For each position of `idx`, the element of `x` there, with the coordinate `dim` set to the
/// index.
Tensor gather(const Tensor& x, const Tensor& idx, const IndexOptions& options,
              const Contract& contract = {});
void gather_into(const Tensor& out, const Tensor& x, const Tensor& idx, const IndexOptions& options,
                 const Contract& contract = {});

/// `base`, with slice j of `src` added to its slice idx[j] on `dim`. Repeated indices all count,
/// and a half type is rounded once.
Tensor index_add(const Tensor& base, const Tensor& idx, const Tensor& src,
                 const IndexOptions& options, const Contract& contract = {});
void index_add_into(const Tensor& out, const Tensor& base, const Tensor& idx, const Tensor& src,
                    const IndexOptions& options, const Contract& contract = {});

/// The same with an index for each element of `src`, which goes where `gather` would read.
Tensor scatter_add(const Tensor& base, const Tensor& idx, const Tensor& src,
                   const IndexOptions& options, const Contract& contract = {});
void scatter_add_into(const Tensor& out, const Tensor& base, const Tensor& idx, const Tensor& src,
                      const IndexOptions& options, const Contract& contract = {});

struct NonzeroResult {
  Tensor idx;    ///< i64 [numel]: the row-major positions in ascending order, and then zeros.
  Tensor count;  ///< i64 [1].
};

/// Where `x` is not zero. NaN counts, and -0 does not.
NonzeroResult nonzero(const Tensor& x, const Contract& contract = {});
void nonzero_into(const NonzeroResult& out, const Tensor& x, const Contract& contract = {});

}  // namespace stoker
