#include "backends/cuda/device.hpp"

#include <memory>
#include <utility>

#include "backends/cuda/packing.hpp"
#include "core/fail.hpp"
#include "stoker/experimental/kernel.hpp"

namespace stoker::cuda {
namespace {

using Owned = std::unique_ptr<void, Status (*)(Handle)>;

experimental::PeakRates nominal_rates(int index) {
  const auto of = [index](Attribute attribute) -> double { return attribute_of(index, attribute); };
  const double lanes = architecture_of(index) <= 80 ? 64 : 128;
  return {2 * lanes * of(Attribute::multiprocessors) * of(Attribute::clock_khz) * 1e3,
          2 * of(Attribute::memory_bus_bits) / 8 * of(Attribute::memory_clock_khz) * 1e3};
}

void run_on(Handle stream, const experimental::Launch& launch) {
  experimental::Call call = *launch.call;
  call.stream = stream;
  launch.kernel->run(call);
}

Owned make_event() {
  Handle event = nullptr;
  check(driver().event_create(&event, 0), "timing a kernel");
  return {event, driver().event_destroy};
}

bool is_pinned(const void* host) {
  int attribute = Driver::kPointerMemoryType;
  unsigned type = 0;  // Stays 0 for memory that the driver does not know.
  void* answer = &type;
  check(driver().pointer_attributes(1, &attribute, &answer, host), "copying to the GPU");
  return type != 0;
}

}  // namespace

CudaDevice::CudaDevice(const DeviceInfo& info, DeviceOptions options)
    : DeviceInterface(info, std::move(options), nominal_rates(info.index)),
      gpu_(Gpu::at(info.index)) {
  const Gpu::Use use(gpu_);
  fault_ = gpu_.borrow_fault();
  counters_ = static_cast<unsigned*>(gpu_.allocate(kCounters * sizeof(unsigned), stream()));
  if (counters_ == nullptr) fail(ErrorCode::out_of_memory, "out of memory on {}", info.name);
  check(driver().fill(counters_, 0, kCounters * sizeof(unsigned), stream()), "opening the GPU");
}

CudaDevice::~CudaDevice() {
  const Gpu::Use use(gpu_);
  gpu_.release(counters_, kCounters * sizeof(unsigned), stream());
  gpu_.forget(stream());
  driver().stream_synchronize(stream());  // No kernel may still hold the fault word.
  gpu_.return_fault(fault_);
}

void* CudaDevice::allocate(std::size_t bytes) { return gpu_.allocate(bytes, stream()); }

void CudaDevice::release(void* address, std::size_t bytes) noexcept {
  gpu_.release(address, bytes, stream());
}

void CudaDevice::upload(void* address, std::span<const std::byte> bytes) {
  const Gpu::Use use(gpu_);
  check(driver().upload(address, bytes.data(), bytes.size(), stream()), "copying to the GPU");
  // What the GPU can read in place it may read later. All else the driver has staged by now.
  if (gpu_.reads_host_pages() || is_pinned(bytes.data())) {
    check(driver().stream_synchronize(stream()), "copying to the GPU");
  }
}

void CudaDevice::download(std::span<std::byte> bytes, const void* address) {
  const Gpu::Use use(gpu_);
  check(driver().download(bytes.data(), address, bytes.size(), stream()), "copying from the GPU");
  synchronize();
}

void CudaDevice::synchronize() {
  const Gpu::Use use(gpu_);
  check(driver().stream_synchronize(stream()), "running kernels");
  gpu::raise_if_set(*fault_);
}

std::size_t CudaDevice::packed_bytes(const Tensor& weight, std::optional<Format> format) const {
  return packed_weight_bytes(weight, format);
}

void CudaDevice::pack(const Tensor& weight, std::optional<Format> format, void* address) {
  const Gpu::Use use(gpu_);
  pack_weight({.device = this, .stream = stream()}, weight, format, address);
}

void CudaDevice::launch(const experimental::Kernel& kernel, const experimental::Call& call) {
  const Gpu::Use use(gpu_);
  run_on(stream(), {&kernel, &call});
}

std::function<void()> CudaDevice::lower(std::span<const experimental::Launch> launches) {
  return graph_of([&](Handle recorder) {
    for (const experimental::Launch& launch : launches) run_on(recorder, launch);
  });
}

std::optional<double> CudaDevice::time(const experimental::Launch& launch) {
  if (!launch.kernel->capturable) return std::nullopt;
  const Gpu::Use use(gpu_);
  const std::array marks{make_event(), make_event()};
  // In a graph, so that the first mark does not wait for the host to make the launch.
  const std::function<void()> run = graph_of([&](Handle recorder) {
    const auto mark = [&](const Owned& event) {
      check(driver().event_record(event.get(), recorder, Driver::kRecordInGraph),
            "timing a kernel");
    };
    mark(marks[0]);
    run_on(recorder, launch);
    mark(marks[1]);
  });
  run();
  synchronize();
  float milliseconds = 0;
  check(driver().event_elapsed(&milliseconds, marks[0].get(), marks[1].get()), "timing a kernel");
  return milliseconds / 1e3;
}

std::function<void()> CudaDevice::graph_of(const std::function<void(Handle stream)>& record) {
  const Gpu::Use use(gpu_);
  const Driver& api = driver();
  // A stream of its own, because the default one cannot be captured and others may be in use.
  Handle recorder = nullptr;
  check(api.stream_create(&recorder, Driver::kStreamNonBlocking), "making a graph");
  const Owned recorder_owner(recorder, api.stream_destroy);
  const auto end_capture = [&](Status& status) {
    Handle graph = nullptr;
    status = api.capture_end(recorder, &graph);
    return Owned(graph, api.graph_destroy);
  };

  Status status = Status::success;
  check(api.capture_begin(recorder, Driver::kCaptureRelaxed), "making a graph");
  try {
    record(recorder);
  } catch (...) {
    end_capture(status);
    throw;
  }
  const Owned graph = end_capture(status);
  check(status, "making a graph");

  Handle instance = nullptr;
  check(api.graph_instantiate(&instance, graph.get(), 0), "making a graph");
  return [this, executable = std::shared_ptr<void>(instance, api.executable_destroy)] {
    const Gpu::Use replay_use(gpu_);
    check(driver().executable_launch(executable.get(), stream()), "launching a graph");
  };
}

}  // namespace stoker::cuda
