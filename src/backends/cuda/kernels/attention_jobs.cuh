// How a block that stays on its multiprocessor gets its work. One warp plans each job while the
// last is still being copied, since a plan takes as long as several tiles do.
#pragma once

#include "backends/cuda/kernels/warpgroup.cuh"

namespace stoker::cuda {

/// A block numbers its jobs from 0.
template <class Job>
class JobQueue {
 public:
  /// `readers` warps release each job.
  void begin(int readers) {
    ring_.begin(1, readers);
    wanted_.begin(1);
  }

  // For the planner's warp.

  Job& await_blank(u32 number) {
    if (number > 0) wanted_.await(number - 1);
    ring_.await_room(number);
    return jobs_[ring_.slot(number)];
  }
  /// The index of a tile that no block has had, or one past them all. A block begins with its own
  /// number, and draws after each tile. So the count wraps to 0 with the last.
  static u32 draw(u32* count, u32 tiles) {
    if (gridDim.x == tiles) return tiles;
    return agreed(lane() == 0 ? gridDim.x + atomicInc(count, tiles - 1) : 0);
  }
  void publish(u32 number) {
    __syncwarp();
    if (lane() == 0) ring_.filled(number).arrive();
  }

  /// One thread calls it before it copies each of a job's steps, of which there is at least one.
  /// Drawing any sooner would spoil the balance between the blocks.
  void pace(int step, int steps) {
    if (step == max(steps - kLead, 0)) wanted_.arrive();
  }

  // For the readers.

  const Job& await(u32 number) const {
    ring_.await_item(number);
    return (*this)[number];
  }
  const Job& operator[](u32 number) const { return jobs_[ring_.slot(number)]; }
  void release(u32 number) {
    __syncwarp();
    if (lane() == 0) ring_.release(number);
  }

 private:
  static constexpr int kSlots = 4;
  static constexpr int kLead = 4;

  Ring<kSlots, sizeof(Job)> ring_;
  PhaseBarrier wanted_;
  Job jobs_[kSlots];
};

}  // namespace stoker::cuda
