#pragma once

#include <chrono>
#include <memory>
#include <string_view>

#include "stoker/tensor.hpp"

namespace stoker::train {

/// This process's link to the other ranks. All of them must make the same calls in the same order,
/// on dense tensors. Each call comes after the work that its tensor's device has been given.
class Collectives {
 public:
  using Seconds = std::chrono::duration<double>;

  Collectives() = default;
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }

  /// Begins to replace f32 `values` by their sum over the ranks. They must be left alone until
  /// `wait` returns, while the device is free for other work.
  virtual void start_all_reduce(const Tensor& values) = 0;
  virtual void wait() = 0;
  /// Fills `all` with each rank's `own` in turn.
  virtual void all_gather(const Tensor& all, const Tensor& own) = 0;
  /// Gives every rank the values of rank 0.
  virtual void broadcast(const Tensor& values) = 0;
  /// Ends a run that has succeeded. A process that exits without it takes the whole job down.
  virtual void finish() = 0;

 protected:
  /// Calls `is_done` until it holds. A rank that has frozen, or was cut off, makes this fail.
  template <class IsDone>
  static void poll(Seconds timeout, const IsDone& is_done) {
    const auto start = std::chrono::steady_clock::now();
    while (!is_done()) pause(std::chrono::steady_clock::now() - start, timeout);
  }

  int rank_ = 0;
  int ranks_ = 1;

 private:
  static void pause(Seconds waited, Seconds timeout);
};

inline std::size_t bytes_of(const Tensor& x) { return x.numel() * size_of(x.dtype()); }

/// For a process without peers.
std::unique_ptr<Collectives> work_alone();
/// The ranks that mpirun started with this process, if it did.
std::unique_ptr<Collectives> join_ranks(const Device& device, Collectives::Seconds timeout);

/// Takes tensors on any device, through host memory.
std::unique_ptr<Collectives> connect_mpi(Collectives::Seconds timeout);
/// Takes tensors on `device`. Gives back `hosts` if any rank lacks NCCL or a CUDA device.
std::unique_ptr<Collectives> upgrade_to_nccl(std::unique_ptr<Collectives> hosts,
                                             const Device& device, Collectives::Seconds timeout);

}  // namespace stoker::train
