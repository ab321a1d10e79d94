// The library's backend interface describes everything by numbered attributes of descriptors.
#include "backends/cuda/cudnn.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/elementwise.hpp"
#include "core/optional_library.hpp"
#include "ops/conv.hpp"

namespace stoker::cuda {
namespace {

constexpr std::int64_t kMostWorkspace = std::int64_t{1} << 30;
constexpr std::int64_t kWorkspaceAlignment = 256;
constexpr std::array<std::int64_t, 3> kTensorIds{'x', 'w', 'y'};

// The library's own enumerations.
// NOLINTBEGIN(performance-enum-size,readability-enum-initial-value)
enum class Kind {
  convolution = 1,
  engine,
  config,
  heuristic,
  plan,
  forward = 10,
  graph = 15,
  operands,
  tensor
};
enum class Of {
  library,
  dtype,
  integer = 3,
  real,
  pointer = 6,
  mode,
  search,
  note = 11,
  descriptor = 15
};
enum class Note { tensor_core, narrows_inputs, narrows_sums, fft, varies, winograd, keeps_nan = 9 };
enum class Field {
  sum_dtype = 100,
  mode,
  dilations,
  strides,
  padding_after,
  padding_before,
  image_axes,
  search = 200,
  searched_graph,
  configs,
  engine = 300,
  plan_library = 400,
  plan_config,
  workspace_bytes,
  alpha = 700,
  beta,
  convolution,
  w,
  x,
  y,
  graph_library = 800,
  operations,
  alignment = 900,
  dtype,
  shape,
  tensor_strides,
  id = 906,
  ids = 1000,
  addresses,
  workspace = 1003,
  notes = 1303
};
// NOLINTEND(performance-enum-size,readability-enum-initial-value)

struct Api {
  SharedLibrary library{{own_folder() + "/../nvidia/cudnn/lib/libcudnn.so.9",
                         own_folder() + "/../../nvidia/cudnn/lib/libcudnn.so.9", "libcudnn.so.9"},
                        ""};
  int (*start)(Handle*) = library["cudnnCreate"];
  int (*set_stream)(Handle, Handle) = library["cudnnSetStream"];
  int (*create)(Kind, Handle*) = library["cudnnBackendCreateDescriptor"];
  int (*destroy)(Handle) = library["cudnnBackendDestroyDescriptor"];
  int (*set)(Handle, Field, Of, std::int64_t, const void*) = library["cudnnBackendSetAttribute"];
  int (*get)(Handle, Field, Of, std::int64_t, std::int64_t*,
             void*) = library["cudnnBackendGetAttribute"];
  int (*finalise)(Handle) = library["cudnnBackendFinalize"];
  int (*execute)(Handle, Handle, Handle) = library["cudnnBackendExecute"];
};

const Api* find_api() { return load_if_present<Api>(); }

void check_cudnn(int status) {
  if (status != 0) fail(ErrorCode::device_failure, "cuDNN failed with status {}", status);
}

class Descriptor {
 public:
  explicit Descriptor(Kind kind) {
    Handle handle = nullptr;
    check_cudnn(find_api()->create(kind, &handle));
    owned_.reset(handle);
  }

  template <class T>
  Descriptor& set(Field field, Of type, T value) {
    return set_all(field, type, std::array{value});
  }
  template <class Values>
  Descriptor& set_all(Field field, Of type, const Values& values) {
    check_cudnn(find_api()->set(get(), field, type, std::ssize(values), &*values.begin()));
    return *this;
  }
  /// Returns how many it filled.
  template <class Values>
  std::int64_t read(Field field, Of type, Values& values) const {
    std::int64_t count = 0;
    check_cudnn(find_api()->get(get(), field, type, std::ssize(values), &count, values.data()));
    return std::min<std::int64_t>(count, std::ssize(values));
  }
  /// False if the library cannot do what it describes.
  [[nodiscard]] bool finalise() const { return find_api()->finalise(get()) == 0; }
  [[nodiscard]] Handle get() const { return owned_.get(); }

