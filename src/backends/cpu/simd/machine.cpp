#include "backends/cpu/simd/machine.hpp"

#include <cstring>

#include "backends/cpu/simd/primitives.hpp"
#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/machine.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/primitives-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using expr::Primitive;
using Source = FormulaProgram::Source;

/// Half of AVX2's registers.
constexpr int kVectors = 8;
/// The hardware's prefetcher falls behind while a block is being computed.
constexpr std::size_t kPrefetchBytes = 4096;

constexpr int code_of(Primitive primitive) { return static_cast<int>(primitive); }
constexpr int uniform(Primitive primitive) { return Instruction::kUniform + code_of(primitive); }
constexpr int reading(DType dtype) { return Instruction::kRead + static_cast<int>(dtype); }
constexpr int writing(DType dtype) { return Instruction::kWrite + static_cast<int>(dtype); }

/// The machine's register.
template <class T>
struct Block {
  static constexpr std::int64_t kCount = kVectors * kLanes<T>;
  using Slot = std::array<T, kCount>;
  using Integer = hwy::MakeSigned<T>;

  template <class Body>
  HWY_INLINE void each(const Body& body) {
    STOKER_UNROLL
    for (int i = 0; i < kVectors; ++i) body(vectors[i], i * kLanes<T>);
  }

  HWY_INLINE void recall(const Slot& slot) {
    each([&](Vector<T>& v, std::int64_t at) STOKER_INLINE { v = load(&slot[at]); });
  }
  HWY_INLINE void keep(Slot& slot) {
    each([&](Vector<T>& v, std::int64_t at) STOKER_INLINE { store(v, &slot[at]); });
  }

  HWY_INLINE void call(Primitive primitive, const Slot& b, const Slot& c, Slot& scratch) {
    keep(scratch);
    const std::array<const T*, 3> arrays{scratch.data(), b.data(), c.data()};
    apply(primitive, arrays.data(), scratch.data(), kCount);
    recall(scratch);
  }

  template <Primitive kPrimitive>
  HWY_INLINE void step(const Slot& b, const Slot& c, Slot& scratch) {
    if constexpr (kPrimitive > Primitive::remainder && !std::is_same_v<T, float>) {
      call(kPrimitive, b, c, scratch);
    } else {
      each([&](Vector<T>& v, std::int64_t at)
               STOKER_INLINE { v = evaluate<kPrimitive>(v, load(&b[at]), load(&c[at])); });
    }
  }

  template <Primitive kPrimitive>
  HWY_INLINE void uniform_step(const Slot& b, const Slot& c) {
    const Vector<T> second = load(b.data());
    const Vector<T> third = load(c.data());
    each([&](Vector<T>& v, std::int64_t)
             STOKER_INLINE { v = evaluate<kPrimitive>(v, second, third); });
  }

  /// Whether the machine for T is ever asked to read or write `Stored`.
  template <class Stored>
  static constexpr bool kMeets =
      std::is_same_v<Stored, T> || std::is_same_v<Stored, std::uint8_t> ||
      (std::is_same_v<T, float> && hwy::IsSpecialFloat<Stored>()) ||
      (std::is_same_v<T, std::int32_t> && std::is_integral_v<Stored> && sizeof(Stored) < 4) ||
      (std::is_same_v<T, std::int64_t> && std::is_same_v<Stored, std::uint32_t>);

  template <class Stored, bool kIsBool = false>
  HWY_INLINE void read(const Source& input, std::int64_t index) {
    if constexpr (kMeets<Stored>) {
      const Stored* from =
          reinterpret_cast<const Stored*>(input.data) + (input.repeats ? 0 : index);
      STOKER_UNROLL
      for (std::size_t byte = 0; byte < sizeof(Stored) * kCount; byte += 64) {
        hwy::Prefetch(reinterpret_cast<const std::byte*>(from) + byte + kPrefetchBytes);
      }
      each([&](Vector<T>& v, std::int64_t at) STOKER_INLINE {
        const hn::Rebind<Stored, hn::ScalableTag<T>> tag;
        auto stored = hn::LoadU(tag, from + at);
        if constexpr (kIsBool) stored = hn::Min(stored, hn::Set(tag, 1));
        v = widened(stored);
      });
    }
  }

