// NVRTC compiles this file too.
#pragma once

namespace stoker::gpu {

/// A bad value in a tensor. A kernel stores it in host memory, for the next synchronisation.
// NOLINTNEXTLINE(performance-enum-size): a word, which every GPU can store
enum class Fault : unsigned {
  none,
  remainder,
  embedding,
  index_select,
  gather,
  index_add,
  scatter_add,
  embedding_backward,
  cross_entropy,
  adamw_update,
  cache_write_at,
  cache_write_ring,
  paged_cache_write,
  matmul_rows,
  rope,
  attention,
  paged_attention,
  sample
};

/// Clears the word, and throws what it held.
void raise_if_set(Fault& word);

}  // namespace stoker::gpu
