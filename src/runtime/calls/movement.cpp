#include "stoker/ops/movement.hpp"

#include "runtime/calls/call.hpp"
#include "stoker/ops/indexing.hpp"

namespace stoker {
namespace {

std::vector<const Tensor*> addresses_of(const std::vector<Tensor>& tensors) {
  std::vector<const Tensor*> addresses(tensors.size());
  std::ranges::transform(tensors, addresses.begin(), [](const Tensor& x) { return &x; });
  return addresses;
}

}  // namespace

using experimental::as_operand;

Tensor copy(const Tensor& x, const Contract& contract) {
  return call<"copy">({&x}, nullptr, contract);
}
void copy_into(const Tensor& out, const Tensor& x, const Contract& contract) {
  call_into<"copy">(out, {&x}, nullptr, contract);
}

Tensor contiguous(const Tensor& x, const ContiguousOptions& options, const Contract& contract) {
  return call<"contiguous">({&x}, &options, contract);
}
void contiguous_into(const Tensor& out, const Tensor& x, const ContiguousOptions& options,
                     const Contract& contract) {
  call_into<"contiguous">(out, {&x}, &options, contract);
}

void fill(const Tensor& x, const FillOptions& options, const Contract& contract) {
  call<"fill">({&x}, &options, contract);
}

Tensor transpose(const Tensor& x, const TransposeOptions& options, const Contract& contract) {
  return call<"transpose">({&x}, &options, contract);
}
void transpose_into(const Tensor& out, const Tensor& x, const TransposeOptions& options,
                    const Contract& contract) {
  call_into<"transpose">(out, {&x}, &options, contract);
}

Tensor concat(const std::vector<Tensor>& pieces, const ConcatOptions& options,
              const Contract& contract) {
  Tensor out;
  call_many<"concat">({&out, 1}, addresses_of(pieces), &options, contract);
  return out;
}
void concat_into(const Tensor& out, const std::vector<Tensor>& pieces, const ConcatOptions& options,
                 const Contract& contract) {
  Tensor outputs[]{out};
  call_many_into<"concat">(outputs, addresses_of(pieces), &options, contract);
}

Tensor flip(const Tensor& x, const FlipOptions& options, const Contract& contract) {
  return call<"flip">({&x}, &options, contract);
}
void flip_into(const Tensor& out, const Tensor& x, const FlipOptions& options,
               const Contract& contract) {
  call_into<"flip">(out, {&x}, &options, contract);
}

Tensor roll(const Tensor& x, const RollOptions& options, const Contract& contract) {
  return call<"roll">({&x}, &options, contract);
}
void roll_into(const Tensor& out, const Tensor& x, const RollOptions& options,
               const Contract& contract) {
  call_into<"roll">(out, {&x}, &options, contract);
}

Tensor triu(const Tensor& x, const TriangleOptions& options, const Contract& contract) {
  return call<"triu">({&x}, &options, contract);
}
void triu_into(const Tensor& out, const Tensor& x, const TriangleOptions& options,
               const Contract& contract) {
  call_into<"triu">(out, {&x}, &options, contract);
}

Tensor tril(const Tensor& x, const TriangleOptions& options, const Contract& contract) {
  return call<"tril">({&x}, &options, contract);
}
void tril_into(const Tensor& out, const Tensor& x, const TriangleOptions& options,
               const Contract& contract) {
  call_into<"tril">(out, {&x}, &options, contract);
}

Tensor pad(const Tensor& x, const PadOptions& options, const Contract& contract) {
  return call<"pad">({&x}, &options, contract);
}
void pad_into(const Tensor& out, const Tensor& x, const PadOptions& options,
              const Contract& contract) {
  call_into<"pad">(out, {&x}, &options, contract);
}

Tensor cast(const Tensor& x, const CastOptions& options, const Contract& contract) {
  return call<"cast">({&x}, &options, contract);
}
void cast_into(const Tensor& out, const Tensor& x, const CastOptions& options,
               const Contract& contract) {
  call_into<"cast">(out, {&x}, &options, contract);
}

Tensor embedding(const Tensor& table, const Tensor& ids, const EmbeddingOptions& options,
                 const Contract& contract) {
  return call<"embedding">({&table, &ids, &options.absmax}, &options, contract);
}
void embedding_into(const Tensor& out, const Tensor& table, const Tensor& ids,
                    const EmbeddingOptions& options, const Contract& contract) {
  call_into<"embedding">(out, {&table, &ids, &options.absmax}, &options, contract);
}

Tensor embedding(const PackedWeight& table, const Tensor& ids, const EmbeddingOptions& options,
                 const Contract& contract) {
  return call<"embedding">({&as_operand(table), &ids, &options.absmax}, &options, contract);
}
void embedding_into(const Tensor& out, const PackedWeight& table, const Tensor& ids,
                    const EmbeddingOptions& options, const Contract& contract) {
  call_into<"embedding">(out, {&as_operand(table), &ids, &options.absmax}, &options, contract);
}

Tensor index_select(const Tensor& x, const Tensor& idx, const IndexOptions& options,
                    const Contract& contract) {
  return call<"index_select">({&x, &idx}, &options, contract);
}
void index_select_into(const Tensor& out, const Tensor& x, const Tensor& idx,
                       const IndexOptions& options, const Contract& contract) {
  call_into<"index_select">(out, {&x, &idx}, &options, contract);
}

Tensor gather(const Tensor& x, const Tensor& idx, const IndexOptions& options,
              const Contract& contract) {
  return call<"gather">({&x, &idx}, &options, contract);
}
void gather_into(const Tensor& out, const Tensor& x, const Tensor& idx, const IndexOptions& options,
                 const Contract& contract) {
  call_into<"gather">(out, {&x, &idx}, &options, contract);
}

Tensor index_add(const Tensor& base, const Tensor& idx, const Tensor& src,
                 const IndexOptions& options, const Contract& contract) {
  return call<"index_add">({&base, &idx, &src}, &options, contract);
}
void index_add_into(const Tensor& out, const Tensor& base, const Tensor& idx, const Tensor& src,
                    const IndexOptions& options, const Contract& contract) {
  call_into<"index_add">(out, {&base, &idx, &src}, &options, contract);
}

Tensor scatter_add(const Tensor& base, const Tensor& idx, const Tensor& src,
                   const IndexOptions& options, const Contract& contract) {
  return call<"scatter_add">({&base, &idx, &src}, &options, contract);
}
void scatter_add_into(const Tensor& out, const Tensor& base, const Tensor& idx, const Tensor& src,
                      const IndexOptions& options, const Contract& contract) {
  call_into<"scatter_add">(out, {&base, &idx, &src}, &options, contract);
}

NonzeroResult nonzero(const Tensor& x, const Contract& contract) {
  Tensor outputs[2];
  call_many<"nonzero">(outputs, InputList{&x}, nullptr, contract);
  return {outputs[0], outputs[1]};
}
void nonzero_into(const NonzeroResult& out, const Tensor& x, const Contract& contract) {
  Tensor outputs[]{out.idx, out.count};
  call_many_into<"nonzero">(outputs, InputList{&x}, nullptr, contract);
}

void cache_write(const Tensor& dst, const Tensor& src, const CacheWriteOptions& options,
                 const Contract& contract) {
  call<"cache_write">({&dst, &src}, &options, contract);
}

void cache_write_at(const Tensor& dst, const Tensor& src, const Tensor& pos,
                    const CacheWriteAtOptions& options, const Contract& contract) {
  call<"cache_write_at">({&dst, &src, &pos}, &options, contract);
}

void cache_write_ring(const Tensor& dst, const Tensor& src, const Tensor& pos,
                      const CacheWriteRingOptions& options, const Contract& contract) {
  call<"cache_write_ring">({&dst, &src, &pos}, &options, contract);
}

void paged_cache_write(const Tensor& dst, const Tensor& src, const Tensor& slots,
                       const PagedCacheWriteOptions& options, const Contract& contract) {
  call<"paged_cache_write">({&dst, &src, &slots}, &options, contract);
}

}  // namespace stoker
