#include "backends/vulkan/shader.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/vulkan/formats.hpp"
#include "core/storage.hpp"

namespace stoker::vulkan {
namespace {

ByteRange footprint_of(const Tensor& tensor) {
  if (!experimental::packing_of(tensor)) return address_range(tensor);
  const auto first = reinterpret_cast<Index>(tensor.data());
  return {first, first + static_cast<Index>(detail::storage_of(tensor).bytes)};
}

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::f64: return "double";
    case DType::f32: return "float";
    case DType::i32: return "int";
    default: return "int64_t";
  }
}

/// SPIR-V's numbers for an execution mode on floats, and for its capability.
struct FloatMode {
  int mode;
  int capability;

  [[nodiscard]] std::string on(int width) const {
    return text("spirv_execution_mode(capabilities = [{}], {}, {});\n", capability, mode, width);
  }
};
constexpr FloatMode kKeepSubnormals{4459, 4464};
constexpr FloatMode kKeepSpecialValues{4461, 4466};
constexpr FloatMode kTiesToEven{4462, 4467};

}  // namespace

/// As it lies in `notes_`, where its name follows, and then any text. It has no padding.
struct Shader::Note {
  Index number;  ///< A value, a dtype, or the length of an array or a text.
  std::uint32_t kind;
  std::uint32_t name_length;
};

Shader::Shader(const Call& call, std::string_view file, const ShaderOptions& options)
    : call_(call), gpu_(gpu_of(call)), file_(file), options_(options) {
  options_.threads = std::max(options.threads, gpu_.adapter.subgroup_size);
  notes_.reserve(1000);
  dispatch_.arguments.reserve(256);
  dispatch_.arguments.resize(Dispatch::kHeaderBytes);
  dispatch_.footprint.reads.reserve(4);
}

void Shader::note(Kind kind, std::string_view name, Index number) {
  const Note head{number, static_cast<std::uint32_t>(kind),
                  static_cast<std::uint32_t>(name.size())};
  notes_.append(reinterpret_cast<const char*>(&head), sizeof head).append(name);
}

void Shader::note_text(std::string_view name, std::string_view value) {
  note(Kind::text, name, std::ssize(value));
  notes_ += value;
}

template <class T>
void Shader::append(std::span<const T> values) {
  std::vector<std::byte>& all = dispatch_.arguments;
  const std::size_t first = (all.size() + sizeof(T) - 1) / sizeof(T) * sizeof(T);
  all.resize(first + values.size_bytes());
  std::ranges::copy(std::as_bytes(values), all.data() + first);
}

template <class T>
Shader& Shader::member(std::string_view name, DType dtype, T value) {
  note(Kind::member, name, static_cast<Index>(dtype));
  append(std::span<const T>(&value, 1));
  return *this;
}

Shader& Shader::setting(std::string_view macro, Index value, bool slight) {
  if (!slight && !gpu_.adapter.info.software) return define(macro, value);
  return integer(text("setting_{}", macro), value).define(macro, text("args.setting_{}", macro));
}

Shader& Shader::extension(std::string_view name) {
  note(Kind::extension, name, 0);
  return *this;
}

Shader& Shader::meets_in_subgroups() {
  // lavapipe takes a subgroup's barrier for the workgroup's. Its lanes run in step without one.
  return gpu_.adapter.info.software ? define("subgroupBarrier", "subgroupMemoryBarrierShared")
                                    : *this;
}

Shader& Shader::reads(std::string_view name, const Tensor& tensor) {
  return tensor.defined() ? reads(name, tensor, tensor.dtype()) : *this;
}

Shader& Shader::writes(std::string_view name, const Tensor& tensor) {
  return tensor.defined() ? writes(name, tensor, tensor.dtype()) : *this;
}

Shader& Shader::reads(std::string_view name, const Tensor& tensor, DType dtype) {
  operand(name, tensor, dtype, dispatch_.footprint.reads);
  return *this;
}

Shader& Shader::writes(std::string_view name, const Tensor& tensor, DType dtype) {
  operand(name, tensor, dtype, dispatch_.footprint.writes);
  return *this;
}

