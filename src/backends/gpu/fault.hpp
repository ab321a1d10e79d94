// NVRTC compiles this file too.
#pragma once

namespace stoker::gpu {

/// A bad value in a tensor. A kernel stores it in host memory, for the next synchronisation.
// NOLINTNEXTLINE(performance-enum-size): a word, which every GPU can store
enum class Fault : unsigned { none, embedding, cache_write_at, rope, attention, sample };

/// Clears the word, and throws what it held.
void raise_if_set(Fault& word);

}  // namespace stoker::gpu
