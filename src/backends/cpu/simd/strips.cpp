#include "backends/cpu/simd/strips.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/strips.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using Word = std::uint32_t;
constexpr std::int64_t kWidth = 64;

template <class T>
HWY_INLINE const T* line_of(Spaced lines, std::int64_t index) {
  return reinterpret_cast<const T*>(lines.data + index * lines.stride);
}

template <class T>
void interleave_as(Spaced rows, std::int64_t words, Word flip, Word* strip) {
  constexpr int kEach = 4 / sizeof(T);
  // Rows are too short and too far apart for the hardware to see what comes.
  constexpr int kRowsAhead = 16;
  for (std::int64_t k = 0; k < words * kEach; k += kEach, strip += kWidth) {
    unrolled<kEach, sizeof(T)>([&](int row, int line) STOKER_INLINE {
      hwy::Prefetch(line_of<std::byte>(rows, k + row + kRowsAhead) + 64 * line);
    });
    for (std::int64_t column = 0; column < kWidth; column += kLanes<Word>) {
      Vector<Word> word = splat(flip);
      STOKER_UNROLL
      for (int row = 0; row < kEach; ++row) {
        const auto elements = hn::LoadU(kNarrowTag<T>, line_of<T>(rows, k + row) + column);
        if constexpr (kEach == 1) {
          word = word ^ elements;
        } else {
          word = word ^ hn::ShiftLeftSame(hn::PromoteTo(kTag<Word>, elements), 32 / kEach * row);
        }
      }
      store(word, strip + column);
    }
  }
}

void interleave(Spaced rows, std::int64_t words, int size, Word flip, Word* strip) {
  const auto function = size == 4   ? interleave_as<Word>
                        : size == 2 ? interleave_as<std::uint16_t>
                                    : interleave_as<std::uint8_t>;
  function(rows, words, flip, strip);
}

/// Four words from `k`, of every fourth column in turn.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const Word* const* columns, std::int64_t k) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, columns[0] + k);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, columns + hn::MaxLanes(half), k),
                       load_blocks(half, columns, k));
  }
}

void transpose(Spaced columns, std::int64_t count, std::int64_t words, Word flip, Word* strip) {
  const auto low = [](auto a, auto b) STOKER_INLINE {
    return as<std::uint64_t>(hn::InterleaveLower(hn::DFromV<decltype(a)>(), a, b));
  };
  const auto high = [](auto a, auto b) STOKER_INLINE {
    return as<std::uint64_t>(hn::InterleaveUpper(hn::DFromV<decltype(a)>(), a, b));
  };
  for (std::int64_t first = 0; first < kWidth; first += kLanes<Word>) {
    const Word* own[kLanes<Word>];
    for (int i = 0; i < kLanes<Word>; ++i) {
      own[i] = line_of<Word>(columns, std::min(first + i, count - 1));
    }
    std::int64_t k = 0;
    for (; k + 4 <= words; k += 4) {
      Vector<Word> v[4];
      STOKER_UNROLL
      for (int i = 0; i < 4; ++i) {
        v[i] = load_blocks(kTag<Word>, own + i, k) ^ splat(flip);
        // In turn, this line of each of the columns that come next.
        hwy::Prefetch(line_of<Word>(columns, first + kLanes<Word> + (k + i) % kLanes<Word>) + k);
      }
      const Vector<std::uint64_t> pairs[4]{low(v[0], v[1]), low(v[2], v[3]), high(v[0], v[1]),
                                           high(v[2], v[3])};
      STOKER_UNROLL
      for (int i = 0; i < 4; i += 2) {
        store(as<Word>(low(pairs[i], pairs[i + 1])), strip + (k + i) * kWidth + first);
        store(as<Word>(high(pairs[i], pairs[i + 1])), strip + (k + i + 1) * kWidth + first);
      }
    }
    for (; k < words; ++k) {
      for (int i = 0; i < kLanes<Word>; ++i) strip[k * kWidth + first + i] = own[i][k] ^ flip;
    }
  }
}

/// Calls `body(source, target)` on each line.
template <class T, class Body>
HWY_INLINE void for_each_line(Spaced from, Spaced to, std::int64_t lines, const Body& body) {
  for (std::int64_t i = 0; i < lines; ++i)
    body(line_of<T>(from, i), const_cast<T*>(line_of<T>(to, i)));
}

