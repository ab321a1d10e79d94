// One part of an `ops::PixelSum`: directly, or as a matrix product whose depth is the pixels.
#include "backends/cuda/kernels/conv.cu"
#include "backends/cuda/kernels/conv_scan_backward_arguments.cuh"

namespace stoker::cuda {

/// Goes through a part of the coarse pixels in equal steps.
class PixelWalk {
 public:
  PixelWalk(const PixelSumArguments& args, int part, int first, int step)
      : args_(args),
        left_(min(args.part_length,
                  args.batch * args.down.outputs * args.across.outputs - part * args.part_length) -
              first),
        step_(step),
        at_(part * args.part_length + first, max(args.down.outputs, 1),
            max(args.across.outputs, 1)),
        by_(step, max(args.down.outputs, 1), max(args.across.outputs, 1)) {}

  bool live() const { return left_ > 0; }
  int image() const { return at_.outer; }
  int in_coarse_plane() const { return at_.row * args_.across.outputs + at_.column; }
  /// Where a tap meets a fine plane, or -1 in the padding.
  Index in_fine_plane(const Position& tap) const {
    const ConvArguments::Axis& down = args_.down;
    const ConvArguments::Axis& across = args_.across;
    const int row = down.origin + at_.row * down.stride + tap.row * down.dilation;
    const int column = across.origin + at_.column * across.stride + tap.column * across.dilation;
    const bool inside = u32(row) < down.inputs && u32(column) < across.inputs;
    return inside ? Index{row} * across.inputs + column : -1;
  }

  void advance() {
    at_.advance(by_, args_.down.outputs, args_.across.outputs);
    left_ -= step_;
  }

 private:
  const PixelSumArguments& args_;
  int left_, step_;
  Position at_, by_;
};

inline Index coarse_plane(const PixelSumArguments& args) {
  return args.down.outputs * args.across.outputs;
}
inline Index fine_plane(const PixelSumArguments& args) {
  return Index{args.down.inputs} * args.across.inputs;
}

template <class T>
void sum_directly(const PixelSumArguments& args) {
  using W = Wide<T>;
  const Position tap(blockIdx.x, args.down.taps, args.across.taps);
  const int all_rows = args.groups * args.rows;
  const int row = tap.outer / args.channels % all_rows;
  const Index channel = Index{row / args.rows} * args.channels + tap.outer % args.channels;
  PixelWalk walk(args, tap.outer / args.channels / all_rows, threadIdx.x, blockDim.x);
  await_inputs();
  W sum = 0;
  for (; walk.live(); walk.advance()) {
    const Index image = walk.image();
    W met = 1;
    if (args.fine != nullptr) {
      const Index at = walk.in_fine_plane(tap);
      const Index plane = image * args.groups * args.channels + channel;
      met = at < 0 ? 0 : widen(*typed<T>(args.fine, plane * fine_plane(args) + at));
    }
    const Index at = (image * all_rows + row) * coarse_plane(args) + walk.in_coarse_plane();
    sum = fma(widen(*typed<T>(args.coarse, at)), met, sum);
  }
  sum = block_reduce(sum, W(0), Sum{});
  if (threadIdx.x == 0) *typed<W>(args.sums, blockIdx.x) = sum;
}

/// A tile of the product for one group and one part. A run has `kRun` channels.
template <int kRows, int kColumns, int kRun>
struct SumPlace {
  explicit SumPlace(const PixelSumArguments& args) : taps(args.down.taps * args.across.taps) {
    const Position tile(blockIdx.x, ceil_div(ceil_div(args.channels, kRun) * taps * kRun, kColumns),
                        ceil_div(args.rows, kRows));
    row = tile.column * kRows;
    column = tile.row * kColumns;
    product = tile.outer;
  }

  /// What writes the sums of four columns, which are neighbouring channels under one tap.
  auto writer(const PixelSumArguments& args, int own) const {
    const int run = (column + own) / kRun;
    const int channel = run / taps * kRun + own % kRun;
    const Index pitch = Index{args.channels} * taps;
    float* first = typed<float>(
        args.sums, (Index{product} * args.rows + row) * pitch + Index{channel} * taps + run % taps);
    return [=, apart = taps, rows = args.rows - row, count = args.channels - channel](
               int i, const Vector<float, 4>& sums) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (i < rows && e < count) first[i * pitch + e * apart] = sums[e];
      }
    };
  }

  int taps, row, column, product;
};

