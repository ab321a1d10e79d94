// What every kernel builds on: launch order, vectors, walks and reductions.
#pragma once

#include "backends/cuda/kernels/scalar.cuh"

namespace stoker::cuda {

template <class Arguments>
Arguments argument_of(void (*kernel)(const Arguments&));

/// In a graph on Hopper, a kernel starts while the one before it still runs. So each must call
/// this before it touches any memory but packed weights, and before it returns. Address arithmetic
/// that comes first is free.
inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

inline void allow_next_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Safe before `await_inputs`, since L2 is coherent.
inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

inline int lane() { return threadIdx.x % 32; }
inline int warp() { return threadIdx.x / 32; }
inline Index grid_thread() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }
inline Index grid_threads() { return Index{gridDim.x} * blockDim.x; }

template <class T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T& operator[](int i) { return items[i]; }
  const T& operator[](int i) const { return items[i]; }

  T items[kCount];
};

template <int kCount, class T>
Vector<T, kCount> load(const T* address) {
  return *reinterpret_cast<const Vector<T, kCount>*>(address);
}

template <int kCount, class T>
void store(T* address, const Vector<T, kCount>& values) {
  *reinterpret_cast<Vector<T, kCount>*>(address) = values;
}

template <class T, int kCount>
Vector<Wide<T>, kCount> widen(const Vector<T, kCount>& values) {
  Vector<Wide<T>, kCount> wide;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kSame<T, bf16> && kCount % 2 == 0) {
      // One instruction each, where taking the halves apart first makes it two.
      const u32 pair = bit_cast<Vector<u32, kCount / 2>>(values)[i / 2];
      wide[i] = __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
    } else {
      wide[i] = widen(values[i]);
    }
  }
  return wide;
}

template <class T, class W, int kCount>
Vector<T, kCount> narrow(const Vector<W, kCount>& wide) {
  if constexpr (kSame<T, bf16> && kCount % 2 == 0) {
    Vector<u32, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) pairs[i] = to_bf16_pair(wide[2 * i], wide[2 * i + 1]);
    return bit_cast<Vector<T, kCount>>(pairs);
  } else {
    Vector<T, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = narrow<T>(wide[i]);
    return values;
  }
}

/// Elements in runs of kCount. `kAligned` promises a step of 1 and whole, aligned runs. It changes
/// only the instructions used, so that alignment never changes a result.
template <class T, int kCount, bool kAligned>
struct Line {
  T* data;
  Index width;
  Index step = 1;

  /// Zeros past the end.
  Vector<T, kCount> read(Index first) const {
    Vector<T, kCount> values{};
    if constexpr (kAligned) {
      if (first < width) values = load<kCount>(data + first);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (first + i < width) values[i] = data[(first + i) * step];
      }
    }
    return values;
  }

  void write(Index first, const Vector<T, kCount>& values) const {
    if constexpr (kAligned) {
      if (first < width) store(data + first, values);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (first + i < width) data[(first + i) * step] = values[i];
      }
    }
  }
};

template <class T>
T* typed(const void* data, Index offset = 0) {
  return static_cast<T*>(const_cast<void*>(data)) + offset;
}

template <int kOperands>
struct Offsets {
  Index operator[](int operand) const { return of[operand]; }

  Index of[kOperands];
};

template <int kOperands>
Offsets<kOperands> locate(const Walk<kOperands>& walk, Index step) {
  Offsets<kOperands> offsets{};
#pragma unroll 1
  for (int axis = 0; axis < walk.rank; ++axis) {
    const Index outer = axis + 1 < walk.rank ? step / walk.axes[axis].extent : 0;
    const Index position = step - outer * walk.axes[axis].extent;
#pragma unroll
    for (int i = 0; i < kOperands; ++i) offsets.of[i] += position * walk.axes[axis].strides[i];
    step = outer;
  }
  return offsets;
}

template <class T>
T shuffle_xor(T value, int distance) {
  auto words = bit_cast<Vector<u32, sizeof(T) / 4>>(value);
#pragma unroll
  for (int i = 0; i < sizeof(T) / 4; ++i) words[i] = __shfl_xor_sync(~0U, words[i], distance);
  return bit_cast<T>(words);
}

struct Sum {
  template <class T>
  T operator()(T a, T b) const {
    return a + b;
  }
};

/// Passes over NaN.
struct Max {
  float operator()(float a, float b) const { return fmaxf(a, b); }
  double operator()(double a, double b) const { return fmax(a, b); }
  template <class T>
  T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

/// Over the lanes that differ only in the bits from kFrom up to, but without, kTo. All get it.
template <int kTo = 32, int kFrom = 1, class T, class Combine>
T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kTo / 2; distance >= kFrom; distance /= 2) {
    value = combine(value, shuffle_xor(value, distance));
  }
  return value;
}

/// Every thread must call it, and gets the result.
template <class T, class Combine>
T block_reduce(T value, T identity, Combine combine) {
  __shared__ T by_warp[32];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane() == 0) by_warp[warp()] = value;
  __syncthreads();
  return warp_reduce(lane() < blockDim.x / 32 ? by_warp[lane()] : identity, combine);
}

}  // namespace stoker::cuda