  /// With `streams`, the array is aligned to a cache line.
  template <class Stored>
  HWY_INLINE void write(std::byte* array, std::int64_t index, bool streams) {
    const auto write_with = [&](auto put) STOKER_INLINE {
      if constexpr (kMeets<Stored> && hwy::IsSpecialFloat<Stored>()) {
        STOKER_UNROLL
        for (int i = 0; i < kVectors; i += 2) {
          put(halves_from_f32<Stored>(vectors[i], vectors[i + 1]),
              reinterpret_cast<std::uint16_t*>(array) + index + i * kLanes<T>);
        }
      } else if constexpr (kMeets<Stored>) {
        each([&](Vector<T>& v, std::int64_t at) STOKER_INLINE {
          put(narrowed<Stored>(v), reinterpret_cast<Stored*>(array) + index + at);
        });
      }
    };
    if constexpr (sizeof(Stored) * kLanes<T> >= 16) {
      if (streams) {
        write_with([]<class V>(V v, auto* to)
                       STOKER_INLINE { hn::Stream(v, hn::DFromV<V>(), to); });
        return;
      }
    }
    write_with([]<class V>(V v, auto* to) STOKER_INLINE { hn::StoreU(v, hn::DFromV<V>(), to); });
  }

  template <class V, class Stored = hn::TFromV<V>>
  static HWY_INLINE Vector<T> widened(V stored) {
    if constexpr (std::is_same_v<Stored, T>) {
      return stored;
    } else if constexpr (hwy::IsSpecialFloat<Stored>()) {
      return to_f32(stored);
    } else if constexpr (std::is_integral_v<T>) {
      return hn::PromoteTo(kTag<T>, stored);
    } else {
      return hn::ConvertTo(kTag<T>, hn::PromoteTo(kTag<Integer>, stored));
    }
  }

  /// To the low bits of an integer.
  template <class Stored>
  static HWY_INLINE auto narrowed(Vector<T> values) {
    if constexpr (std::is_same_v<Stored, T>) {
      return values;
    } else if constexpr (std::is_integral_v<T>) {
      const hn::Rebind<hwy::MakeUnsigned<Stored>, hn::ScalableTag<T>> tag;
      return hn::BitCast(hn::Rebind<Stored, decltype(tag)>(),
                         hn::TruncateTo(tag, as<hwy::MakeUnsigned<T>>(values)));
    } else {
      // A comparison's result, whose top three bits are 001 or 000.
      return Block<Integer>::template narrowed<Stored>(
          hn::ShiftRight<8 * sizeof(T) - 3>(as<Integer>(values)));
    }
  }

  Vector<T> vectors[kVectors];
};

