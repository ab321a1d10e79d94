// The rows that stage a packed weight in Hopper's shared memory, for the tensor cores.
#include "backends/cuda/matmul_staged.hpp"

#include <algorithm>

#include "backends/cuda/families.hpp"
#include "backends/cuda/staged_schedule.hpp"
#include "backends/cuda/tensor_map.hpp"
#include "ops/matmul.hpp"
#include "ops/quant.hpp"

namespace stoker::cuda {
namespace {

using experimental::Kernel;

/// The workspace holds x as halves, where a quantised weight meets many tokens, and then the sums
/// of the slices, where they are spread over blocks.
class StagedProduct {
 public:
  StagedProduct(const Call& call, bool invariant)
      : call_(call), x_(call.input(0)), invariant_(invariant) {
    if (call.input(1).dtype() == DType::u8) {
      const ops::QuantMatmulCall p(call);
      format_ = p.format;
      shape_ = {p.m,
                p.n,
                p.k,
                true,
                kQuantStageDepth,
                boxes_before(ops::layout_of(p.format), Plane::kKinds)};
    } else {
      const ops::MatmulCall p(call);
      bias_ = scalars_of(p.bias);
      shape_ = {p.a.numel() / std::max<Index>(p.k, 1),
                p.n,
                p.k,
                false,
                kHalfStageDepth,
                2 * kHalfStageDepth};
    }
  }

  [[nodiscard]] Decline declines() const {
    if (gpu().architecture() != 90) return "it needs compute capability 9.0";
    if (!format_) {
      if (call_.options<MatmulOptions>().epilogue.defined()) return "it has no epilogue";
      if (gpu::matrix_strides(call_.input(1)).row != 1) return "b has no dense columns";
    }
    if (shape_.depth == 0 || call_.output().numel() == 0) return "the product is empty";
    if (shape_.depth % 8 != 0 || (x_.is_dense() && !aligned(x_.data(), 16))) {
      return "K does not come in aligned runs of 8";
    }
    const bool is_vast = std::max(shape_.rows, shape_.depth) > 1 << 22 || shape_.tokens > 1 << 30;
    return is_vast ? "an extent is too large" : nullptr;
  }

  [[nodiscard]] std::size_t workspace() const {
    const StagedSchedule s = chosen();
    if (s.by_warps()) return 0;
    const Index tiles = s.slicing == Slicing::across_blocks ? s.grid.blocks * s.slices : 0;
    return arranged_bytes() + tiles * s.tile_rows * s.tile_tokens * sizeof(float);
  }

  void run() const {
    const StagedSchedule s = chosen();
    StagedArguments args = arguments(s);
    const DType out = call_.output().dtype();
    if (s.by_warps()) {
      launch(call_, program("matvec_mma.cu", "matvec_mma", weights(s), x_.dtype(), out), s.grid,
             args);
      return;
    }
    const void* halves = format_ ? call_.workspace : x_.data();
    const Index depth = format_ ? shape_.padded_depth() : shape_.depth;
    if (format_) {
      launch(call_, program("gemm_wgmma.cu", "arrange", half(), x_.dtype()),
             Grid::covering(shape_.tokens * depth / 16),
             ArrangeArguments{call_.workspace, x_.data(), args.tokens, args.depth});
    }
    args.panels =
        tensor_map(halves, 2, {{depth, 1, kPanelDepth}, {shape_.tokens, depth, s.tile_tokens}});
    args.partial_sums = call_.workspace + arranged_bytes();
    args.finished = device_of(call_).counters();
    args.out_in_runs = shape_.rows % 4 == 0 && aligned(args.out, 4 * size_of(out));
    launch(call_,
           program("gemm_wgmma.cu", "gemm_wgmma", weights(s), out, s.tile_tokens,
                   static_cast<int>(s.slicing)),
           s.grid, args);
  }

  [[nodiscard]] StagedSchedule chosen() const {
    return schedule(gpu(), shape_, invariant_, call_.tiling);
  }

  /// The type that fetches and decodes them.
  [[nodiscard]] std::string weights(const StagedSchedule& s) const {
    if (!format_) return text("StagedHalves<{}, {}>", half(), s.tile_rows);
    // One token cannot hide the slower decoder. The other needs bf16's range, and scales in f16's.
    const bool rounds_once = !invariant_ || half() == DType::f16 ||
                             ops::layout_of(*format_).d_type != quant::ScaleType::f16;
    return text("StagedGroups<{}, {}, {}, {}>", static_cast<int>(*format_), half(), s.tile_rows,
                rounds_once);
  }