 private:
  std::unique_ptr<void, int (*)(Handle)> owned_{nullptr, find_api()->destroy};
};

/// An engine for one call's shapes, and the descriptors that it refers to.
class Plan {
 public:
  Plan(const Call& call, Handle library, bool tf32) {
    const ops::ConvCall conv(call);
    const auto pair = [](const HeightWidth& of) { return std::array{of.height, of.width}; };
    constexpr int kCorrelation = 1;
    Descriptor geometry(Kind::convolution);
    geometry.set(Field::sum_dtype, Of::dtype, 0).set(Field::mode, Of::mode, kCorrelation);
    geometry.set(Field::image_axes, Of::integer, std::int64_t{2});
    geometry.set_all(Field::dilations, Of::integer, pair(conv.options.dilation));
    geometry.set_all(Field::strides, Of::integer, pair(conv.options.stride));
    geometry.set_all(Field::padding_before, Of::integer, pair(conv.options.padding));
    geometry.set_all(Field::padding_after, Of::integer, pair(conv.options.padding));

    Descriptor forward(Kind::forward);
    forward.set(Field::convolution, Of::descriptor, keep(std::move(geometry)));
    forward.set(Field::x, Of::descriptor, describe(conv.x, kTensorIds[0]));
    forward.set(Field::w, Of::descriptor, describe(conv.w, kTensorIds[1]));
    forward.set(Field::y, Of::descriptor, describe(call.output(), kTensorIds[2]));
    forward.set(Field::alpha, Of::real, 1.0F);
    forward.set(Field::beta, Of::real, conv.bias.defined() ? 1.0F : 0.0F);

    Descriptor graph(Kind::graph);
    graph.set(Field::graph_library, Of::library, library);
    graph.set(Field::operations, Of::descriptor, keep(std::move(forward)));
    Descriptor heuristic(Kind::heuristic);
    heuristic.set(Field::searched_graph, Of::descriptor, keep(std::move(graph)));
    heuristic.set(Field::search, Of::search, 0);
    if (heuristic.finalise()) choose(heuristic, library, tf32 || is_half(conv.x.dtype()));
  }

  Handle plan = nullptr;  ///< Null if no engine suits.
  std::array<std::int64_t, 1> workspace_bytes{};
  /// A graph has its kernels, which may be unloaded with the plan.
  bool is_captured = false;

 private:
  Handle keep(Descriptor descriptor) {
    check_cudnn(find_api()->finalise(descriptor.get()));
    return parts_.emplace_back(std::move(descriptor)).get();
  }

  Handle describe(const Tensor& tensor, std::int64_t id) {
    const DType dtype = tensor.dtype();
    Descriptor made(Kind::tensor);
    made.set(Field::dtype, Of::dtype, dtype == DType::f32 ? 0 : dtype == DType::f16 ? 2 : 9);
    made.set_all(Field::shape, Of::integer, tensor.shape());
    made.set_all(Field::tensor_strides, Of::integer, dense_strides(tensor.shape()));
    made.set(Field::id, Of::integer, id).set(Field::alignment, Of::integer, std::int64_t{16});
    return keep(std::move(made));
  }

  /// Transforms would spread a NaN past the windows that hold it.
  static bool keeps_promises(const Descriptor& config, bool tensor_cores) {
    const Descriptor engine(Kind::engine);
    std::array handle{engine.get()};
    config.read(Field::engine, Of::descriptor, handle);
    std::array<Note, 16> notes{};
    const std::int64_t count = engine.read(Field::notes, Of::note, notes);
    return std::all_of(notes.begin(), notes.begin() + count, [&](Note note) {
      return note == Note::tensor_core ? tensor_cores : note >= Note::keeps_nan;
    });
  }

  /// The first that suits, in the library's order, which depends on the call alone.
  void choose(const Descriptor& heuristic, Handle library, bool tensor_cores) {
    std::array<Handle, 32> handles{};
    std::vector<Descriptor> configs;
    configs.reserve(handles.size());
    for (Handle& handle : handles) handle = configs.emplace_back(Kind::config).get();
    const std::int64_t count = heuristic.read(Field::configs, Of::descriptor, handles);
    for (Descriptor& config : std::span(configs).first(count)) {
      if (!keeps_promises(config, tensor_cores)) continue;
      Descriptor made(Kind::plan);
      made.set(Field::plan_library, Of::library, library);
      if (!made.set(Field::plan_config, Of::descriptor, config.get()).finalise()) continue;
      made.read(Field::workspace_bytes, Of::integer, workspace_bytes);
      if (workspace_bytes[0] > kMostWorkspace) continue;
      parts_.push_back(std::move(config));
      plan = parts_.emplace_back(std::move(made)).get();
      return;
    }
  }

