#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "stoker/contract.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/scalar.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

/// The same elements, bit for bit. The result is dense; `out` may be any view.
Tensor copy(const Tensor& x, const Contract& contract = {});
void copy_into(const Tensor& out, const Tensor& x, const Contract& contract = {});

/// All are required, and count elements. A stride may be 0 or negative.
struct ContiguousOptions {
  std::optional<Dims> shape = {};
  std::optional<Dims> strides = {};
  std::optional<std::int64_t> offset = {};
};

/// A dense copy of a view into the elements of `x`, which are numbered in row-major order.
Tensor contiguous(const Tensor& x, const ContiguousOptions& options, const Contract& contract = {});
void contiguous_into(const Tensor& out, const Tensor& x, const ContiguousOptions& options,
                     const Contract& contract = {});

struct FillOptions {
  std::optional<Scalar> value = {};  ///< Required.
};

/// Sets every element of `x`, in place.
void fill(const Tensor& x, const FillOptions& options, const Contract& contract = {});

struct TransposeOptions {
  std::optional<std::int64_t> dim0 = {};  ///< Required.
  std::optional<std::int64_t> dim1 = {};  ///< Required.
};

/// A dense copy with two axes swapped. `Tensor::transpose` gives a view instead.
Tensor transpose(const Tensor& x, const TransposeOptions& options, const Contract& contract = {});
void transpose_into(const Tensor& out, const Tensor& x, const TransposeOptions& options,
                    const Contract& contract = {});

struct ConcatOptions {
  std::optional<std::int64_t> dim = {};  ///< Required.
};

/// One or more tensors, equal in shape off `dim`, end to end along it.
Tensor concat(const std::vector<Tensor>& pieces, const ConcatOptions& options,
              const Contract& contract = {});
void concat_into(const Tensor& out, const std::vector<Tensor>& pieces, const ConcatOptions& options,
                 const Contract& contract = {});

struct FlipOptions {
  std::optional<Dims> dims = {};  ///< Required.
};

Tensor flip(const Tensor& x, const FlipOptions& options, const Contract& contract = {});
void flip_into(const Tensor& out, const Tensor& x, const FlipOptions& options,
               const Contract& contract = {});

struct RollOptions {
  std::optional<std::int64_t> shift = {};  ///< Required.
  std::optional<std::int64_t> dim = {};    ///< Required.
};

/// Moves each element `shift` places on along `dim`. Those that pass the end come round again.
Tensor roll(const Tensor& x, const RollOptions& options, const Contract& contract = {});
void roll_into(const Tensor& out, const Tensor& x, const RollOptions& options,
               const Contract& contract = {});

struct TriangleOptions {
  std::int64_t diagonal = 0;
};

/// On the last two axes, keeps the elements with column - row >= diagonal, and zeroes the rest.
Tensor triu(const Tensor& x, const TriangleOptions& options = {}, const Contract& contract = {});
void triu_into(const Tensor& out, const Tensor& x, const TriangleOptions& options = {},
               const Contract& contract = {});
/// The same with column - row <= diagonal.
Tensor tril(const Tensor& x, const TriangleOptions& options = {}, const Contract& contract = {});
void tril_into(const Tensor& out, const Tensor& x, const TriangleOptions& options = {},
               const Contract& contract = {});

enum class PadMode : std::uint8_t {
  constant,   ///< v v | a b c | v v
  replicate,  ///< a a | a b c | c c
  reflect,    ///< c b | a b c | b a
  circular,   ///< b c | a b c | a b
};

struct PadWidths {
  std::int64_t before = 0;
  std::int64_t after = 0;
};

struct PadOptions {
  std::vector<PadWidths> pads = {};  ///< One for each axis, the first axis first.
  std::optional<PadMode> mode = {};  ///< Required.
  Scalar value = 0;                  ///< For `constant`.
};

Tensor pad(const Tensor& x, const PadOptions& options, const Contract& contract = {});
void pad_into(const Tensor& out, const Tensor& x, const PadOptions& options,
              const Contract& contract = {});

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
  // For nf4 alone, which requires the first two.
  Tensor absmax = {};
  std::optional<std::int64_t> block_size = {};
  bool low_first = false;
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

// The cache writes update `dst` in place, and `src` must not overlap it. A block that does not fit
// is an error. `convert` lets f32 values be rounded into an f16 or bf16 cache.

struct CacheWriteOptions {
  Dims start = {};  ///< Where the block begins; zeros if empty.
  bool convert = false;
};

void cache_write(const Tensor& dst, const Tensor& src, const CacheWriteOptions& options = {},
                 const Contract& contract = {});

struct CacheWriteAtOptions {
  std::optional<std::int64_t> dim = {};  ///< Required.
  Dims start = {};                       ///< On the other axes; zeros if empty.
  bool convert = false;
};

/// The block begins on `dim` at `pos`, a one-element index tensor that is read on the device.
void cache_write_at(const Tensor& dst, const Tensor& src, const Tensor& pos,
                    const CacheWriteAtOptions& options, const Contract& contract = {});

struct CacheWriteRingOptions {
  std::optional<std::int64_t> dim = {};      ///< Required.
  std::optional<std::int64_t> modulus = {};  ///< Required.
  Dims start = {};                           ///< On the other axes; zeros if empty.
  bool convert = false;
};

/// Slice j of `src` on `dim` goes to (pos + j) mod modulus.
void cache_write_ring(const Tensor& dst, const Tensor& src, const Tensor& pos,
                      const CacheWriteRingOptions& options, const Contract& contract = {});

struct PagedCacheWriteOptions {
  bool convert = false;
};

/// Token t of `src` [T, H, D] goes to slot slots[t] % P of page slots[t] / P of `dst`
/// [pages, P, H, D]. A slot that is named twice gets an unspecified mix of its tokens.
void paged_cache_write(const Tensor& dst, const Tensor& src, const Tensor& slots,
                       const PagedCacheWriteOptions& options = {}, const Contract& contract = {});

}  // namespace stoker
