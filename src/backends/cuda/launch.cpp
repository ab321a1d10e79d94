#include "backends/cuda/launch.hpp"

#include <algorithm>

namespace stoker::cuda {
namespace {

static_assert(static_cast<int>(Type::bf16) == static_cast<int>(DType::bf16) &&
              static_cast<int>(Type::boolean) == static_cast<int>(DType::boolean));

constexpr const char* kEntry = R"(#include "backends/cuda/kernels/{0}"
namespace stoker::cuda {{
{1}
extern "C" __global__ void __launch_bounds__({4}, {5})
stoker_{2}(const __grid_constant__ decltype(argument_of(&{2}<{3}>)) arguments) {{
  allow_next_launch();
  {2}<{3}>(arguments);
}}
}}
)";

}  // namespace

void launch_erased(const Call& call, const Program& program, const Grid& grid,
                   const void* arguments) {
  const CudaDevice& device = device_of(call);
  thread_local std::string key;  // It keeps its memory from one launch to the next.
  const std::array bounds{grid.threads, grid.resident, int{grid.spares_cache}};
  key.assign(reinterpret_cast<const char*>(bounds.data()), sizeof bounds);
  for (const std::string_view part : std::initializer_list<std::string_view>{
           program.file, program.function, program.template_arguments, program.prelude}) {
    key.append(part).push_back('\0');
  }
  const auto source = [&] {
    return text(kEntry, program.file, program.prelude, program.function, program.template_arguments,
                grid.threads, grid.resident);
  };
  Handle function =
      device.gpu().function(key, program.function, grid.shared_bytes, grid.spares_cache, source);

  // Only inside a graph: there, nothing that writes a packed weight can come just before.
  const bool overlap = call.stream != device.stream() && device.gpu().overlaps_launches();
  LaunchAttribute attribute{LaunchAttribute::kProgrammaticSerialization, {1}};
  const LaunchConfig config{.grid = {static_cast<unsigned>(std::min(grid.blocks, Grid::kMaxBlocks)),
                                     static_cast<unsigned>(grid.layers), 1},
                            .block = {static_cast<unsigned>(grid.threads), 1, 1},
                            .shared_bytes = static_cast<unsigned>(grid.shared_bytes),
                            .stream = call.stream,
                            .attributes = &attribute,
                            .attribute_count = overlap ? 1U : 0U};
  void* parameters[]{const_cast<void*>(arguments)};
  check(driver().launch(&config, function, parameters, nullptr), "launching a kernel");
}

Scalars scalars_of(const Tensor& tensor) {
  const bool steps = tensor.rank() > 0 && tensor.shape()[-1] > 1;
  return {tensor.data(), steps ? tensor.strides()[-1] : 0, static_cast<Type>(tensor.dtype())};
}

}  // namespace stoker::cuda