  std::vector<Descriptor> parts_;
};

/// Calls `use(library, plan)` under a lock, since a handle of the library serves one thread at a
/// time. The plan is null if there is none.
template <class Use>
auto with_plan(const Call& call, bool tf32, Use use) {
  constexpr std::size_t kMostRemembered = 1024;
  struct PerGpu {
    Handle library = nullptr;
    std::map<std::vector<Index>, std::unique_ptr<Plan>> plans;
  };
  static std::mutex mutex;
  static auto& gpus = *new std::map<int, PerGpu>;  // The library may be gone at exit.

  const auto& [stride, padding, dilation, groups] = call.options<Conv2dOptions>();
  std::vector<Index> key{stride.height,   stride.width,   padding.height, padding.width,
                         dilation.height, dilation.width, tf32 ? 1 : 0};
  for (const Tensor* input : call.inputs) {
    key.push_back(static_cast<Index>(input->dtype()));
    key.insert(key.end(), input->shape().begin(), input->shape().end());
  }
  const Gpu& gpu = device_of(call).gpu();
  const std::scoped_lock lock(mutex);
  PerGpu& state = gpus[gpu.index()];
  auto found = state.plans.find(key);
  if (found == state.plans.end()) {
    const Gpu::Use context(gpu);
    if (state.plans.size() % kMostRemembered == 0) {
      std::erase_if(state.plans,
                    [](const auto& entry) { return !entry.second || !entry.second->is_captured; });
    }
    std::unique_ptr<Plan> made;
    try {
      if (state.library == nullptr) check_cudnn(find_api()->start(&state.library));
      made = std::make_unique<Plan>(call, state.library, tf32);
      if (made->plan == nullptr) made.reset();
    } catch (const Error&) {
      made.reset();  // Stoker's own rows take the call.
    }
    found = state.plans.emplace(std::move(key), std::move(made)).first;
  }
  return use(state.library, found->second.get());
}

Decline supports(const Call& call, bool tf32) {
  const Tensor& y = call.output();
  if (call.input(0).numel() == 0 || y.numel() == 0) return "the convolution is empty";
  for (const Tensor* operand : {&call.input(0), &call.input(1), &y}) {
    if (operand->is_dense() && !aligned(operand->data(), 16))
      return "an operand is not aligned to 16 bytes";
    if (operand->numel() >= Index{1} << 31) return "an operand has 2^31 elements or more";
  }
  // On an H200, its choice for ResNet's first layer takes twice as long as Stoker's own row.
  if (is_half(y.dtype()) && call.input(0).shape()[1] < 8) return "it is slow on so few channels";
  if (find_api() == nullptr) return "cuDNN 9 was not found";
  return with_plan(call, tf32, [](Handle, const Plan* plan) -> Decline {
    return plan ? nullptr : "cuDNN could not start, or has no engine that keeps the promises";
  });
}

std::size_t workspace(const Call& call, bool tf32) {
  return with_plan(call, tf32, [](Handle, const Plan* plan) {
    return plan->workspace_bytes[0] == 0 ? 0 : plan->workspace_bytes[0] + kWorkspaceAlignment;
  });
}

void run(const Call& call, bool tf32) {
  const Tensor& y = call.output();
  // The engine then adds to it, before it rounds.
  if (const Tensor& bias = call.input(2); bias.defined()) {
    launch_cast(call, y, bias.as_strided(y.shape(), {0, bias.strides()[0], 0, 0}));
  }
  const std::uintptr_t skipped =
      -reinterpret_cast<std::uintptr_t>(call.workspace) % kWorkspaceAlignment;
  Descriptor operands(Kind::operands);
  operands.set_all(Field::ids, Of::integer, kTensorIds);
  operands.set_all(Field::addresses, Of::pointer,
                   std::array{call.input(0).data(), call.input(1).data(), y.data()});
  operands.set(Field::workspace, Of::pointer, call.workspace + skipped);
  check_cudnn(find_api()->finalise(operands.get()));
  int capturing = 0;
  check(driver().capture_status(call.stream, &capturing), "launching a convolution");
  with_plan(call, tf32, [&](Handle library, Plan* plan) {
    if (capturing != 0) plan->is_captured = true;
    check_cudnn(find_api()->set_stream(library, call.stream));
    check_cudnn(find_api()->execute(library, plan->plan, operands.get()));
  });
}

experimental::Kernel row_of(const char* name, double compute, bool tf32) {
  return {.op = "conv2d",
          .backend = Backend::cuda,
          .name = name,
          .guarantee = experimental::Guarantee{},
          .efficiency = {compute, 0.45},
          .supports = [tf32](const Call& call) { return supports(call, tf32); },
          .workspace = [tf32](const Call& call) { return workspace(call, tf32); },
          .run = [tf32](const Call& call) { run(call, tf32); }};
}

}  // namespace

void add_cudnn_rows(Table& table) {
  add_rows(table, row_of("cudnn", 5, false), [](const Signature& t) { return is_half(t[0]); });
  add_rows(table, row_of("cudnn", 0.55, false),
           [](const Signature& t) { return t[0] == DType::f32; });

  experimental::Kernel tf32 = row_of("cudnn_tf32", 2.5, true);
  tf32.dtypes = {DType::f32, DType::f32, DType::f32};
  tf32.guarantee = {.precision = Precision::fast, .error = {.relative = 2e-3}};
  table.add(tf32);
}

}  // namespace stoker::cuda