  [[nodiscard]] StagedArguments arguments(const StagedSchedule& s, Index apart = 0) const {
    StagedArguments args{.x = x_.data(),
                         .out = call_.output().data(),
                         .bias = bias_,
                         .tokens = static_cast<int>(shape_.tokens),
                         .rows = static_cast<int>(shape_.rows),
                         .depth = static_cast<int>(shape_.depth),
                         .slices = s.slices,
                         .weight_slots = s.weight_slots,
                         .x_slots = s.x_slots,
                         .early_slots = s.early_slots};
    const int parts = apart > 0 ? 2 : 1;
    const auto map = [&](Index offset, int size, const MapAxis& row, Index pitch, Swizzle swizzle) {
      return tensor_map(
          static_cast<const std::byte*>(call_.input(1).data()) + offset, size,
          {row, {shape_.rows - apart, pitch, s.tile_rows / parts}, {parts, apart * pitch, parts}},
          swizzle);
    };
    if (!format_) {
      args.planes[0] = map(0, 2, {shape_.depth, 1, kPanelDepth}, shape_.depth, Swizzle::bytes_128);
      return args;
    }
    const quant::Layout& layout = ops::layout_of(*format_);
    const Index groups = shape_.depth / 32;
    for (int kind = 0; kind < Plane::kKinds; ++kind) {
      const Plane plane(layout, kind);
      if (plane.stage_bytes == 0) continue;
      args.planes[kind] = map(shape_.rows * pitches_before(layout, kind, groups), 1,
                              {plane.row_bytes(groups), 1, plane.box_bytes()}, plane.pitch(groups),
                              plane.is_swizzled() ? Swizzle::bytes_128 : Swizzle::none);
    }
    return args;
  }

 private:
  [[nodiscard]] const Gpu& gpu() const { return device_of(call_).gpu(); }
  [[nodiscard]] DType half() const { return x_.dtype() == DType::f16 ? DType::f16 : DType::bf16; }
  [[nodiscard]] Index arranged_bytes() const {
    return format_ ? 2 * shape_.tokens * shape_.padded_depth() : 0;
  }

  const Call& call_;
  const Tensor& x_;
  bool invariant_;
  std::optional<Format> format_;
  Scalars bias_;
  StagedShape shape_{};
};

Kernel row_of(const char* op, bool invariant, experimental::Efficiency efficiency) {
  return {.op = op,
          .backend = Backend::cuda,
          .name = invariant ? "wgmma_fixed_packed" : "wgmma_packed",
          .packed = true,
          .efficiency = efficiency,
          .supports =
              [invariant](const Call& call) { return StagedProduct(call, invariant).declines(); },
          .workspace =
              [invariant](const Call& call) { return StagedProduct(call, invariant).workspace(); },
          .run = [invariant](const Call& call) { StagedProduct(call, invariant).run(); }};
}

}  // namespace

bool WarpMatvec::takes(const Call& call) { return StagedProduct(call, true).chosen().by_warps(); }

WarpMatvec WarpMatvec::of(const Call& call, Index apart) {
  const StagedProduct product(call, true);
  const StagedSchedule s = product.chosen();
  return {product.arguments(s, apart), product.weights(s), s.grid};
}

// The efficiencies put the crossovers where they were measured: a quantised weight comes here from
// three tokens to some thousands, and one of halves from two to ten.
void add_staged_matmul_rows(Table& table) {
  Kernel fastest = row_of("matmul_quant", false, {9, 0.42});
  fastest.guarantee = {.error = {.rounds_activations = true}};
  fastest.tilings = {{128, 128, 1}, {192, 128, 1}, {128, 256, 1},
                     {128, 128, 2}, {128, 32, 4},  {64, 32, 8}};
  add_rows(table, fastest);

  Kernel fixed = row_of("matmul_quant", true, {8, 0.41});
  fixed.guarantee = {.batch_invariant = true, .error = {.rounds_activations = true}};
  add_rows(table, fixed);

  for (const char* op : {"matmul", "matmul_bias"}) {
    Kernel row = row_of(op, true, {6, 0.565});
    row.guarantee = kExacting;
    add_rows(table, row, [](const Signature& dtypes) { return is_half(dtypes[0]); });
  }
}

}  // namespace stoker::cuda
