// Hopper's copy engine, and the barriers that it reports to. One thread starts a whole copy.
#pragma once

#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/tensor_map.cuh"

namespace stoker::cuda {

/// Tells the compiler that the warp agrees on a value, which may then stay in a uniform register.
inline u32 agreed(u32 value) { return __shfl_sync(~0U, value, 0); }
inline bool agreed(bool value) { return __any_sync(~0U, value); }

/// A barrier in shared memory. It completes a phase each time that its count has arrived, and the
/// bytes that were announced have landed.
class PhaseBarrier {
 public:
  /// The block must synchronise before it uses the barrier.
  void begin(int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(count) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }
  void arrive_for(u32 count) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(count) : "memory");
  }
  /// Arrives, and announces bulk copies. A box counts whole, even if it leaves its tensor.
  void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }
  /// Arrives once this thread's `copy_async`s have landed.
  void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }
  /// Phases count from 0, and phase -1 is complete from the start.
  void await(int phase) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; "
        "@!done bra again; }" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }

  /// The same, without waiting.
  bool has_completed(int phase) const {
    u32 done;
    asm volatile(
        "{ .reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2; "
        "selp.u32 %0, 1, 0, done; }"
        : "=r"(done)
        : "r"(address()), "r"(phase & 1)
        : "memory");
    return done != 0;
  }

  u32 address() const { return shared_address(&state_); }

 private:
  u64 state_;
};

/// The barriers of kSlots buffers, through which numbered items pass in order.
template <int kSlots, int kBytesInSlot>
class Ring {
 public:
  static constexpr int kSlotBytes = kBytesInSlot;
  static constexpr int kBytes = kSlots * kSlotBytes;

  /// How many arrivals fill a slot, and how many releases empty it.
  void begin(int arrivals, int releases) {
    for (int slot = 0; slot < kSlots; ++slot) {
      filled_[slot].begin(arrivals);
      emptied_[slot].begin(releases);
    }
  }
  static u32 slot(u32 item) { return item % kSlots; }
  static u32 offset(u32 item) { return slot(item) * kSlotBytes; }

  void await_room(u32 item) const { emptied_[slot(item)].await(item / kSlots - 1); }
  PhaseBarrier& filled(u32 item) { return filled_[slot(item)]; }

  void await_item(u32 item) const { filled_[slot(item)].await(item / kSlots); }
  bool has_item(u32 item) const { return filled_[slot(item)].has_completed(item / kSlots); }
  void release(u32 item) { emptied_[slot(item)].arrive(); }

 private:
  PhaseBarrier filled_[kSlots];
  PhaseBarrier emptied_[kSlots];
};

inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts copying bytes to shared memory. Their count and both addresses are multiples of 16.
inline void load_bytes(void* target, const void* source, u32 bytes, PhaseBarrier& landed) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(landed.address())
      : "memory");
}

/// Weights are read once, so they should not push all else out of L2.
inline u64 streaming_policy() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

/// As `load_bytes`, for weights.
inline void stream_bytes(void* target, const void* source, u32 bytes, PhaseBarrier& landed) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(landed.address()), "l"(streaming_policy())
      : "memory");
}

// clang-format off
#define STOKER_BY_RANK(copy)                                    \
  static_assert(sizeof...(corner) >= 2 && sizeof...(corner) <= 5); \
  const int at[5]{int(corner)...};                              \
  if constexpr (sizeof...(corner) == 2) copy("2d", "%3,%4");    \
  if constexpr (sizeof...(corner) == 3) copy("3d", "%3,%4,%5"); \
  if constexpr (sizeof...(corner) == 4) copy("4d", "%3,%4,%5,%6"); \
  if constexpr (sizeof...(corner) == 5) copy("5d", "%3,%4,%5,%6,%7")
#define STOKER_BOX(barrier) "r"(shared_address(box)), "l"(&map), "r"(barrier), \
                            "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
#define STOKER_LOAD_BOX(rank, corner)                                                              \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" \
               " [%0], [%1, {" corner "}], [%2];" :: STOKER_BOX(landed.address()) : "memory")
#define STOKER_STORE_BOX(rank, corner)                                      \
  asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group" \
               " [%1, {" corner "}], [%0];" :: STOKER_BOX(0) : "memory")
// clang-format on

/// Starts copying a box to shared memory, where it is aligned to 128 bytes, or to eight rows if it
/// is swizzled. The corner's coordinates begin with the innermost.
template <class... Coordinates>
void load_box(void* box, const TensorMap& map, PhaseBarrier& landed, Coordinates... corner) {
  STOKER_BY_RANK(STOKER_LOAD_BOX);
}

/// The way back. Each thread that wrote the box calls `show_to_engines`, and a barrier follows.
template <class... Coordinates>
void store_box(const void* box, const TensorMap& map, Coordinates... corner) {
  STOKER_BY_RANK(STOKER_STORE_BOX);
}

/// Ends a batch of this thread's stores.
inline void close_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but the last `kPending` batches have left shared memory, as they must before it
/// is used again or the block ends.
template <int kPending = 0>
void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// Lets the copy engine and the warpgroups' products see what threads wrote to shared memory.
inline void show_to_engines() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace stoker::cuda