/// `count` is one or more whole blocks, and an input that repeats is a block of its element. The
/// first slot is the machine's own.
template <class T>
HWY_NOINLINE void run_blocks(const FormulaProgram& program, const Source* inputs, std::byte* out,
                             std::int64_t count, bool past_cache, typename Block<T>::Slot* slots) {
  using enum Primitive;
  const Instruction* const first = program.instructions().data();
  typename Block<T>::Slot& scratch = *slots++;
  const bool streams = past_cache && reinterpret_cast<std::uintptr_t>(out) % 64 == 0;
  Block<T> block{};
  std::int64_t index = 0;
  // A step is eight instructions, so this loop must add few: each case decodes only what it needs.
  for (const Instruction* next = first;;) {
    const Instruction* now = next++;
    const auto b = [&]() STOKER_INLINE -> auto& { return slots[now->operands[0]]; };
    const auto c = [&]() STOKER_INLINE -> auto& { return slots[now->operands[1]]; };
    // clang-format off
    switch (now->code) {
      case Instruction::kRecall: block.recall(b()); continue;
      case Instruction::kKeep: block.keep(b()); continue;
      case Instruction::kSquare: block.each([](Vector<T>& v, std::int64_t) STOKER_INLINE { v = v * v; }); continue;

      case code_of(add): block.template step<add>(b(), c(), scratch); continue;
      case code_of(sub): block.template step<sub>(b(), c(), scratch); continue;
      case code_of(mul): block.template step<mul>(b(), c(), scratch); continue;
      case code_of(fma): block.template step<fma>(b(), c(), scratch); continue;
      case code_of(neg): block.template step<neg>(b(), c(), scratch); continue;
      case code_of(abs): block.template step<abs>(b(), c(), scratch); continue;
      case code_of(relu): block.template step<relu>(b(), c(), scratch); continue;
      case code_of(less): block.template step<less>(b(), c(), scratch); continue;
      case code_of(select): block.template step<select>(b(), c(), scratch); continue;
      case code_of(minimum): block.template step<minimum>(b(), c(), scratch); continue;
      case code_of(maximum): block.template step<maximum>(b(), c(), scratch); continue;
      case code_of(exp): block.template step<exp>(b(), c(), scratch); continue;
      case code_of(sigmoid): block.template step<sigmoid>(b(), c(), scratch); continue;
      case code_of(normal_cdf): block.template step<normal_cdf>(b(), c(), scratch); continue;
      case code_of(to_bf16): block.template step<to_bf16>(b(), c(), scratch); continue;

      case uniform(add): block.template uniform_step<add>(b(), c()); continue;
      case uniform(sub): block.template uniform_step<sub>(b(), c()); continue;
      case uniform(mul): block.template uniform_step<mul>(b(), c()); continue;
      case uniform(fma): block.template uniform_step<fma>(b(), c()); continue;
      case uniform(less): block.template uniform_step<less>(b(), c()); continue;
      case uniform(less_equal): block.template uniform_step<less_equal>(b(), c()); continue;
      case uniform(equal): block.template uniform_step<equal>(b(), c()); continue;
      case uniform(select): block.template uniform_step<select>(b(), c()); continue;
      case uniform(minimum): block.template uniform_step<minimum>(b(), c()); continue;
      case uniform(maximum): block.template uniform_step<maximum>(b(), c()); continue;

      case reading(dtype_of<T>()): block.template read<T>(inputs[now->operands[0]], index); continue;
      case reading(DType::f16): block.template read<hwy::float16_t>(inputs[now->operands[0]], index); continue;
      case reading(DType::bf16): block.template read<hwy::bfloat16_t>(inputs[now->operands[0]], index); continue;
      case reading(DType::u8): block.template read<std::uint8_t>(inputs[now->operands[0]], index); continue;
      case reading(DType::i8): block.template read<std::int8_t>(inputs[now->operands[0]], index); continue;
      case reading(DType::i16): block.template read<std::int16_t>(inputs[now->operands[0]], index); continue;
      case reading(DType::u32): block.template read<std::uint32_t>(inputs[now->operands[0]], index); continue;
      case reading(DType::boolean): block.template read<std::uint8_t, true>(inputs[now->operands[0]], index); continue;

      case writing(dtype_of<T>()): block.template write<T>(out, index, streams); break;
      case writing(DType::f16): block.template write<hwy::float16_t>(out, index, streams); break;
      case writing(DType::bf16): block.template write<hwy::bfloat16_t>(out, index, streams); break;
      case writing(DType::i16): block.template write<std::int16_t>(out, index, streams); break;
      case writing(DType::u32): block.template write<std::uint32_t>(out, index, streams); break;
      case writing(DType::u8):
      case writing(DType::i8):
      case writing(DType::boolean): block.template write<std::uint8_t>(out, index, streams); break;
        // clang-format on

      // The others would swell this loop, and gain less by staying in registers.
      default: block.call(static_cast<Primitive>(now->code), b(), c(), scratch); continue;
    }
    index += Block<T>::kCount;
    if (index == count) return;
    next = first;
  }
}

