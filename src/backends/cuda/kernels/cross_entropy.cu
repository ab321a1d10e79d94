// cross_entropy and its gradient, by a `gpu::LossPlan`. A thread measures its batches against a
// running maximum, and then writes them from the last, which it still holds, to the first. The
// earlier ones wait in shared memory, as far as they fit.
#include "backends/cuda/kernels/softmax.cuh"
#include "backends/cuda/kernels/training_arguments.cuh"

namespace stoker::cuda {

template <class T, int kThreads, int kAccess, int kMembers, int kOnlyRuns, class Loss, bool kGrad>
void cross_entropy(const LossArguments& args) {
  using Own = Team<T, kThreads, kAccess, kMembers, kOnlyRuns>;
  using W = Wide<T>;
  using Run = Packed<T, Own::kRun>;
  const Own team(args.teams, args.rows);
  const Index row = team.line();
  const T* logits = typed<T>(args.logits, row * args.strides[0]);
  extern __shared__ Vector<u32, 4> shared[];
  const auto kept = [&](int batch, int n) -> Run& {
    return reinterpret_cast<Run*>(shared)[(batch * Own::kHeld + n) * kThreads + threadIdx.x];
  };
  await_inputs();

  const Index target = read_index(args.targets, row);
  typename Own::template Held<T> held;
  Measure<W, 1> own;
  Batch batch = team.first();
  int number = 0;
  for (;; batch = team.next(batch), ++number) {
    held = team.read(logits, 1, batch);
#pragma unroll
    for (int n = 0; n < Own::kHeld; ++n) {
      if (kGrad && !Own::kOneBatch && number < args.kept_batches) kept(number, n) = held[n];
    }
    auto risen = own.largest;
    team.each(batch, [&](int n, int i) { risen[0] = Max{}(risen[0], held[n][i]); });
    own.rise_to(risen);
    W sum = 0;
    team.each(batch, [&](int n, int i) { sum += weight_of(held[n][i] - risen[0]); });
    own.total[0] += sum;
    if (team.is_last(batch)) break;
  }

  const bool counts = target != args.ignore_index && u64(target) < u64(args.teams.length);
  if (!counts && target != args.ignore_index) *args.fault = Fault::cross_entropy;
  const W picked = counts ? widen(logits[target]) : W(0);
  W scale = W(args.scale);
  if (kGrad && args.scales.data) scale *= read_float<W>(args.scales, row);
  if (kGrad && args.count) scale /= *typed<W>(args.count);
  __syncwarp();  // An output may lie over what was just read.
  const Measure<W, 1> all = own.over(team);
  const W largest = all.largest[0];
  if (team.leads()) {
    *typed<Loss>(args.losses, row) =
        narrow<Loss>(counts ? log(all.total[0]) - (picked - largest) : W(0));
  }
  if constexpr (kGrad) {
    const W factor = scale / all.total[0];
    T* dlogits = typed<T>(args.dlogits, row * args.strides[1]);
    for (bool holds = true;; holds = false, batch = team.previous(batch), --number) {
#pragma unroll
      for (int n = 0; n < Own::kHeld; ++n) {
        if (holds) break;
        held[n] = number < args.kept_batches ? kept(number, n) : team.read(logits, 1, batch, n);
      }
#pragma unroll
      for (int n = 0; n < Own::kHeld; ++n) {
        if (!team.has(batch, n)) continue;
        auto values = held[n].wide();
#pragma unroll
        for (int i = 0; i < Own::kRun; ++i) {
          values[i] = product(weight_of(values[i] - largest), factor);
        }
        const u64 place = target - (batch.first + team.place(n));
        if (place < Own::kRun || !counts) {
#pragma unroll
          for (int i = 0; i < Own::kRun; ++i) {
            values[i] = !counts ? W(0) : i == int(place) ? values[i] - scale : values[i];
          }
        }
        team.write(dlogits, 1, batch, n, narrow<T>(values));
      }
      if (team.is_first(batch)) break;
    }
  }
}

/// One block counts the rows that are not ignored. With `kAdds` it goes on to give the loss.
template <class W, class Loss, bool kAdds>
void tally_rows(const LossArguments& args) {
  await_inputs();
  Index counted = 0;
  Total<W> total;
#pragma unroll 4
  for (Index row = threadIdx.x; row < args.rows; row += blockDim.x) {
    counted += read_index(args.targets, row) != args.ignore_index;
    if (kAdds) total.add(*typed<W>(args.losses, row));
  }
  counted = block_reduce(counted, Index{0}, Sum{});
  const W sum = kAdds ? block_reduce(total.value, W(0), Sum{}) : W(0);
  if (threadIdx.x != 0) return;
  if constexpr (kAdds) {
    const bool divides = args.averages && (counted > 0 || !args.zero_if_empty);
    *typed<Loss>(args.loss) = narrow<Loss>(divides ? sum / W(counted) : sum);
  } else {
    *typed<W>(args.count) = W(counted);
  }
}

}  // namespace stoker::cuda
