#include "stoker/experimental/streams.hpp"

#include <memory>

#include "backends/cuda/gpu.hpp"
#include "core/fail.hpp"

namespace stoker {
namespace {

using cuda::Handle;
using cuda::Status;

struct Events {
  static constexpr unsigned kWithoutTiming = 2;

  const SharedLibrary& library = cuda::driver().library;

  Status (*create)(Handle*, unsigned) = library["cuEventCreate"];
  Status (*destroy)(Handle) = library["cuEventDestroy_v2"];
  Status (*record)(Handle, Handle) = library["cuEventRecord"];
  Status (*stream_wait)(Handle, Handle, unsigned) = library["cuStreamWaitEvent"];
};

}  // namespace

void experimental::order_streams(const Device& gpu, void* earlier, void* later) {
  require(gpu.info().backend == Backend::cuda, "{} has no streams", gpu.info().name);
  if (earlier == later) return;
  static const Events events;
  const cuda::Gpu::Use use(cuda::Gpu::at(gpu.info().index));
  Handle event = nullptr;
  cuda::check(events.create(&event, Events::kWithoutTiming), "ordering two streams");
  // The driver keeps a destroyed event until it has happened.
  const std::unique_ptr<void, Status (*)(Handle)> owner(event, events.destroy);
  cuda::check(events.record(event, earlier), "ordering two streams");
  cuda::check(events.stream_wait(later, event, 0), "ordering two streams");
}

}  // namespace stoker