template <class T>
void gather_as(Spaced from, std::int64_t step, Spaced to, std::int64_t lines, std::int64_t count) {
  constexpr std::int64_t kCount = kLanes<T>;
  if (from.data == nullptr && count == 1) {
    for_each_line<T>(to, to, lines, [](const T*, T* target) STOKER_INLINE { *target = 0; });
  } else if (from.data == nullptr) {
    for_each_line<T>(to, to, lines, [&](const T*, T* target) STOKER_INLINE {
      for_each_step<T>(count, [&](auto part) STOKER_INLINE { part.store(splat<T>(0), target); });
    });
  } else if (step == 1) {
    for_each_line<T>(from, to, lines, [&](const T* source, T* target) STOKER_INLINE {
      for_each_step<T>(count, [&](auto part) STOKER_INLINE {
        hwy::Prefetch(source + part.index + kWidth);
        part.store(part.load(source), target);
      });
    });
  } else if (step == 2) {
    for (std::int64_t i = 0; i < count; i += kCount) {
      // The element after the last may lie outside the tensor.
      const std::int64_t own = std::min(count - i, kCount);
      const std::int64_t reach = 2 * own - 1;
      for_each_line<T>(from, to, lines, [=](const T* source, T* target) STOKER_INLINE {
        const Vector<T> first = hn::LoadN(kTag<T>, source + 2 * i, reach);
        const Vector<T> second =
            reach > kCount ? hn::LoadN(kTag<T>, source + 2 * i + kCount, reach - kCount) : first;
        hn::StoreN(hn::ConcatEven(kTag<T>, second, first), kTag<T>, target + i, own);
      });
    }
  } else {
    for_each_line<T>(from, to, lines, [&](const T* source, T* target) STOKER_INLINE {
      for (std::int64_t i = 0; i < count; ++i) target[i] = source[i * step];
    });
  }
}

void gather(Spaced from, std::int64_t step, Spaced to, std::int64_t lines, std::int64_t count,
            int size) {
  if (size == 2) {
    gather_as<std::uint16_t>(from, step, to, lines, count);
  } else if (size == 4) {
    gather_as<Word>(from, step, to, lines, count);
  } else {
    gather_as<std::uint64_t>(from, step, to, lines, count);
  }
}

template <class Half>
void narrow_to(Spaced from, Spaced to, std::int64_t lines, std::int64_t count) {
  constexpr std::int64_t kCount = kLanes<float>;
  for (std::int64_t line = 0; line < lines; ++line) {
    const auto* source = line_of<float>(from, line);
    auto* target = const_cast<std::uint16_t*>(line_of<std::uint16_t>(to, line));
    std::int64_t i = 0;
    for (; i + 2 * kCount <= count; i += 2 * kCount) {
      store(halves_from_f32<Half>(load(source + i), load(source + i + kCount)), target + i);
    }
    for (; i < count; i += kCount) {
      const TailStep rest{i, static_cast<std::size_t>(count - i)};
      rest.store(hn::BitCast(kNarrowTag<std::uint16_t>, from_f32<Half>(rest.load(source))), target);
    }
  }
}

void narrow(Spaced from, Spaced to, std::int64_t lines, std::int64_t count, DType half) {
  const auto function = half == DType::f16 ? narrow_to<hwy::float16_t> : narrow_to<hwy::bfloat16_t>;
  function(from, to, lines, count);
}

void correlate(const float* x, std::span<const std::int64_t> offsets, const float* weights,
               float start, float* sums, std::int64_t count) {
  constexpr int kVectors = 4;
  for (std::int64_t i = 0; i < count; i += kVectors * kLanes<float>) {
    Vector<float> own[kVectors]{splat(start), splat(start), splat(start), splat(start)};
    for (std::size_t tap = 0; tap < offsets.size(); ++tap) {
      STOKER_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        own[v] =
            hn::MulAdd(splat(weights[tap]), load(x + offsets[tap] + i + v * kLanes<float>), own[v]);
      }
    }
    STOKER_UNROLL
    for (int v = 0; v < kVectors; ++v) store(own[v], sums + i + v * kLanes<float>);
  }
}

constexpr StripKernels kKernels{interleave, transpose, gather, narrow, correlate};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

const StripKernels& strip_kernels() { return STOKER_FOR_ACTIVE_TARGET(kKernels); }

}  // namespace stoker::cpu
#endif
