#pragma once

#include <cstdint>
#include <span>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

/// An option that is a tensor has one element, which is read on the device.
struct AdamWOptions {
  ScalarOrTensor<double> lr = {};  ///< Required. A tensor has any float dtype.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
  ScalarOrTensor<std::int64_t> step = {};  ///< Required, and counts from 1. Or an index tensor.
  /// Multiplies the gradient first, as clipping does. A tensor has any float dtype.
  ScalarOrTensor<double> grad_scale = {};
};

/// A parameter with its gradient and state, all of one shape.
struct AdamWTensors {
  Tensor p;
  Tensor g;  ///< Has p's dtype, or a half type where p is f32.
  Tensor m;  ///< Has p's dtype, or f32 where p is a half type.
  Tensor v;  ///< Has m's dtype.
  /// Optional, where p is f32: a half tensor that receives the new p in the same pass.
  Tensor rounded = {};
};

/// One step of AdamW, which updates `p`, `m` and `v` in place.
void adamw_update(const Tensor& p, const Tensor& g, const Tensor& m, const Tensor& v,
                  const AdamWOptions& options, const Contract& contract = {});
/// The same for many parameters, all checked before any is changed. Neighbours that are dense and
/// agree in their dtypes share one launch.
void adamw_update(std::span<const AdamWTensors> parameters, const AdamWOptions& options,
                  const Contract& contract = {});

}  // namespace stoker
