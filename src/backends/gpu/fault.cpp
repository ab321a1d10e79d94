#include "backends/gpu/fault.hpp"

#include <array>
#include <atomic>

#include "core/fail.hpp"

namespace stoker::gpu {

void raise_if_set(Fault& word) {
  static constexpr auto kMessages = std::to_array<std::string_view>(
      {"", "embedding: an id is out of range for the table",
       "cache_write_at: pos is out of range: the block does not fit there",
       "rope: a position is out of range for the tables",
       "attention: kv_len is out of range for the cache",
       "sample: a temperature, top_k or top_p is out of range"});
  const Fault fault = std::atomic_ref(word).exchange(Fault::none);
  if (fault == Fault::none) return;
  fail(ErrorCode::out_of_range, "{}", kMessages.at(static_cast<std::size_t>(fault)));
}

}  // namespace stoker::gpu
