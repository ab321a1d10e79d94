// The C interface: versions, errors, the log and devices.
#include <array>
#include <new>
#include <utility>

#include "interop/c_boundary.hpp"
#include "stoker/log.hpp"

using namespace stoker;
using namespace stoker::c;

namespace {

/// Of a fixed size, so that running out of memory can be reported too.
thread_local std::array<char, 4096> last_error;

stoker_status note(stoker_status status, std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

stoker_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return STOKER_INVALID_ARGUMENT;
    case ErrorCode::out_of_range: return STOKER_OUT_OF_RANGE;
    case ErrorCode::no_device: return STOKER_NO_DEVICE;
    case ErrorCode::no_kernel: return STOKER_NO_KERNEL;
    case ErrorCode::out_of_memory: return STOKER_OUT_OF_MEMORY;
    case ErrorCode::device_failure: return STOKER_DEVICE_FAILURE;
    case ErrorCode::bad_file: return STOKER_BAD_FILE;
    case ErrorCode::unsupported: return STOKER_UNSUPPORTED;
    case ErrorCode::io: return STOKER_IO;
  }
  return STOKER_INTERNAL;
}

const std::vector<DeviceInfo>& found_devices() {
  static const auto& found = *new auto(devices());
  return found;
}

DeviceOptions options_of(const stoker_device_options& given) {
  require(std::in_range<int>(given.threads), "{} threads are too many", given.threads);
  DeviceOptions options{.threads = static_cast<int>(given.threads), .stream = given.stream};
  if (given.allocate != nullptr) {
    options.allocator.allocate = [given](std::size_t bytes) {
      return given.allocate(given.user, bytes);
    };
  }
  if (given.release != nullptr) {
    options.allocator.release = [given](void* data, std::size_t bytes) {
      given.release(given.user, data, bytes);
    };
  }
  return options;
}

}  // namespace

stoker_status c::note_failure() noexcept {
  try {
    throw;
  } catch (const CallbackFailure& failure) {
    return failure.status;
  } catch (const Error& error) {
    return note(status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return note(STOKER_OUT_OF_MEMORY, "out of memory on the host");
  } catch (const std::exception& error) {
    return note(STOKER_INTERNAL, error.what());
  } catch (...) {
    return note(STOKER_INTERNAL, "a callback threw an exception");
  }
}

uint32_t stoker_abi_version() { return STOKER_ABI_VERSION; }

const char* stoker_version() { return STOKER_VERSION; }

const char* stoker_last_error() { return last_error.data(); }

stoker_status stoker_set_log(void (*log)(void* user, const char* line), void* user) {
  return guarded([&] {
    if (log == nullptr) {
      set_log({});
    } else {
      set_log([log, user](std::string_view line) { log(user, std::string(line).c_str()); });
    }
  });
}

stoker_status stoker_device_count(size_t* count) {
  return guarded([&] { *present(count, "count") = found_devices().size(); });
}

stoker_status stoker_device_describe(size_t index, stoker_device_info* info) {
  return guarded([&] {
    const std::vector<DeviceInfo>& all = found_devices();
    require(index < all.size(), "there is no device {}; the list has {}", index, all.size());
    const DeviceInfo& found = all[index];
    write_struct(info, {.name = found.name.c_str(),
                        .description = found.description.c_str(),
                        .why_absent = found.why_absent.empty() ? nullptr : found.why_absent.c_str(),
                        .memory_bytes = found.memory_bytes});
  });
}

stoker_status stoker_device_open(const char* name, const stoker_device_options* options,
                                 stoker_device** device) {
  return hand_out(device, [&] {
    return Device::open(present(name, "name"),
                        options ? options_of(read_struct(options, "options")) : DeviceOptions{});
  });
}

stoker_status stoker_device_with_stream(const stoker_device* device, void* stream,
                                        stoker_device** other) {
  return hand_out(other, [&] { return present(device, "device")->device.with_stream(stream); });
}

stoker_status stoker_device_synchronize(const stoker_device* device) {
  return guarded([&] { present(device, "device")->device.synchronize(); });
}

void stoker_device_release(stoker_device* device) { delete device; }
