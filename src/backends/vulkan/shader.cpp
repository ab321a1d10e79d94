#include "backends/vulkan/shader.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/storage.hpp"

namespace stoker::vulkan {
namespace {

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

ByteRange footprint_of(const Tensor& tensor) {
  if (!experimental::packing_of(tensor)) return address_range(tensor);
  const auto first = reinterpret_cast<Index>(tensor.data());
  return {first, first + static_cast<Index>(detail::storage_of(tensor).bytes)};
}

/// SPIR-V's numbers for an execution mode on floats of some width, and for its capability.
std::string float_mode(int mode, int capability, int width) {
  return text("spirv_execution_mode(capabilities = [{}], {}, {});\n", capability, mode, width);
}

}  // namespace

Shader::Shader(const Call& call, std::string_view file, const ShaderOptions& options)
    : call_(call), gpu_(gpu_of(call)), file_(file), options_(options) {
  options_.threads = std::max(options.threads, gpu_.adapter.subgroup_size);
  dispatch_.arguments.resize(Dispatch::kHeaderBytes);
}

Shader& Shader::extension(std::string_view name) {
  macros_ += text("#extension {} : require\n", name);
  return *this;
}

Shader& Shader::reads(std::string_view name, const Tensor& tensor) {
  operand(name, tensor, dispatch_.footprint.reads);
  return *this;
}

Shader& Shader::writes(std::string_view name, const Tensor& tensor) {
  operand(name, tensor, dispatch_.footprint.writes);
  return *this;
}

void Shader::operand(std::string_view name, const Tensor& tensor, std::vector<ByteRange>& ranges) {
  if (!tensor.defined()) return;
  ranges.push_back(footprint_of(tensor));
  touches_f64_ = touches_f64_ || tensor.dtype() == DType::f64;
  append(text("uint64_t address_{}", name), bytes_of(tensor.data()), 8);
  const auto dtype = static_cast<int>(tensor.dtype());
  if (options_.any_dtypes) integer(text("type_{}", name), dtype);
  define(name, text("Operand(args.address_{}, {})", name,
                    options_.any_dtypes ? text("args.type_{}", name) : text("{}", dtype)));
}

Shader& Shader::index(std::string_view name, Index value) {
  append(text("int64_t {}", name), bytes_of(value), 8);
  return *this;
}

Shader& Shader::indices(std::string_view name, std::span<const Index> values) {
  append(text("int64_t {}[{}]", name, values.size()), std::as_bytes(values), 8);
  return *this;
}

Shader& Shader::integer(std::string_view name, Index value) {
  if (!std::in_range<std::int32_t>(value)) {
    fail(ErrorCode::unsupported, "{} is {}, and Vulkan shaders count it in 32 bits", name, value);
  }
  append(text("int {}", name), bytes_of(static_cast<std::int32_t>(value)), 4);
  return *this;
}

Shader& Shader::real(std::string_view name, double value) {
  if (options_.in_f64) {
    append(text("double {}", name), bytes_of(value), 8);
  } else {
    append(text("float {}", name), bytes_of(static_cast<float>(value)), 4);
  }
  return *this;
}

Shader& Shader::walk(const LoopNest& nest, Index run) {
  // Few ranks make few pipelines. The axes that are added have one step.
  const int own_rank = nest.extents().size();
  const auto rank = static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::max(own_rank, options_.any_dtypes ? 4 : 1))));
  std::vector<Index> extents(rank, 1);
  std::vector<Index> strides(rank * nest.operands());
  for (int axis = 0; axis < own_rank; ++axis) {
    const Index scale = axis == 0 ? run : 1;
    extents[axis] = nest.extents()[-1 - axis] / scale;
    for (std::size_t i = 0; i < nest.operands(); ++i) {
      strides[axis * nest.operands() + i] = nest.strides(i)[-1 - axis] * scale;
    }
  }
  define("RANK", rank).define("WALKERS", nest.operands());
  return index("count", nest.count() / run).indices("extents", extents).indices("strides", strides);
}

