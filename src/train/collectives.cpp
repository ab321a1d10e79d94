#include "train/collectives.hpp"

#include <cstdlib>
#include <thread>

#include "core/fail.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::train {
namespace {

using namespace std::chrono_literals;

class Alone final : public Collectives {
 public:
  [[nodiscard]] std::string_view name() const override { return "none"; }
  void start_all_reduce(const Tensor& /*values*/) override {}
  void wait() override {}
  void all_gather(const Tensor& all, const Tensor& own) override {
    copy_into(all.reshape(own.shape()), own);
  }
  void broadcast(const Tensor& /*values*/) override {}
  void finish() override {}
};

long count_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::strtol(value, nullptr, 10) : 0;
}

}  // namespace

void Collectives::pause(Seconds waited, Seconds timeout) {
  if (waited > timeout) {
    fail(ErrorCode::io, "another rank has not answered for {:g} s", timeout.count());
  }
  // Polling is what moves MPI's data, so only a long wait is worth sleeping through.
  if (waited < 1s) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(20us);
  }
}

std::unique_ptr<Collectives> work_alone() { return std::make_unique<Alone>(); }

std::unique_ptr<Collectives> join_ranks(const Device& device, Collectives::Seconds timeout) {
  const long ranks = count_in("OMPI_COMM_WORLD_SIZE");
  if (ranks == 0 && count_in("PMI_SIZE") > 1) {
    fail(ErrorCode::unsupported, "these ranks were not started by Open MPI; use its mpirun");
  }
  if (ranks == 0) return work_alone();
  return upgrade_to_nccl(ranks > 1 ? connect_mpi(timeout) : work_alone(), device, timeout);
}

}  // namespace stoker::train
