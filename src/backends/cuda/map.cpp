// Rows that run on the elementwise driver.
#include "backends/cuda/elementwise.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/families.hpp"
#include "expr/graph.hpp"
#include "ops/movement.hpp"

namespace stoker::cuda {
namespace {

struct Mapping {
  std::string_view function;
  const Tensor& out;
  std::span<const Tensor* const> inputs;  ///< All defined, and of one dtype.
  std::string prelude = {};
  const ops::CacheWriteCall* write = nullptr;
};

/// How many elements a thread can move with one access to each operand.
Index run_length(const Mapping& mapping, const LoopNest& nest) {
  const std::size_t widest =
      std::max(size_of(mapping.out.dtype()), size_of(mapping.inputs[0]->dtype()));
  const auto run = static_cast<Index>(16 / widest);
  const bool possible = (mapping.write == nullptr || mapping.write->step % run == 0) &&
                        gpu::moves_in_runs(nest, mapping.out, mapping.inputs, run);
  return possible ? run : 1;
}

/// One dtype for each size, so that copies share their kernels.
DType same_size(DType dtype) {
  constexpr std::array kBySize{DType::u8, DType::i16, DType::i32, DType::i64};
  return kBySize.at(std::countr_zero(size_of(dtype)));
}

template <int kSlots>
void launch_with_slots(const Call& call, const Mapping& mapping) {
  const LoopNest nest = LoopNest::elements(mapping.out, mapping.inputs);
  const Index run = run_length(mapping, nest);
  MapArguments<kSlots> args{};
  args.out = mapping.out.data();
  std::ranges::transform(mapping.inputs, args.inputs, &Tensor::data);
  args.walk = walk_of<kSlots + 1>(nest, run);
  if (mapping.write) {
    args.position = scalars_of(mapping.write->pos);
    args.step = mapping.write->step;
    args.last_position = mapping.write->last_position;
    args.fault = device_of(call).fault();
  }
  const auto type = [&](const Tensor& operand) {
    return mapping.function == "Copy" ? same_size(operand.dtype()) : operand.dtype();
  };
  Program kernel = program("map.cu", "map", mapping.function, type(mapping.out),
                           type(*mapping.inputs[0]), mapping.inputs.size(), run, kSlots);
  kernel.prelude = mapping.prelude;
  launch(call, kernel, Grid::covering(args.walk.count), args);
}

void launch_map(const Call& call, const Mapping& mapping) {
  // Most calls have few inputs, and smaller arguments launch faster.
  if (mapping.inputs.size() <= 2) {
    launch_with_slots<2>(call, mapping);
  } else {
    launch_with_slots<Formula::kMaxInputs>(call, mapping);
  }
}

std::string_view conversion(const Tensor& out, const Tensor& x) {
  return out.dtype() == x.dtype() ? "Copy" : "Cast";
}

void run_copy(const Call& call) { launch_cast(call, call.output(), call.input(0)); }

void run_cache_write(const Call& call) {
  const ops::CacheWriteCall write(call);
  launch_map(call, {.function = conversion(write.block, write.src),
                    .out = write.block,
                    .inputs = call.inputs.subspan(1, 1),
                    .write = &write});
}

}  // namespace

void add_map_rows(Table& table) {
  const auto add = [&](const std::string& op, void (*run)(const Call&)) {
    add_rows(table, {.op = op,
                     .backend = Backend::cuda,
                     .name = "map",
                     .guarantee = kExacting,
                     .layouts = Layouts::strided,
                     .efficiency = {0.5, 0.8},
                     .run = run});
  };
  add("copy", run_copy);
  add("cache_write_at", run_cache_write);
}

}  // namespace stoker::cuda