/// The runs that one thread fetches of the coarse image, or of the fine one: always the same run of
/// a line across the tile, at pixels that are evenly spaced.
template <bool kFine, int kWidth, int kRun, int kThreads>
class PixelRuns {
 public:
  static constexpr int kInLine = kWidth / kRun;
  static constexpr int kApart = kThreads / kInLine;

  PixelRuns(const PixelSumArguments& args, int product, int first)
      : walk_(args, product / args.groups, threadIdx.x / kInLine, kApart),
        tap_(first / kRun + threadIdx.x % kInLine, kFine ? args.down.taps : 1,
             kFine ? args.across.taps : 1),
        plane_(kFine ? fine_plane(args) : coarse_plane(args)) {
    const int blocks = ceil_div(kFine ? args.channels : args.rows, kRun);
    exists_ = tap_.outer < blocks;
    const Index block = Index{product % args.groups} * blocks + min(tap_.outer, blocks - 1);
    runs_ = typed<Run>(kFine ? args.fine : args.coarse, block * args.batch * plane_);
  }

  /// Calls `take(run, live)`, and moves on.
  template <class Take>
  void next(Take take) {
    const Index at = kFine ? walk_.in_fine_plane(tap_) : walk_.in_coarse_plane();
    const bool live = exists_ && walk_.live() && at >= 0;
    take(runs_ + (live ? u32(walk_.image()) * plane_ + u32(at) : 0), live);
    walk_.advance();
  }

 private:
  PixelWalk walk_;
  Position tap_;  ///< Its `outer` is the block of channels.
  u32 plane_;
  bool exists_;
  const Run* runs_;
};

template <bool kFine, int kSize>
struct FloatPixels {
  static constexpr int kWidth = kSize;
  static constexpr int kDepth = 16;
  using Runs = PixelRuns<kFine, kWidth, 4, kTileThreads>;
  static constexpr int kLoads = kDepth / Runs::kApart;

  void fetch() {
#pragma unroll
    for (int j = 0; j < kLoads; ++j) {
      runs.next([&](const Run* run, bool live) { held[j] = live ? *run : Run{}; });
    }
  }

  void stage(Panel<float, kDepth, kWidth>& panel) const {
#pragma unroll
    for (int j = 0; j < kLoads; ++j) {
      store(&panel[threadIdx.x / Runs::kInLine + j * Runs::kApart][threadIdx.x % Runs::kInLine * 4],
            bit_cast<Vector<float, 4>>(held[j]));
    }
  }

  Runs runs;
  Run held[kLoads];
};

template <int kRows, int kColumns>
void sum_tiled(const PixelSumArguments& args) {
  const SumPlace<kRows, kColumns, 4> place(args);
  const FloatPixels<false, kRows> coarse{{args, place.product, place.row}};
  const FloatPixels<true, kColumns> fine{{args, place.product, place.column}};
  await_inputs();
  multiply_tile<float>(coarse, fine, ceil_div(args.part_length, 16),
                       [&](int column) { return place.writer(args, column); });
}

template <bool kFine, int kSize>
struct HalfPixels : RunPanel<kSize, false> {
  using Base = RunPanel<kSize, false>;

  void fetch(Run* panel) {
#pragma unroll
    for (int copy = 0; copy < Base::kCopies; ++copy) {
      // Neighbouring taps read the same pixels.
      runs.next([&](const Run* run, bool live) {
        Base::template start_copy<kFine>(panel, copy, run, live);
      });
    }
  }

  PixelRuns<kFine, kSize, 8, kMmaThreads> runs;
};

template <class Half, int kRows, int kColumns>
void sum_mma(const PixelSumArguments& args) {
  const SumPlace<kRows, kColumns, 8> place(args);
  const HalfPixels<false, kRows> coarse{{}, {args, place.product, place.row}};
  const HalfPixels<true, kColumns> fine{{}, {args, place.product, place.column}};
  await_inputs();
  multiply_on_tensor_cores<Half>(coarse, fine, ceil_div(args.part_length, kMmaDepth),
                                 [&](int column) { return place.writer(args, column); });
}

}  // namespace stoker::cuda