Shader& Shader::touches(const Tensor& tensor, bool written) {
  Footprint& footprint = dispatch_.footprint;
  if (tensor.defined())
    (written ? footprint.writes : footprint.reads).push_back(footprint_of(tensor));
  return *this;
}

void Shader::operand(std::string_view name, const Tensor& tensor, DType dtype,
                     std::vector<ByteRange>& ranges) {
  ranges.push_back(footprint_of(tensor));
  touches_f64_ = touches_f64_ || dtype == DType::f64;
  touches_f16_ = touches_f16_ || (dtype == DType::f16 && !options_.any_dtypes);
  const auto type = static_cast<std::int32_t>(dtype);
  note(Kind::operand, name, options_.any_dtypes ? 0 : type);
  append<std::uint64_t>({{reinterpret_cast<std::uint64_t>(tensor.data())}});
  if (options_.any_dtypes) append<std::int32_t>({{type}});
}

Shader& Shader::index(std::string_view name, Index value) {
  return member(name, DType::i64, value);
}

Shader& Shader::indices(std::string_view name, std::span<const Index> values) {
  note(Kind::array, name, std::ssize(values));
  append(values);
  return *this;
}

Shader& Shader::strides(std::string_view name, std::span<const Index> values) {
  if (!std::ranges::all_of(values, std::in_range<std::int32_t, Index>)) {
    return indices(name, values);
  }
  note(Kind::ints, name, std::ssize(values));
  for (const Index value : values) append<std::int32_t>({{static_cast<std::int32_t>(value)}});
  return *this;
}

Shader& Shader::integer(std::string_view name, Index value) {
  if (!std::in_range<std::int32_t>(value)) {
    fail(ErrorCode::unsupported, "{} is {}, and Vulkan shaders count it in 32 bits", name, value);
  }
  return member(name, DType::i32, static_cast<std::int32_t>(value));
}

Shader& Shader::real(std::string_view name, double value) {
  return options_.in_f64 ? member(name, DType::f64, value)
                         : member(name, DType::f32, static_cast<float>(value));
}

Shader& Shader::walk(const LoopNest& nest, Index run) {
  // Few ranks make few pipelines. The axes that are added have one step.
  const int own_rank = nest.extents().size();
  const std::size_t rank =
      std::bit_ceil(static_cast<unsigned>(std::max(own_rank, options_.any_dtypes ? 4 : 1)));
  std::array<Index, kMaxRank> extents{};
  extents.fill(1);
  std::array<Index, kMaxRank * LoopNest::kMaxOperands> strides{};
  for (int axis = 0; axis < own_rank; ++axis) {
    const Index scale = axis == 0 ? run : 1;
    extents.at(axis) = nest.extents()[-1 - axis] / scale;
    for (std::size_t i = 0; i < nest.operands(); ++i) {
      strides.at(axis * nest.operands() + i) = nest.strides(i)[-1 - axis] * scale;
    }
  }
  define("RANK", rank).define("WALKERS", nest.operands()).index("count", nest.count() / run);
  indices("extents", std::span(extents).first(rank));
  return indices("strides", std::span(strides).first(rank * nest.operands()));
}

Shader& Shader::may_report(gpu::Fault fault) {
  return index("fault", static_cast<Index>(gpu_.fault->address)).define("FAULT", fault);
}

Shader& Shader::counts_finishers() {
  return writes("COUNTERS", Tensor::wrap(call_.input(0).device(), DType::u32, {Gpu::kCounters},
                                         reinterpret_cast<void*>(gpu_.counters->address)));
}

Shader& Shader::reads_quantised(const Tensor& weight, Format format) {
  const gpu::QuantRows matrix(weight, format);
  if (format == Format::nf4) bind_nf4_scales(*this, call_);
  define("FORMAT", format == Format::nf4 ? "nf4" : std::string_view(layout_source(format)));
  define("PACKED", matrix.packed).reads("WEIGHTS", weight);
  define("GroupCount", matrix.rows * matrix.groups < Index{1} << 32 ? "uint" : "uint64_t");
  index("row_bytes", matrix.row_bytes);
  return integer("weight_rows", matrix.rows).integer("groups", matrix.groups);
}

