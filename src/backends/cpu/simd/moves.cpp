#include "backends/cpu/simd/moves.hpp"

#include <bit>

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/moves.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

/// Calls `write(read)`, where `read(i)` gives the source's vector from its element i.
template <class T, class Write>
HWY_INLINE void with_source(const void* source, std::int64_t step, const Write& write) {
  const T* from = static_cast<const T*>(source);
  if (step == 1) {
    write([=](std::int64_t i) { return load(from + i); });
  } else if (step == 0) {
    const Vector<T> value = splat(*from);
    write([&](std::int64_t) { return value; });
  } else {
    write([=](std::int64_t i) { return hn::Reverse(kTag<T>, load(from - i - (kLanes<T> - 1))); });
  }
}

template <class T>
HWY_NOINLINE void write_run(void* target, const void* from, std::int64_t step, std::int64_t count,
                            const void* upcoming = nullptr) {
  T* to = static_cast<T*>(target);
  if (count < kLanes<T>) {
    if (step == 1) {
      hn::StoreN(hn::LoadN(kTag<T>, static_cast<const T*>(from), count), kTag<T>, to, count);
      return;
    }
    for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<const T*>(from)[i * step];
    return;
  }
  // The stores between the first and the last are aligned, and may overlap those two.
  with_source<T>(from, step, [=](const auto& read) STOKER_INLINE {
    store(read(0), to);
    for (std::int64_t i = head_of(to) % kLanes<T>; i + kLanes<T> < count; i += kLanes<T>) {
      if (upcoming) __builtin_prefetch(static_cast<const T*>(upcoming) + i, 0, 2);
      hn::Store(read(i), kTag<T>, to + i);
    }
    store(read(count - kLanes<T>), to + count - kLanes<T>);
  });
}

/// Only whole cache lines are streamed, and ordinary stores stay off them.
template <class T>
void stream_run(void* target, const void* from, std::int64_t step, std::int64_t count,
                const void* upcoming) {
  constexpr std::int64_t kLine = kCacheLine / sizeof(T);
  T* to = static_cast<T*>(target);
  const std::int64_t head = std::min(head_of(to), count);
  const std::int64_t tail = count - (count - head) % kLine;
  if (tail < count) __builtin_prefetch(to + tail, 1);
  if (head > 0) write_run<T>(to, from, step, head);
  with_source<T>(from, step, [=](const auto& read) STOKER_INLINE {
    for (std::int64_t line = head; line < tail; line += kLine) {
      if (upcoming) __builtin_prefetch(static_cast<const T*>(upcoming) + line, 0, 2);
      STOKER_UNROLL
      for (int i = 0; i < kLine; i += kLanes<T>) hn::Stream(read(line + i), kTag<T>, to + line + i);
    }
  });
  if (tail < count)
    write_run<T>(to + tail, static_cast<const T*>(from) + tail * step, step, count - tail);
}

void stream_lines(SpacedRows<std::uint8_t> to, SpacedRows<const std::uint8_t> from,
                  SpacedRows<const std::uint8_t> upcoming, std::int64_t rows, std::int64_t lines) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::size_t line = 0; line < lines * kCacheLine; line += kCacheLine) {
      __builtin_prefetch(upcoming.first + row * upcoming.step + line, 0, 2);
      STOKER_UNROLL
      for (std::size_t i = 0; i < kCacheLine; i += kLanes<std::uint8_t>) {
        hn::Stream(load(from.first + row * from.step + line + i), kTag<std::uint8_t>,
                   to.first + row * to.step + line + i);
      }
    }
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
constexpr MoveKernels kKernelsOf{write_run<T>, stream_run<T>, stream_lines, transpose<T>};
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
