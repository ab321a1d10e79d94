// One phase of a convolution: directly, or as a matrix product that gathers its right operand.
#include "backends/cuda/kernels/tile.cuh"
#include "backends/cuda/kernels/tile_mma.cuh"

namespace stoker::cuda {

/// A thread makes `kRows` outputs, one below the other, which share each weight.
template <class T, int kRows>
void conv_direct(const ConvArguments& args) {
  using W = Wide<T>;
  const ConvArguments::Axis& down = args.down;
  const ConvArguments::Axis& across = args.across;
  const u32 channels = args.groups * args.out_channels;
  const u32 bands = ceil_div(down.outputs, kRows);
  const u32 own = grid_thread();
  const int column = own % across.outputs;
  const int first_row = own / across.outputs % bands * kRows;
  const u32 image = own / across.outputs / bands;
  await_inputs();
  if (image >= args.batch) return;

  for (u32 channel = blockIdx.y; channel < channels; channel += gridDim.y) {
    const u32 group = channel / args.out_channels;
    const T* x = typed<T>(args.x, group * args.x_strides[0] + image * args.x_strides[2]);
    const T* w = typed<T>(
        args.w, group * args.w_strides[0] + channel % args.out_channels * args.w_strides[2]);
    W sums[kRows] = {};
    for (int c = 0; c < args.in_channels; ++c, x += args.x_strides[1], w += args.w_strides[1]) {
      for (int ky = 0; ky < down.taps; ++ky) {
        const int top = down.origin + first_row * down.stride + ky * down.dilation;
        const T* taps = w + (down.first_tap + ky * down.tap_step) * args.w_strides[3];
        for (int kx = 0; kx < across.taps; ++kx) {
          const int at = across.origin + column * across.stride + kx * across.dilation;
          const W weight =
              widen(taps[(across.first_tap + kx * across.tap_step) * args.w_strides[4]]);
          const T* from = x + top * args.x_strides[3] + at * args.x_strides[4];
#pragma unroll
          for (int i = 0; i < kRows; ++i, from += down.stride * args.x_strides[3]) {
            const bool inside = u32(at) < across.inputs && u32(top) + i * down.stride < down.inputs;
            sums[i] = fma(weight, widen(inside ? *from : T{}), sums[i]);
          }
        }
      }
    }
    const W bias = args.bias.data ? read_float<W>(args.bias, channel) : 0;
    T* y = typed<T>(args.y, image * args.y_strides[0] + channel * args.y_strides[1] +
                                column * args.y_strides[3]);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = first_row + i;
      if (row < down.outputs) y[row * args.y_strides[2]] = narrow<T>(sums[i] + bias);
    }
  }
}

/// Puts 16 bytes of channels side by side, as `To`, with zeros after the last.
template <class From, class To>
void gather_channels(const RunsArguments& args) {
  constexpr int kCount = 16 / sizeof(To);
  u32 rest = grid_thread();
  Index offset = 0;
  int first = 0;
#pragma unroll
  for (int axis = 4; axis >= 0; --axis) {
    const u32 position = rest % args.extents[axis];
    if (axis == 1) first = position * kCount;
    offset += (axis == 1 ? first : position) * args.strides[axis];
    rest /= args.extents[axis];
  }
  await_inputs();
  if (grid_thread() >= args.count) return;
  const Vector<From, kCount> values =
      Line<From, kCount, false>{typed<From>(args.source, offset), args.channels - first,
                                args.strides[1]}
          .read(0);
  if constexpr (kSame<From, To>) {
    store(typed<To>(args.runs, grid_thread() * kCount), values);
  } else {
    store(typed<To>(args.runs, grid_thread() * kCount), widen(values));
  }
}

/// A tile: out channels of one group, by pixels of all images.
template <int kRows, int kColumns>
struct ConvPlace {
  explicit ConvPlace(const ConvArguments& args)
      : pixels(args.batch * args.down.outputs * args.across.outputs) {
    const u32 down = ceil_div(args.out_channels, kRows);
    const u32 across = ceil_div(pixels, kColumns);
    channel = blockIdx.x % down * kRows;
    pixel = blockIdx.x / down % across * kColumns;
    group = blockIdx.x / down / across;
  }

  int pixels, channel, pixel, group;
};

/// A place among [outer, rows, columns], which moves on without dividing.
struct Position {
  Position(u32 index, u32 rows, u32 columns)
      : outer(index / columns / rows), row(index / columns % rows), column(index % columns) {}

  void advance(const Position& by, int rows, int columns) {
    column += by.column;
    const bool next_row = column >= columns;
    column -= next_row ? columns : 0;
    row += by.row + next_row;
    const bool next_outer = row >= rows;
    row -= next_outer ? rows : 0;
    outer += by.outer + next_outer;
  }

  int outer, row, column;
};

/// The runs that one thread fetches of w, or with `kImage` of x: in each step of `kRuns` the same
/// one, for `kLines` out channels or pixels.
template <bool kImage, int kWidth, int kRuns, int kThreads>
class RunWalk {
 public:
  static constexpr int kApart = kThreads / kRuns;
  static constexpr int kLines = kWidth / kApart;

