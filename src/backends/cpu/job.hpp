// What kernels are built from, and how they become rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "backends/cpu/device/memory.hpp"
#include "backends/cpu/device/team.hpp"
#include "core/dtypes.hpp"
#include "core/layout.hpp"
#include "dispatch/rows.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::cpu {

using experimental::Call;
using experimental::Kernel;
using experimental::Layouts;
using experimental::Signature;
using experimental::Table;

inline int threads_of(const Call& call) { return call.device->options().threads; }

/// Whether a call's output is too large to stay in cache for its reader. Writing it straight to
/// memory then spares reading it first, which makes a copy 1.5 times as fast. Each thread that does
/// so ends its range with `hwy::FlushStream`. An output that is also an input is in cache already.
inline bool writes_past_cache(const Call& call, std::size_t output = 0) {
  constexpr std::size_t kLeastBytes = std::size_t{24} << 20U;
  const Tensor& out = call.output(output);
  return byte_count(out) >= kLeastBytes && std::ranges::none_of(call.inputs, [&](const Tensor* x) {
           return x->data() == out.data();
         });
}

/// The size of blocks that cut `count` items evenly, are about `most` long at the longest, and are
/// multiples of `tile` unless there is only one.
constexpr std::int64_t even_blocks(std::int64_t count, std::int64_t most, std::int64_t tile) {
  return count <= most ? count : round_up(ceil_div(count, ceil_div(count, most)), tile);
}

/// Whether that many equal tasks leave the threads idle for a tenth of the time at most.
constexpr bool shares_evenly(std::int64_t tasks, int threads) {
  return round_up(tasks, threads) * 10 <= tasks * 11;
}

/// A buffer for each worker of a parallel loop.
template <class T>
struct PerWorker {
  std::uintptr_t address = 0;
  std::size_t stride = 0;

  T* operator[](int worker) const { return reinterpret_cast<T*>(address + worker * stride); }
};

/// The base of a kernel that needs scratch memory. Its constructor reserves the buffers and touches
/// no data, so the same code both sizes the workspace and divides it.
class Job {
 public:
  explicit Job(const Call& call)
      : threads_(threads_of(call)), workspace_(reinterpret_cast<std::uintptr_t>(call.workspace)) {}

  [[nodiscard]] std::size_t workspace_bytes() const { return reserved_; }

 protected:
  template <class T>
  T* reserve(std::int64_t count) {
    return reserve_copies<T>(count, 1)[0];
  }
  template <class T>
  PerWorker<T> reserve_per_worker(std::int64_t count) {
    return reserve_copies<T>(count, threads_);
  }

  [[nodiscard]] int threads() const { return threads_; }

 private:
  template <class T>
  PerWorker<T> reserve_copies(std::int64_t count, int copies) {
    const PerWorker<T> buffers{workspace_ + reserved_,
                               static_cast<std::size_t>(round_up(count * sizeof(T), kCacheLine))};
    reserved_ += buffers.stride * copies;
    return buffers;
  }

  int threads_;
  std::uintptr_t workspace_;
  std::size_t reserved_ = 0;
};

/// A row that meets every contract and reads any strides, with nothing to run yet.
inline Kernel exacting_row(std::string op, std::string name) {
  return {.op = std::move(op),
          .name = std::move(name),
          .guarantee = kExacting,
          .layouts = Layouts::strided};
}

/// The same, for an operator whose weight may be packed.
inline Kernel weight_row(std::string op, const std::string& name, bool packed) {
  Kernel row = exacting_row(std::move(op), packed ? "packed_" + name : name);
  row.packed = packed;
  return row;
}

inline Kernel with_function(Kernel row, void (*run)(const Call&)) {
  row.run = run;
  return row;
}

/// `row`, running `SomeJob(call, arguments...)`.
template <class SomeJob, class... Arguments>
Kernel with_job(Kernel row, Arguments... arguments) {
  row.workspace = [=](const Call& call) { return SomeJob(call, arguments...).workspace_bytes(); };
  row.run = [=](const Call& call) { SomeJob(call, arguments...).run(); };
  return row;
}

/// Whether the first operand's arithmetic is done in T.
template <class T>
bool computes_in(const Signature& dtypes) {
  return accumulator_of(dtypes.front()) == dtype_of<T>();
}

/// Adds `row` for the float signatures, running `SomeJob<float>` or `SomeJob<double>`.
template <template <class> class SomeJob, class... Arguments>
void add_float_rows(Table& table, const Kernel& row, Arguments... arguments) {
  add_rows(table, with_job<SomeJob<float>>(row, arguments...), computes_in<float>);
  add_rows(table, with_job<SomeJob<double>>(row, arguments...), computes_in<double>);
}

}  // namespace stoker::cpu
