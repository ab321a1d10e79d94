// Collectives through NCCL 2. Its few names are declared here so that building needs no toolkit.
#include <algorithm>
#include <array>
#include <utility>

#include "backends/cuda/gpu.hpp"
#include "core/fail.hpp"
#include "core/optional_library.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "train/collectives.hpp"

namespace stoker::train {
namespace {

using cuda::driver;
using cuda::Gpu;
using cuda::Handle;
using cuda::Status;

struct UniqueId {
  std::array<char, 128> bytes;
};

struct NcclApi {
  static constexpr int kSum = 0;
  static constexpr int kUint8 = 1;
  static constexpr int kFloat32 = 7;

  SharedLibrary library{{own_folder() + "/../nvidia/nccl/lib/libnccl.so.2",
                         own_folder() + "/../../nvidia/nccl/lib/libnccl.so.2", "libnccl.so.2"},
                        "NCCL was not found"};

  const char* (*error_text)(int) = library["ncclGetErrorString"];
  int (*unique_id)(UniqueId*) = library["ncclGetUniqueId"];
  int (*init)(Handle*, int, UniqueId, int) = library["ncclCommInitRank"];
  int (*destroy)(Handle) = library["ncclCommDestroy"];
  int (*abort)(Handle) = library["ncclCommAbort"];
  int (*deferred_error)(Handle, int*) = library["ncclCommGetAsyncError"];
  int (*all_reduce)(const void*, void*, std::size_t, int, int, Handle,
                    Handle) = library["ncclAllReduce"];
  int (*all_gather)(const void*, void*, std::size_t, int, Handle,
                    Handle) = library["ncclAllGather"];
  int (*broadcast)(const void*, void*, std::size_t, int, int, Handle,
                   Handle) = library["ncclBroadcast"];
};

/// What orders one stream after another.
struct EventApi {
  static constexpr unsigned kWithoutTiming = 2;
  static constexpr int kNotReady = 600;

  Status (*create)(Handle*, unsigned) = driver().library["cuEventCreate"];
  Status (*destroy)(Handle) = driver().library["cuEventDestroy_v2"];
  Status (*record)(Handle, Handle) = driver().library["cuEventRecord"];
  Status (*stream_wait)(Handle, Handle, unsigned) = driver().library["cuStreamWaitEvent"];
  Status (*stream_query)(Handle) = driver().library["cuStreamQuery"];
};

constexpr std::string_view kAction = "exchanging gradients";

/// Works on a stream of its own. NCCL takes its GPU from the current context.
class Nccl final : public Collectives {
 public:
  Nccl(const NcclApi& api, std::unique_ptr<Collectives> hosts, const Device& device,
       Seconds timeout)
      : api_(api),
        hosts_(std::move(hosts)),
        gpu_(Gpu::at(device.info().index)),
        device_stream_(device.implementation().options().stream),
        timeout_(timeout) {
    rank_ = hosts_->rank();
    ranks_ = hosts_->ranks();
  }
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() override {
    const Gpu::Use use(gpu_);
    if (communicator_ != nullptr) api_.abort(communicator_);
    if (queued_ != nullptr) events_.destroy(queued_);
    if (stream_ != nullptr) driver().stream_destroy(stream_);
  }

  void connect() {
    const Gpu::Use use(gpu_);
    cuda::check(driver().stream_create(&stream_, cuda::Driver::kStreamNonBlocking), kAction);
    cuda::check(events_.create(&queued_, EventApi::kWithoutTiming), kAction);
    UniqueId id{};
    if (rank_ == 0) check(api_.unique_id(&id));
    hosts_->broadcast(Tensor::wrap(Device::open("cpu"), DType::u8, {sizeof(id)}, &id));
    check(api_.init(&communicator_, ranks_, id, rank_));
  }

  [[nodiscard]] std::string_view name() const override { return "nccl"; }

  void start_all_reduce(const Tensor& values) override {
    const Gpu::Use use(gpu_);
    follow_device();
    check(api_.all_reduce(values.data(), values.data(), values.numel(), NcclApi::kFloat32,
                          NcclApi::kSum, communicator_, stream_));
  }

  /// Polls, since waiting for the stream would never end if a rank had died.
  void wait() override {
    const Gpu::Use use(gpu_);
    poll(timeout_, [&] {
      int deferred = 0;
      check(api_.deferred_error(communicator_, &deferred));
      check(deferred);
      const Status status = events_.stream_query(stream_);
      if (static_cast<int>(status) == EventApi::kNotReady) return false;
      cuda::check(status, kAction);
      return true;
    });
  }

  void all_gather(const Tensor& all, const Tensor& own) override {
    const Gpu::Use use(gpu_);
    follow_device();
    check(api_.all_gather(own.data(), all.data(), bytes_of(own), NcclApi::kUint8, communicator_,
                          stream_));
    wait();
  }

  void broadcast(const Tensor& values) override {
    const Gpu::Use use(gpu_);
    follow_device();
    check(api_.broadcast(values.data(), values.data(), bytes_of(values), NcclApi::kUint8, 0,
                         communicator_, stream_));
    wait();
  }

  void finish() override {
    wait();
    const Gpu::Use use(gpu_);
    check(api_.destroy(std::exchange(communicator_, nullptr)));
    hosts_->finish();
  }

 private:
  void check(int result) const {
    if (result == 0) return;
    fail(ErrorCode::device_failure, "NCCL failed on rank {}: {}", rank_, api_.error_text(result));
  }

  /// A wait takes the event as it is now, so one event serves every call.
  void follow_device() const {
    cuda::check(events_.record(queued_, device_stream_), kAction);
    cuda::check(events_.stream_wait(stream_, queued_, 0), kAction);
  }

  const NcclApi& api_;
  EventApi events_;
  std::unique_ptr<Collectives> hosts_;
  Gpu& gpu_;
  Handle device_stream_;
  Seconds timeout_;
  Handle stream_ = nullptr;
  Handle queued_ = nullptr;
  Handle communicator_ = nullptr;
};

bool holds_on_all(Collectives& hosts, bool here) {
  const Device host = Device::open("cpu");
  const Tensor answers = Tensor::empty(host, DType::i32, {hosts.ranks()});
  hosts.all_gather(answers, Tensor::from_host<std::int32_t>(host, {1}, {here ? 1 : 0}));
  return std::ranges::count(answers.to_vector<std::int32_t>(), 0) == 0;
}

}  // namespace

std::unique_ptr<Collectives> upgrade_to_nccl(std::unique_ptr<Collectives> hosts,
                                             const Device& device, Collectives::Seconds timeout) {
  const bool on_cuda = device.info().backend == Backend::cuda;
  const NcclApi* api = on_cuda ? load_if_present<NcclApi>() : nullptr;
  if (!holds_on_all(*hosts, api != nullptr)) return hosts;
  auto nccl = std::make_unique<Nccl>(*api, std::move(hosts), device, timeout);
  nccl->connect();
  return nccl;
}

}  // namespace stoker::train