Shader::Declarations Shader::declarations() const {
  std::string macros;
  std::string members;
  for (std::string_view rest = notes_; !rest.empty();) {
    const auto take = [&rest](std::size_t length) {
      return std::exchange(rest, rest.substr(length)).substr(0, length);
    };
    Note head{};
    std::memcpy(&head, take(sizeof head).data(), sizeof head);
    const std::string_view name = take(head.name_length);
    switch (static_cast<Kind>(head.kind)) {
      case Kind::number: macros += text("#define {} {}\n", name, head.number); break;
      case Kind::text: macros += text("#define {} {}\n", name, take(head.number)); break;
      case Kind::extension: macros += text("#extension {} : require\n", name); break;
      case Kind::array: members += text("int64_t {}[{}]; ", name, head.number); break;
      case Kind::ints: members += text("int {}[{}]; ", name, head.number); break;
      case Kind::member:
        members += text("{} {}; ", type_name(static_cast<DType>(head.number)), name);
        break;
      case Kind::file: break;
      case Kind::operand:
        members += text("uint64_t address_{}; ", name);
        if (options_.any_dtypes) members += text("int type_{}; ", name);
        macros += text("#define {0} Operand(args.address_{0}, {1})\n", name,
                       options_.any_dtypes ? text("args.type_{}", name) : text("{}", head.number));
    }
  }
  return {macros, members};
}

std::string Shader::source() const {
  const Adapter& adapter = gpu_.adapter;
  const int width = options_.in_f64 ? 64 : 32;
  const bool keeps_subnormals =
      options_.in_f64 ? adapter.keeps_f64_subnormals : adapter.keeps_f32_subnormals;
  const bool rounds_f16 = adapter.rounds_f16 && touches_f16_;
  auto [head, members] = declarations();
  head += text("#define FLUSHES {:d}\n#define FUSES {:d}\n#define ROUNDS_F16 {:d}\n",
               !keeps_subnormals && !options_.may_flush, adapter.fuses, rounds_f16);
  if (!keeps_subnormals && options_.may_flush) head += "#define LOSES_SUBNORMALS\n";
  // A software driver takes many times as long to compile unrolled loops, and gains little.
  if (adapter.info.software) head += "#define SOFTWARE\n#define unroll dont_unroll\n";
  if (rounds_f16) {
    head += "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n";
    head += kTiesToEven.on(16) + kKeepSubnormals.on(16) + kKeepSpecialValues.on(16);
  }
  if (adapter.keeps_special_values) head += kKeepSpecialValues.on(width);
  if (keeps_subnormals) head += kKeepSubnormals.on(width);
  if (dispatch_.arguments.size() <= adapter.max_push_bytes) {
    head += text(
        "layout(push_constant) uniform Pushed {{ uint64_t first_workgroup; {}}} args;\n"
        "#define pushed args\n",
        members);
  } else {
    head += text(
        "layout(buffer_reference) readonly buffer Arguments {{ uint64_t header; {}}};\n"
        "layout(push_constant) uniform Pushed {{ uint64_t first_workgroup; Arguments rest; }} "
        "pushed;\n"
        "#define args pushed.rest\n",
        members);
  }
  return text("{}#include \"{}\"\n", head, file_);
}

void Shader::dispatch(Index workgroups) {
  if (workgroups > std::numeric_limits<std::uint32_t>::max()) {
    fail(ErrorCode::unsupported,
         "the call needs {} workgroups, and Vulkan shaders count them in 32 bits", workgroups);
  }
  define("THREADS", options_.threads).define("DOUBLE", options_.in_f64);
  define("HAS_F64", gpu_.adapter.has_f64 && (options_.in_f64 || touches_f64_));
  // The rest of what `source` depends on completes the key.
  note(Kind::file, file_, (options_.any_dtypes ? 1 : 0) + (options_.may_flush ? 2 : 0));
  dispatch_.pipeline = gpu_.pipelines.get(notes_, [this] { return source(); });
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
