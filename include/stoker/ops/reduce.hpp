#pragma once

#include <cstdint>
#include <optional>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

struct ReduceOptions {
  Dims dims = {};  ///< Required: one or more distinct axes, in any order.
  bool keepdim = false;
};

/// Integers give i64. Over an empty axis it is 0.
Tensor sum(const Tensor& x, const ReduceOptions& options, const Contract& contract = {});
void sum_into(const Tensor& out, const Tensor& x, const ReduceOptions& options,
              const Contract& contract = {});

/// Over an empty axis it is NaN.
Tensor mean(const Tensor& x, const ReduceOptions& options, const Contract& contract = {});
void mean_into(const Tensor& out, const Tensor& x, const ReduceOptions& options,
               const Contract& contract = {});

// Any NaN gives NaN. An empty axis is an error.
Tensor amax(const Tensor& x, const ReduceOptions& options, const Contract& contract = {});
void amax_into(const Tensor& out, const Tensor& x, const ReduceOptions& options,
               const Contract& contract = {});
Tensor amin(const Tensor& x, const ReduceOptions& options, const Contract& contract = {});
void amin_into(const Tensor& out, const Tensor& x, const ReduceOptions& options,
               const Contract& contract = {});

struct ArgReduceOptions {
  std::optional<std::int64_t> dim = {};  ///< Required.
  bool keepdim = false;
};

// Both give i64: the first NaN if there is one, else the lowest index among ties.
Tensor argmax(const Tensor& x, const ArgReduceOptions& options, const Contract& contract = {});
void argmax_into(const Tensor& out, const Tensor& x, const ArgReduceOptions& options,
                 const Contract& contract = {});
Tensor argmin(const Tensor& x, const ArgReduceOptions& options, const Contract& contract = {});
void argmin_into(const Tensor& out, const Tensor& x, const ArgReduceOptions& options,
                 const Contract& contract = {});

struct ToShapeOptions {
  std::optional<Dims> shape = {};  ///< Required. It must broadcast to x's.
};

// Both undo a broadcast: they reduce each axis where `shape` is 1 or missing.
Tensor sum_to_shape(const Tensor& x, const ToShapeOptions& options, const Contract& contract = {});
void sum_to_shape_into(const Tensor& out, const Tensor& x, const ToShapeOptions& options,
                       const Contract& contract = {});
Tensor amax_to_shape(const Tensor& x, const ToShapeOptions& options, const Contract& contract = {});
void amax_to_shape_into(const Tensor& out, const Tensor& x, const ToShapeOptions& options,
                        const Contract& contract = {});

struct CumsumOptions {
  std::optional<std::int64_t> dim = {};  ///< Required.
};

/// Inclusive. Integers give i64. The output may be exactly x.
Tensor cumsum(const Tensor& x, const CumsumOptions& options, const Contract& contract = {});
void cumsum_into(const Tensor& out, const Tensor& x, const CumsumOptions& options,
                 const Contract& contract = {});

}  // namespace stoker
