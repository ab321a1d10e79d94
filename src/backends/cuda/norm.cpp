#include "ops/norm.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/families.hpp"
#include "backends/cuda/launch.hpp"

namespace stoker::cuda {
namespace {

/// Runs of 16 bytes that a thread keeps in registers.
constexpr int kHeld = 2;

Index run_of(DType dtype) { return static_cast<Index>(16 / size_of(dtype)); }

/// By the width alone, so that a row's bits do not depend on the batch.
Grid row_grid(Index rows, Index width, DType dtype) {
  const Index wanted = ceil_div(width, kHeld * run_of(dtype));
  return {rows, wanted <= 32    ? 32
                : wanted <= 128 ? 128
                : wanted <= 256 ? 256
                : wanted <= 512 ? 512
                                : 1024};
}

void run_norm(const Call& call, const ops::NormCall& norm) {
  const Tensor& x = norm.x;
  const Tensor& y = call.output();
  const bool adds = norm.residual.defined();
  const Tensor& sum = adds ? call.output(1) : y;
  const Tensor& residual = adds ? norm.residual : x;
  const Tensor& weight = norm.weight.defined() ? norm.weight : x;
  const Index width = x.shape()[-1];
  const bool whole_runs =
      width % run_of(x.dtype()) == 0 &&
      std::ranges::all_of(std::array{&x, &y, &sum, &residual, &weight},
                          [](const Tensor* operand) { return rows_aligned(*operand, 16); });
  const NormArguments args{y.data(),
                           x.data(),
                           sum.data(),
                           residual.data(),
                           norm.weight.data(),
                           scalars_of(norm.bias),
                           width,
                           norm.eps,
                           walk_of<4>(LoopNest::lines(x.rank() - 1, {&y, &x, &sum, &residual}))};
  launch(
      call,
      program("norm.cu", "norm", x.dtype(), weight.dtype(), kHeld, whole_runs, adds, norm.centred),
      row_grid(args.rows.count, width, x.dtype()), args);
}

void run_softmax(const Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& y = call.output();
  const int axis = resolve_axis(call.options<SoftmaxOptions>().dim, x.shape());
  const Index width = x.shape()[axis];
  const bool whole_runs = axis == x.rank() - 1 && width % run_of(x.dtype()) == 0 &&
                          rows_aligned(x, 16) && rows_aligned(y, 16);
  const SoftmaxArguments args{
      y.data(),          x.data(),          width,
      y.strides()[axis], x.strides()[axis], walk_of<2>(LoopNest::lines(axis, {&y, &x}))};
  launch(call, program("norm.cu", "softmax", x.dtype(), kHeld, whole_runs),
         row_grid(args.lines.count, width, x.dtype()), args);
}

}  // namespace

void add_norm_rows(Table& table) {
  const auto add = [&](const char* op, Layouts layouts, std::function<void(const Call&)> run) {
    add_rows(table, {.op = op,
                     .backend = Backend::cuda,
                     .name = "block_per_row",
                     .guarantee = kExacting,
                     .layouts = layouts,
                     .efficiency = {0.5, 0.7},
                     .run = std::move(run)});
  };
  for (const auto& [op, operands] : {std::pair{"rms_norm", &ops::NormCall::rms},
                                     {"add_rms_norm", &ops::NormCall::add_rms},
                                     {"layer_norm", &ops::NormCall::layer}}) {
    add(op, Layouts::rows, [operands](const Call& call) { run_norm(call, operands(call)); });
  }
  add("softmax", Layouts::strided, run_softmax);
}

}  // namespace stoker::cuda
