#include "stoker/ops/movement.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {

using experimental::as_operand;

Tensor copy(const Tensor& x, const Contract& contract) {
  return call<"copy">({&x}, nullptr, contract);
}
void copy_into(const Tensor& out, const Tensor& x, const Contract& contract) {
  call_into<"copy">(out, {&x}, nullptr, contract);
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
  return call<"embedding">({&table, &ids}, &options, contract);
}
void embedding_into(const Tensor& out, const Tensor& table, const Tensor& ids,
                    const EmbeddingOptions& options, const Contract& contract) {
  call_into<"embedding">(out, {&table, &ids}, &options, contract);
}

Tensor embedding(const PackedWeight& table, const Tensor& ids, const EmbeddingOptions& options,
                 const Contract& contract) {
  return call<"embedding">({&as_operand(table), &ids}, &options, contract);
}
void embedding_into(const Tensor& out, const PackedWeight& table, const Tensor& ids,
                    const EmbeddingOptions& options, const Contract& contract) {
  call_into<"embedding">(out, {&as_operand(table), &ids}, &options, contract);
}

void cache_write_at(const Tensor& dst, const Tensor& src, const Tensor& pos,
                    const CacheWriteOptions& options, const Contract& contract) {
  call<"cache_write_at">({&dst, &src, &pos}, &options, contract);
}

}  // namespace stoker