Shader& Shader::may_report(gpu::Fault fault) {
  append("uint64_t fault", bytes_of(gpu_.fault->address), 8);
  return define("FAULT", fault);
}

Shader& Shader::reads_quantised(const Tensor& weight, Format format) {
  const gpu::QuantRows matrix(weight, format);
  define("FORMAT", format).define("PACKED", matrix.packed).reads("WEIGHTS", weight);
  index("row_bytes", matrix.row_bytes);
  return integer("weight_rows", matrix.rows).integer("groups", matrix.groups);
}

void Shader::append(std::string_view declaration, std::span<const std::byte> bytes,
                    std::size_t alignment) {
  std::vector<std::byte>& all = dispatch_.arguments;
  all.resize((all.size() + alignment - 1) / alignment * alignment);
  all.insert(all.end(), bytes.begin(), bytes.end());
  members_ += text("{}; ", declaration);
}

std::string Shader::source() const {
  const Adapter& adapter = gpu_.adapter;
  const bool in_f64 = options_.in_f64;
  const bool keeps_subnormals =
      in_f64 ? adapter.keeps_f64_subnormals : adapter.keeps_f32_subnormals;
  std::string head = text(
      "#define THREADS {}\n#define DOUBLE {:d}\n#define HAS_F64 {:d}\n#define FLUSHES {:d}\n{}",
      options_.threads, in_f64, adapter.has_f64 && (in_f64 || touches_f64_), !keeps_subnormals,
      macros_);
  // A software driver takes many times as long to compile unrolled loops, and gains little.
  if (adapter.info.software) head += "#define unroll dont_unroll\n";
  if (adapter.keeps_special_values) head += float_mode(4461, 4466, in_f64 ? 64 : 32);
  if (keeps_subnormals) head += float_mode(4459, 4464, in_f64 ? 64 : 32);
  if (dispatch_.arguments.size() <= adapter.max_push_bytes) {
    head += text(
        "layout(push_constant) uniform Pushed {{ uint64_t first_workgroup; {}}} args;\n"
        "#define pushed args\n",
        members_);
  } else {
    head += text(
        "layout(buffer_reference) readonly buffer Arguments {{ uint64_t header; {}}};\n"
        "layout(push_constant) uniform Pushed {{ uint64_t first_workgroup; Arguments rest; }} "
        "pushed;\n"
        "#define args pushed.rest\n",
        members_);
  }
  return text("{}#include \"{}\"\n", head, file_);
}

void Shader::dispatch(Index workgroups) {
  if (workgroups > std::numeric_limits<std::uint32_t>::max()) {
    fail(ErrorCode::unsupported,
         "the call needs {} workgroups, and Vulkan shaders count them in 32 bits", workgroups);
  }
  dispatch_.pipeline = gpu_.pipelines.get(source());
  dispatch_.workgroups = workgroups;
  dispatches_of(call_).push_back(std::move(dispatch_));
}

Decline needs_f64(const Call& call) {
  const auto is_f64 = [](const Tensor& x) { return x.defined() && x.dtype() == DType::f64; };
  const bool used = std::ranges::any_of(call.outputs, is_f64) ||
                    std::ranges::any_of(call.inputs, [&](const Tensor* x) { return is_f64(*x); });
  return used && !gpu_of(call).adapter.has_f64 ? "the device has no f64" : nullptr;
}

bool in_runs_of_four(const Tensor& tensor) {
  return !tensor.defined() ||
         (tensor.dtype() != DType::f64 && tensor.shape()[-1] % 4 == 0 &&
          rows_aligned(tensor, 4 * static_cast<Index>(size_of(tensor.dtype()))));
}

Tensor workspace_at(const Call& call, Index bytes, DType dtype, const Dims& shape) {
  return Tensor::wrap(call.input(0).device(), dtype, shape, call.workspace + bytes);
}

}  // namespace stoker::vulkan
