#include "backends/cpu/simd/moves.hpp"

#include <bit>
#include <cstring>

#include "backends/cpu/device/memory.hpp"
#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/moves.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

/// Writes what `read(i)` gives from each position i on. There must be a vector's worth. Only whole
/// cache lines are streamed, and ordinary stores stay off them.
template <class T, class Read>
HWY_INLINE void write_vectors(T* to, std::int64_t count, bool past_cache, const Read& read) {
  constexpr std::int64_t kStep = kLanes<T>;
  constexpr std::int64_t kLine = kCacheLine / sizeof(T);
  const auto head =
      static_cast<std::int64_t>(-std::bit_cast<std::uintptr_t>(to) / sizeof(T) % kLine);
  if (!past_cache || head + kLine > count) {
    store(read(0), to);
    std::int64_t i = head % kStep;
    for (; i + kStep <= count; i += kStep) hn::Store(read(i), kTag<T>, to + i);
    if (i < count) store(read(count - kStep), to + count - kStep);
    return;
  }
  const std::int64_t tail = count - (count - head) % kLine;
  if (tail < count) hwy::Prefetch(to + tail);
  for (std::int64_t i = 0; i < head; i += kStep) hn::StoreN(read(i), kTag<T>, to + i, head - i);
  for (std::int64_t i = head; i < tail; i += kStep) hn::Stream(read(i), kTag<T>, to + i);
  for (std::int64_t end = count; end > tail; end -= kStep) {
    const std::int64_t i = end - kStep;
    const auto written = hn::FirstN(kTag<T>, std::max<std::int64_t>(tail - i, 0));
    hn::BlendedStore(read(i), hn::Not(written), kTag<T>, to + i);
  }
}

template <class T>
void write_run(void* target, const void* source, std::int64_t from_step, std::int64_t count,
               bool past_cache) {
  T* to = static_cast<T*>(target);
  const T* from = static_cast<const T*>(source);
  if (count < kLanes<T>) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * from_step];
  } else if (from_step == 1) {
    write_vectors(to, count, past_cache, [=](std::int64_t i) { return load(from + i); });
  } else if (from_step == 0) {
    const Vector<T> value = splat(*from);
    write_vectors(to, count, past_cache, [&](std::int64_t) { return value; });
  } else {
    write_vectors(to, count, past_cache, [=](std::int64_t i) {
      return hn::Reverse(kTag<T>, load(from - i - (kLanes<T> - 1)));
    });
  }
}

/// The elements of a 16-byte block, within which shuffles are cheap on every target.
template <class T>
constexpr int kBlock = 16 / sizeof(T);

/// Transposes kBlock rows of one vector each.
template <class T>
HWY_INLINE void transpose_strip(T* to, std::int64_t to_step, const T* from,
                                std::int64_t from_step) {
  constexpr int kRows = kBlock<T>;
  Vector<T> rows[kRows];
  STOKER_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = load(from + r * from_step);
  STOKER_UNROLL
  for (int width = 1; width < kRows; width *= 2) {
    Vector<T> mixed[kRows];
    STOKER_UNROLL
    for (int r = 0; r < kRows / 2; ++r) {
      mixed[2 * r] = hn::InterleaveLower(kTag<T>, rows[r], rows[r + kRows / 2]);
      mixed[2 * r + 1] = hn::InterleaveUpper(kTag<T>, rows[r], rows[r + kRows / 2]);
    }
    STOKER_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = mixed[r];
  }
  [&]<int... kBlocks>(std::integer_sequence<int, kBlocks...>) STOKER_INLINE {
    STOKER_UNROLL
    for (int r = 0; r < kRows; ++r) {
      (hn::StoreU(hn::ExtractBlock<kBlocks>(rows[r]), hn::Full128<T>(),
                  to + (kBlocks * kRows + r) * to_step),
       ...);
    }
  }(std::make_integer_sequence<int, kLanes<T> / kRows>());
}

template <class T>
void transpose(void* target, std::int64_t to_step, const void* source, std::int64_t from_step,
               std::int64_t rows, std::int64_t columns) {
  T* to = static_cast<T*>(target);
  const T* from = static_cast<const T*>(source);
  if (rows < kBlock<T> || columns < kLanes<T>) {
    for (std::int64_t c = 0; c < columns; ++c) {
      for (std::int64_t r = 0; r < rows; ++r) to[c * to_step + r] = from[r * from_step + c];
    }
    return;
  }
  // The last strip of each way overlaps the one before it.
  for (std::int64_t next_row = 0; next_row < rows; next_row += kBlock<T>) {
    const std::int64_t r = std::min(next_row, rows - kBlock<T>);
    for (std::int64_t next_column = 0; next_column < columns; next_column += kLanes<T>) {
      const std::int64_t c = std::min(next_column, columns - kLanes<T>);
      transpose_strip(to + c * to_step + r, to_step, from + r * from_step + c, from_step);
    }
  }
}

template <class T>
constexpr MoveKernels kKernelsOf{write_run<T>, transpose<T>};
constexpr std::array kKernels{kKernelsOf<std::uint8_t>, kKernelsOf<std::uint16_t>,
                              kKernelsOf<std::uint32_t>, kKernelsOf<std::uint64_t>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

const MoveKernels& move_kernels(std::size_t element_size) {
  return STOKER_FOR_ACTIVE_TARGET(kKernels)[std::countr_zero(element_size)];
}

}  // namespace stoker::cpu
#endif
