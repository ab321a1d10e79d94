#include <algorithm>
#include <bit>

#include "backends/cuda/families.hpp"
#include "backends/cuda/kernels/state_space_arguments.cuh"
#include "backends/cuda/launch.hpp"
#include "backends/gpu/scans.hpp"

namespace stoker::cuda {
namespace {

using gpu::kScanThreads;

Strided strided(const Tensor& tensor) {
  Strided operand{tensor.data(), {}};
  std::ranges::copy(tensor.strides(), operand.strides);
  return operand;
}

Strided strided(const ops::ScanOperand& operand) {
  const auto [i, j, k, l] = operand.strides;
  return {operand.tensor.data(), {i, j, k, l}};
}

ScanArguments arguments_of(const ops::ScanCall& s) {
  return {strided(s.x), strided(s.dt), strided(s.y), strided(s.b), strided(s.c),
          strided(s.a), strided(s.h0), strided(s.h), s.batch,      s.steps,
          s.heads,      s.groups,      s.channels,   s.states,     s.softplus};
}

void run_conv(const Call& call) {
  const ops::CausalConvCall c(call);
  const bool whole_runs =
      c.steps % gpu::kConvRun == 0 && rows_aligned(c.x, 16) && rows_aligned(c.y, 16);
  launch(call, program("causal_conv.cu", "causal_conv", c.x.dtype(), gpu::kConvRun, whole_runs),
         Grid::covering(c.batch * c.channels * ceil_div(c.steps, gpu::kConvRun)),
         CausalConvArguments{strided(c.x), strided(c.w), strided(c.bias), strided(c.history),
                             strided(c.y), c.batch, c.channels, c.steps, c.taps,
                             c.x.strides()[1] == 1, c.silu});
}

void run_recurrent(const Call& call) {
  const ops::ScanCall scan(call);
  const unsigned held = std::bit_ceil(static_cast<unsigned>(ceil_div(scan.states, 32)));
  launch(call, program("scan.cu", "scan_recurrent", call.output().dtype(), held, scan.selective),
         {ceil_div(scan.batch * scan.heads * scan.channels, kScanThreads / 32), kScanThreads},
         arguments_of(scan));
}

void run_staged(const Call& call) {
  const ops::ScanCall scan(call);
  launch(call, program("scan.cu", "scan_staged", call.output().dtype()),
         {scan.batch * ceil_div(scan.channels, gpu::kStagedChannels), kScanThreads},
         arguments_of(scan));
}

void run_chunked(const Call& call) {
  const ops::ScanCall scan(call);
  const gpu::ChunkPlan plan(scan);
  auto* states = reinterpret_cast<float*>(call.workspace);
  const ChunkArguments args{arguments_of(scan),
                            plan.chunks,
                            plan.score_tiles,
                            plan.carried_runs,
                            states,
                            states + plan.states,
                            states + plan.states + plan.scores};
  const auto pass = [&](std::string_view function, Index blocks) {
    launch(call, program("ssd.cu", function, call.output().dtype()),
           {.blocks = blocks, .threads = kScanThreads, .resident = 3}, args);
  };
  pass("ssd_gather", plan.state_tiles);
  pass("ssd_carry", plan.score_tiles + ceil_div(plan.carried_runs, kScanThreads));
  pass("ssd_output", plan.output_tiles);
}

}  // namespace

void add_state_space_rows(Table& table) {
  gpu::StateSpaceRows{Backend::cuda, Layouts::strided, nullptr,    run_conv,
                      run_recurrent, run_staged,       run_chunked}
      .add_to(table);
}

}  // namespace stoker::cuda
