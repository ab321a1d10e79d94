// Collectives through Open MPI. Its few names are declared here so that building needs no MPI.
#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/shared_library.hpp"
#include "train/collectives.hpp"

namespace stoker::train {
namespace {

/// A communicator, datatype, operation, error handler or request.
using Handle = void*;

struct MpiApi {
  static constexpr int kThreadSerialized = 2;
  static constexpr std::size_t kMaxErrorString = 256;

  SharedLibrary library{{"libmpi.so.40"}, "Open MPI (libmpi.so.40) is not on the loader's path"};

  void* in_place = reinterpret_cast<void*>(1);
  Handle world = library["ompi_mpi_comm_world"].address;
  Handle errors_return = library["ompi_mpi_errors_return"].address;
  Handle byte = library["ompi_mpi_byte"].address;
  Handle f32 = library["ompi_mpi_float"].address;
  Handle sum = library["ompi_mpi_op_sum"].address;

  int (*initialized)(int*) = library["MPI_Initialized"];
  int (*init)(int*, char***, int, int*) = library["MPI_Init_thread"];
  int (*finalize)() = library["MPI_Finalize"];
  int (*set_error_handler)(Handle, Handle) = library["MPI_Comm_set_errhandler"];
  int (*error_text)(int, char*, int*) = library["MPI_Error_string"];
  int (*rank)(Handle, int*) = library["MPI_Comm_rank"];
  int (*size)(Handle, int*) = library["MPI_Comm_size"];
  int (*test)(Handle*, int*, void*) = library["MPI_Test"];
  int (*barrier)(Handle, Handle*) = library["MPI_Ibarrier"];
  int (*broadcast)(void*, int, Handle, int, Handle, Handle*) = library["MPI_Ibcast"];
  int (*all_reduce)(const void*, void*, int, Handle, Handle, Handle,
                    Handle*) = library["MPI_Iallreduce"];
  int (*all_gather)(const void*, int, Handle, void*, int, Handle, Handle,
                    Handle*) = library["MPI_Iallgather"];
};

/// MPI counts in `int`, and takes scratch memory as large as a message.
constexpr std::size_t kPieceBytes = std::size_t{64} << 20U;

std::span<std::byte> memory_of(const Tensor& on_host) {
  return {static_cast<std::byte*>(on_host.data()), bytes_of(on_host)};
}

class Mpi final : public Collectives {
 public:
  explicit Mpi(Seconds timeout) : timeout_(timeout) {
    int started = 0;
    check(api_.initialized(&started));
    require(started == 0, "MPI was already started in this process");
    int threading = 0;
    check(api_.init(nullptr, nullptr, MpiApi::kThreadSerialized, &threading));
    if (threading < MpiApi::kThreadSerialized) {
      fail(ErrorCode::unsupported, "this MPI cannot be called from a second thread");
    }
    check(api_.set_error_handler(api_.world, api_.errors_return));
    check(api_.rank(api_.world, &rank_));
    check(api_.size(api_.world, &ranks_));
  }
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;
  ~Mpi() override { abandoned_ = true; }

  [[nodiscard]] std::string_view name() const override { return "mpi"; }

  /// MPI moves data only while it is being called, so each sum gets a thread, which first waits for
  /// the one before it.
  void start_all_reduce(const Tensor& values) override {
    const Tensor staged = values.to(host_);
    reducing_.emplace_back(values, staged);
    last_sum_ = std::async(std::launch::async, [this, memory = memory_of(staged),
                                                before = std::move(last_sum_)]() mutable {
      if (before.valid()) before.get();
      in_pieces(memory, [&](void* data, int bytes, Handle* request) {
        return api_.all_reduce(api_.in_place, data, bytes / int{sizeof(float)}, api_.f32, api_.sum,
                               api_.world, request);
      });
    });
  }

  void wait() override {
    if (last_sum_.valid()) last_sum_.get();
    for (const auto& [values, staged] : reducing_) give_back(values, staged);
    reducing_.clear();
  }

  void all_gather(const Tensor& all, const Tensor& own) override {
    wait();
    require(bytes_of(own) <= kPieceBytes, "{} is too large to gather", own.shape());
    const auto bytes = static_cast<int>(bytes_of(own));
    const Tensor sent = own.to(host_);
    const Tensor staged = all.to(host_);
    complete([&](Handle* request) {
      return api_.all_gather(sent.data(), bytes, api_.byte, staged.data(), bytes, api_.byte,
                             api_.world, request);
    });
    give_back(all, staged);
  }

  void broadcast(const Tensor& values) override {
    wait();
    const Tensor staged = values.to(host_);
    in_pieces(memory_of(staged), [&](void* data, int bytes, Handle* request) {
      return api_.broadcast(data, bytes, api_.byte, 0, api_.world, request);
    });
    give_back(values, staged);
  }

  void finish() override {
    wait();
    // MPI_Finalize would wait for the others without a limit.
    complete([&](Handle* request) { return api_.barrier(api_.world, request); });
    check(api_.finalize());
  }

 private:
  void check(int status) const {
    if (status == 0) return;
    std::array<char, MpiApi::kMaxErrorString> message{};
    int length = 0;
    api_.error_text(status, message.data(), &length);
    fail(ErrorCode::io, "MPI failed on rank {}: {}", rank_, message.data());
  }

  template <class Start>
  void complete(const Start& start) const {
    Handle request = nullptr;
    check(start(&request));
    poll(timeout_, [&] {
      if (abandoned_) fail(ErrorCode::io, "the run has ended");
      int done = 0;
      check(api_.test(&request, &done, nullptr));
      return done != 0;
    });
  }

  template <class Start>
  void in_pieces(std::span<std::byte> memory, const Start& start) const {
    for (std::size_t at = 0; at < memory.size(); at += kPieceBytes) {
      const auto bytes = static_cast<int>(std::min(kPieceBytes, memory.size() - at));
      complete([&](Handle* request) { return start(&memory[at], bytes, request); });
    }
  }

  /// On the CPU the two are the same memory.
  static void give_back(const Tensor& values, const Tensor& staged) {
    if (values.device().info().backend != Backend::cpu) values.write(memory_of(staged));
  }

  MpiApi api_;
  Seconds timeout_;
  Device host_ = Device::open("cpu");
  std::vector<std::pair<Tensor, Tensor>> reducing_;
  std::atomic<bool> abandoned_ = false;
  std::future<void> last_sum_;  ///< Last, so that its thread ends before the rest is destroyed.
};

}  // namespace

std::unique_ptr<Collectives> connect_mpi(Collectives::Seconds timeout) {
  return std::make_unique<Mpi>(timeout);
}

}  // namespace stoker::train
