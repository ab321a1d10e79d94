#pragma once

#include <cstdint>
#include <optional>

#include "stoker/contract.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

/// The same elements, bit for bit. The result is dense; `out` may be any view.
Tensor copy(const Tensor& x, const Contract& contract = {});
void copy_into(const Tensor& out, const Tensor& x, const Contract& contract = {});

struct CastOptions {
  std::optional<DType> to = {};  ///< Required.
  bool saturate = false;         ///< To f8e4m3: overflow gives 448 in place of NaN.
};

/// Floats round to nearest even. Floats become integers by truncation and clamping, with NaN as 0.
/// Integers become narrower integers by wrapping.
Tensor cast(const Tensor& x, const CastOptions& options, const Contract& contract = {});
void cast_into(const Tensor& out, const Tensor& x, const CastOptions& options,
               const Contract& contract = {});

struct EmbeddingOptions {
  std::optional<Format> format = {};  ///< Of a quantised table. A packed table knows its own.
  std::optional<DType> to = {};       ///< What a quantised table decodes to; f32 if absent.
};

/// The rows of `table` [V, D] that `ids` [...] name, as [..., D].
Tensor embedding(const Tensor& table, const Tensor& ids, const EmbeddingOptions& options = {},
                 const Contract& contract = {});
Tensor embedding(const PackedWeight& table, const Tensor& ids, const EmbeddingOptions& options = {},
                 const Contract& contract = {});
void embedding_into(const Tensor& out, const Tensor& table, const Tensor& ids,
                    const EmbeddingOptions& options = {}, const Contract& contract = {});
void embedding_into(const Tensor& out, const PackedWeight& table, const Tensor& ids,
                    const EmbeddingOptions& options = {}, const Contract& contract = {});

struct CacheWriteOptions {
  std::int64_t dim = 0;
  Dims start = {};       ///< Where the block begins on the other axes; zeros if empty.
  bool convert = false;  ///< Lets f32 values be rounded into an f16 or bf16 cache.
};

/// Copies `src` into `dst`, beginning on `dim` at `pos`, a one-element index tensor that is read
/// on the device. A block that does not fit is an error.
void cache_write_at(const Tensor& dst, const Tensor& src, const Tensor& pos,
                    const CacheWriteOptions& options, const Contract& contract = {});

}  // namespace stoker
