#include "backends/gpu/fault.hpp"

#include <array>
#include <atomic>

#include "core/fail.hpp"

namespace stoker::gpu {

void raise_if_set(Fault& word) {
  static constexpr auto kMessages = std::to_array<std::string_view>(
      {"", "remainder: an integer divisor is 0", "embedding: an id is out of range for the table",
       "index_select: an index is out of range for x", "gather: an index is out of range for x",
       "index_add: an index is out of range for base",
       "scatter_add: an index is out of range for base",
       "embedding_backward: an id is out of range for the vocabulary",
       "cross_entropy: a target is out of range for the logits",
       "adamw_update: step is out of range: it counts from 1",
       "cache_write_at: pos is out of range: the block does not fit there",
       "cache_write_ring: pos is out of range: it is negative",
       "paged_cache_write: a slot is out of range for the pages",
       "matmul_rows: rows is out of range for a", "rope: a position is out of range for the tables",
       "attention: kv_len is out of range for the cache",
       "paged_attention: a length or a needed table entry is out of range",
       "sample: a temperature, top_k or top_p is out of range"});
  const Fault fault = std::atomic_ref(word).exchange(Fault::none);
  if (fault == Fault::none) return;
  fail(ErrorCode::out_of_range, "{}", kMessages.at(static_cast<std::size_t>(fault)));
}

}  // namespace stoker::gpu
