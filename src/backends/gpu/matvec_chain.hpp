// A token's decode is mostly products of one row, with small calls between them that each cost a
// launch. This finds the calls that a product's own launch can take on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "backends/gpu/fault.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/experimental/kernel.hpp"

namespace stoker::gpu {

/// Every operand but the cache is dense, and all values have the dtype of the product's x.
struct MatvecChain {
  /// How many of `launches`, from the first, make a chain. Each must be one that `takes` accepts.
  static std::size_t reach(std::span<const experimental::Launch> launches,
                           bool (*takes)(const experimental::Launch&));

  MatvecChain() = default;
  /// Of calls that `reach` has counted.
  explicit MatvecChain(std::span<const experimental::Call> calls);

  /// rms_norm or add_rms_norm, with a weight, whose y is the product's x.
  const experimental::Call* norm = nullptr;
  /// matmul, matmul_bias or matmul_quant, with one row of x and a packed weight.
  const experimental::Call* product = nullptr;
  /// A formula in f32, of the first and the second half of the product.
  const experimental::Call* gate = nullptr;
  /// Instead of that, a rope of the product's first heads, whole and in place, at one position.
  const experimental::Call* rope = nullptr;
  /// After a rope, a write of some of the product into a cache.
  const experimental::Call* cache_write = nullptr;
};

/// Where a chain's cache write puts the product. For e below `count`, element `first + e` goes to
/// `index * index_step + e / run * run_step + e % run`.
struct CachedElements {
  /// Nothing if the write is not of that form.
  static std::optional<CachedElements> of(const experimental::Call& write, const Tensor& product);

  std::byte* cache;
  DType dtype;
  std::int64_t first, count, run, run_step;
  const Tensor* index;  ///< One element, which must lie in [0, last_index].
  std::int64_t last_index, index_step;
  Fault fault;
};

}  // namespace stoker::gpu