  RunWalk(const ConvArguments& args, int group, int first)
      : args_(args),
        runs_(kImage ? typed<Run>(args.x, group * args.x_strides[0])
                     : typed<Run>(args.w, group * args.w_strides[0])),
        tap_(threadIdx.x % kRuns, max(args.down.taps, 1), max(args.across.taps, 1)),
        step_(kRuns, max(args.down.taps, 1), max(args.across.taps, 1)) {
    first += threadIdx.x / kRuns;
    Position pixel(first, args.down.outputs, args.across.outputs);
    const Position apart(kApart, args.down.outputs, args.across.outputs);
#pragma unroll
    for (int j = 0; j < kLines; ++j) {
      // Lines past the end repeat others, and their sums are dropped.
      if constexpr (kImage) {
        tops_[j] = args.down.origin + pixel.row * args.down.stride;
        lefts_[j] = args.across.origin + pixel.column * args.across.stride;
        starts_[j] = min(pixel.outer, args.batch - 1) * u32(args.x_strides[2]) +
                     tops_[j] * u32(args.x_strides[3]) + lefts_[j];
        pixel.advance(apart, args.down.outputs, args.across.outputs);
      } else {
        starts_[j] = min(first + j * kApart, args.out_channels - 1) * u32(args.w_strides[2]);
      }
    }
  }

  /// Calls `take(j, run, live)` for each line, and moves on a step.
  template <class Take>
  void next(Take take) {
    const ConvArguments::Axis& down = args_.down;
    const ConvArguments::Axis& across = args_.across;
    const Index* strides = kImage ? args_.x_strides : args_.w_strides;
    const int row = kImage ? tap_.row * down.dilation : down.first_tap + tap_.row * down.tap_step;
    const int column =
        kImage ? tap_.column * across.dilation : across.first_tap + tap_.column * across.tap_step;
    const u32 offset = tap_.outer * u32(strides[1]) + row * u32(strides[3]) + column;
    const bool deep = tap_.outer < args_.in_channels;
#pragma unroll
    for (int j = 0; j < kLines; ++j) {
      const bool inside =
          !kImage || (u32(tops_[j] + row) < down.inputs && u32(lefts_[j] + column) < across.inputs);
      take(j, runs_ + (starts_[j] + offset), deep && inside);
    }
    tap_.advance(step_, down.taps, across.taps);
  }

 private:
  const ConvArguments& args_;
  const Run* runs_;
  Position tap_, step_;
  u32 starts_[kLines];
  int tops_[kLines], lefts_[kLines];
};

/// What writes the sums of four pixels, from a tile's `own`.
template <class Out, class Place>
auto outputs_of(const ConvArguments& args, const Place& place, int own) {
  Position pixel(place.pixel + own, args.down.outputs, args.across.outputs);
  Vector<Index, 4> offsets;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    offsets[i] = pixel.outer * args.y_strides[0] + pixel.row * args.y_strides[2] +
                 pixel.column * args.y_strides[3];
    pixel.advance(Position(1, 1, 2), args.down.outputs, args.across.outputs);
  }
  const int count = place.pixels - place.pixel - own;
  return [&args, &place, offsets, count](int row, Vector<float, 4> sums) {
    if (place.channel + row >= args.out_channels || count <= 0) return;
    const int channel = place.group * args.out_channels + place.channel + row;
    const float bias =
        args.bias.data ? widen(*typed<Out>(args.bias.data, channel * args.bias.stride)) : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += bias;
    const Vector<Out, 4> values = narrow<Out>(sums);
    Out* y = typed<Out>(args.y, channel * args.y_strides[1]);
    if (args.y_in_runs) return store(y + offsets[0], values);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) y[offsets[i]] = values[i];
    }
  };
}

inline int depth_in_runs(const ConvArguments& args) {
  return args.in_channels * args.down.taps * args.across.taps;
}

template <bool kImage, int kSize>
struct FloatRuns {
  static constexpr int kWidth = kSize;
  static constexpr int kDepth = 16;
  using Walk = RunWalk<kImage, kWidth, 4, kTileThreads>;

  void fetch() {
    walk.next([&](int j, const Run* run, bool live) { held[j] = live ? *run : Run{}; });
  }

  void stage(Panel<float, kDepth, kWidth>& panel) const {
#pragma unroll
    for (int e = 0; e < 4 * Walk::kLines; ++e) {
      panel[threadIdx.x % 4 * 4 + e % 4][threadIdx.x / 4 + e / 4 * Walk::kApart] =
          __uint_as_float(held[e / 4][e % 4]);
    }
  }

  Walk walk;
  Run held[Walk::kLines];
};

template <class Out, int kRows, int kColumns>
void conv_tiled(const ConvArguments& args) {
  const ConvPlace<kRows, kColumns> place(args);
  const FloatRuns<false, kRows> w{{args, place.group, place.channel}};
  const FloatRuns<true, kColumns> x{{args, place.group, place.pixel}};
  await_inputs();
  multiply_tile<float>(w, x, ceil_div(depth_in_runs(args), 4),
                       [&](int column) { return outputs_of<Out>(args, place, column); });
}

template <bool kImage, int kSize>
struct HalfRuns : RunPanel<kSize, true> {
  void fetch(Run* panel) {
    // Neighbouring taps read the same pixels.
    walk.next([&](int j, const Run* run, bool live) {
      RunPanel<kSize, true>::template start_copy<kImage>(panel, j, run, live);
    });
  }

  RunWalk<kImage, kSize, kMmaDepth / 8, kMmaThreads> walk;
};

template <class Half, int kRows, int kColumns>
void conv_mma(const ConvArguments& args) {
  const ConvPlace<kRows, kColumns> place(args);
  const HalfRuns<false, kRows> w{{}, {args, place.group, place.channel}};
  const HalfRuns<true, kColumns> x{{}, {args, place.group, place.pixel}};
  await_inputs();
  multiply_on_tensor_cores<Half>(w, x, ceil_div(depth_in_runs(args), kMmaDepth / 8),
                                 [&](int column) { return outputs_of<Half>(args, place, column); });
}

}  // namespace stoker::cuda
