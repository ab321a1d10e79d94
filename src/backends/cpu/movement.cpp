// copy, cast and cache_write_at.
#include "ops/movement.hpp"

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"

namespace stoker::cpu {
namespace {

/// Converts `from` into the view `to`, moved on by `offset` elements.
void transfer(const Call& call, const Tensor& from, const Tensor& to, std::int64_t offset = 0,
              bool saturate = false) {
  const LoopNest nest(to.shape(), {to.strides(), from.strides()});
  parallel_for(threads_of(call), nest.count(), grain_for(1),
               [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
                 for_each_run(nest, begin, end, end, [&](std::int64_t index, std::int64_t count) {
                   convert(run_of(from, nest, 1, index), run_of(to, nest, 0, index).shifted(offset),
                           count, saturate);
                 });
               });
}

void copy(const Call& call) { transfer(call, call.input(0), call.output()); }

void cache_write_at(const Call& call) {
  const ops::CacheWriteCall write(call);
  if (write.src.numel() == 0) return;
  const std::int64_t position =
      checked_index(Line::along(write.pos, 0), write.last_position + 1, "cache_write_at: position");
  transfer(call, write.src, write.block, position * write.step);
}

}  // namespace

void add_movement(Table& table) {
  add_rows(table, with_function(exacting_row("copy", "lines"), copy));
  add_rows(table, with_function(exacting_row("cache_write_at", "lines"), cache_write_at));
}

}  // namespace stoker::cpu