void repeat(const std::byte* element, std::size_t size, std::byte* to, std::size_t bytes) {
  std::uint64_t pattern = 0;
  for (std::size_t i = 0; i < 8; ++i) {
    pattern |= static_cast<std::uint64_t>(element[i & (size - 1)]) << 8 * i;
  }
  for (std::size_t at = 0; at < bytes; at += kLanes<std::uint8_t>) {
    store(as<std::uint8_t>(splat(pattern)), reinterpret_cast<std::uint8_t*>(to + at));
  }
}

template <class T>
void run(const FormulaProgram& program, const Source* inputs, std::byte* out, std::int64_t count,
         bool past_cache) {
  using Slot = typename Block<T>::Slot;
  const std::span<const DType> types = program.input_types();
  // On the stack and no larger than needed: 130 KB for the longest formula, and mostly 2 or 3.
  auto* slots = static_cast<Slot*>(
      __builtin_alloca_with_align(sizeof(Slot) * (2 + program.slots() + types.size()), 8 * 64));
  for (const auto& [slot, bits] : program.constants()) {
    slots[1 + slot].fill(hwy::BitCastScalar<T>(static_cast<hwy::MakeUnsigned<T>>(bits)));
  }
  std::array<Source, Formula::kMaxInputs> sources{};
  Slot* spare = slots + 1 + program.slots();
  const auto spare_for = [&](std::size_t i) { return reinterpret_cast<std::byte*>(&spare[i]); };
  for (std::size_t i = 0; i < types.size(); ++i) {
    sources[i] = inputs[i];
    if (!inputs[i].repeats) continue;
    repeat(inputs[i].data, size_of(types[i]), spare_for(i), sizeof(Slot));
    sources[i].data = spare_for(i);
  }
  const std::int64_t whole = count - count % Block<T>::kCount;
  if (whole > 0) run_blocks<T>(program, sources.data(), out, whole, past_cache, slots);
  if (whole == count) return;

  // The last block is padded with the first element, by which an integer can be divided.
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (inputs[i].repeats) continue;
    const std::size_t size = size_of(types[i]);
    repeat(inputs[i].data, size, spare_for(i), sizeof(Slot));
    std::memcpy(spare_for(i), inputs[i].data + whole * size, (count - whole) * size);
    sources[i].data = spare_for(i);
  }
  std::byte* last = spare_for(types.size());
  run_blocks<T>(program, sources.data(), last, Block<T>::kCount, false, slots);
  const auto size = static_cast<std::int64_t>(size_of(program.out_type()));
  std::memcpy(out + whole * size, last, (count - whole) * size);
}

void look_up(const std::uint16_t* table, const std::uint16_t* from, std::uint16_t* to,
             std::int64_t count, bool past_cache) {
  // Lane by lane, which takes 0.6 of the time of a gather.
  const hn::FixedTag<std::uint16_t, 8> tag;
  std::int64_t i = 0;
  for (; i + 32 <= count; i += 32) {
    hwy::Prefetch(from + i + kPrefetchBytes / 2);
    STOKER_UNROLL
    for (std::int64_t at = i; at < i + 32; at += 8) {
      const auto of = [&](int lane) { return table[from[at + lane]]; };
      store(hn::Dup128VecFromValues(tag, of(0), of(1), of(2), of(3), of(4), of(5), of(6), of(7)),
            to + at, past_cache);
    }
  }
  for (; i < count; ++i) to[i] = table[from[i]];
}

constexpr auto kLookUp = &look_up;
constexpr std::array<Machine, 4> kMachines{run<float>, run<double>, run<std::int32_t>,
                                           run<std::int64_t>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

Machine machine_for(DType compute) {
  const bool integer = compute == DType::i32 || compute == DType::i64;
  return STOKER_FOR_ACTIVE_TARGET(kMachines)[(integer ? 2 : 0) + size_of(compute) / 8];
}

void look_up(const std::uint16_t* table, const std::uint16_t* from, std::uint16_t* to,
             std::int64_t count, bool past_cache) {
  STOKER_FOR_ACTIVE_TARGET(kLookUp)(table, from, to, count, past_cache);
}

}  // namespace stoker::cpu
#endif
