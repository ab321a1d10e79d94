// matmul and matmul_bias through oneDNN 3 or a CBLAS. Both are optional, and are opened when a row
// is first asked, so the few of their declarations that are needed stand here.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <optional>
#include <string_view>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/line.hpp"
#include "backends/cpu/simd/target.hpp"
#include "core/fail.hpp"
#include "core/optional_library.hpp"
#include "ops/matmul.hpp"

namespace stoker::cpu {
namespace {

using experimental::Decline;
using Handle = void*;

/// A matrix with one dense axis, whose lines do not overlap.
struct Stored {
  static std::optional<Stored> of(std::int64_t rows, std::int64_t row_stride, std::int64_t columns,
                                  std::int64_t column_stride) {
    if (column_stride == 1 && (row_stride >= columns || rows == 1)) {
      return Stored{false, rows == 1 ? columns : row_stride};
    }
    if (row_stride == 1 && column_stride >= rows) return Stored{true, column_stride};
    return std::nullopt;
  }

  bool transposed;
  std::int64_t leading;
};

/// A call, as both libraries take it: one product after another.
struct Products {
  explicit Products(const Call& call)
      : p(call),
        out(call.output()),
        batch(p, out),
        a(Stored::of(batch.m, batch.a_row_stride, p.k, p.a.strides()[-1])),
        b(Stored::of(p.k, p.b.strides()[-2], p.n, p.b.strides()[-1])),
        y(Stored::of(batch.m, batch.out_row_stride, p.n, out.strides()[-1])) {}

  [[nodiscard]] Decline declines() const {
    if (p.options.epilogue.defined()) return "it has no epilogue";
    if (p.k == 0 || out.numel() == 0) return "the product is empty";
    if (!a || !b || !y || y->transposed || !p.bias.is_dense())
      return "it does not take this layout";
    const std::int64_t most = std::max({batch.m, p.n, p.k, a->leading, b->leading, y->leading});
    return most <= std::numeric_limits<int>::max() ? nullptr : "it counts in 32 bits";
  }

  /// Calls `body(a, b, out)` with each product's addresses.
  template <class Body>
  void for_each(const Body& body) const {
    for (std::int64_t product = 0; product < batch.count; ++product) {
      const ops::ProductBatch::Offsets at = batch.offsets_of(product);
      body(Line::along(p.a, -1).shifted(at.a).data, Line::along(p.b, -1).shifted(at.b).data,
           Line::along(out, -1).shifted(at.out).data);
    }
  }

  ops::MatmulCall p;
  const Tensor& out;
  ops::ProductBatch batch;
  std::optional<Stored> a;
  std::optional<Stored> b;
  std::optional<Stored> y;
};

struct Cblas {
  static constexpr int kRowMajor = 101;
  static constexpr int kAsItIs = 111;
  static constexpr int kTransposed = 112;

  template <class T>
  using Gemm = void (*)(int, int, int, int, int, int, T, const void*, int, const void*, int, T,
                        void*, int);

  SharedLibrary library{{"libopenblas.so.0", "libblis.so.4", "libcblas.so.3", "libblas.so.3"}, ""};
  Gemm<float> single = library["cblas_sgemm"];
  Gemm<double> twice = library["cblas_dgemm"];
};

Decline cblas_supports(const Call& call) {
  return load_if_present<Cblas>() == nullptr ? "no CBLAS was found" : Products(call).declines();
}

void run_cblas(const Call& call) {
  const Products all(call);
  const Tensor& bias = all.p.bias;
  const auto word = [](std::int64_t value) { return static_cast<int>(value); };
  const auto order = [](const Stored& x) {
    return x.transposed ? Cblas::kTransposed : Cblas::kAsItIs;
  };
  const auto multiply = [&](auto gemm) {
    all.for_each([&](const std::byte* a, const std::byte* b, std::byte* out) {
      for (std::int64_t row = 0; bias.defined() && row < all.batch.m; ++row) {
        convert(Line::along(bias, 0), Line{out, bias.dtype()}.from(row * all.y->leading), all.p.n);
      }
      gemm(Cblas::kRowMajor, order(*all.a), order(*all.b), word(all.batch.m), word(all.p.n),
           word(all.p.k), 1, a, word(all.a->leading), b, word(all.b->leading),
           bias.defined() ? 1 : 0, out, word(all.y->leading));
    });
  };
  if (all.out.dtype() == DType::f32) {
    multiply(load_if_present<Cblas>()->single);
  } else {
    multiply(load_if_present<Cblas>()->twice);
  }
}

void check_onednn(int status) {
  constexpr int kOutOfMemory = 1;
  if (status == 0) return;
  fail(status == kOutOfMemory ? ErrorCode::out_of_memory : ErrorCode::device_failure,
       "oneDNN failed with status {}", status);
}

struct OneDnn {
  static constexpr int kCpu = 1;
  static constexpr unsigned kInOrder = 1;
  static constexpr int kCallersScratch = 1;
  static constexpr int kImplementation = 8;
  static constexpr int kScratchLayout = 136;
  /// Of a, b, the bias, the result and the scratch memory.
  static constexpr std::array kRoles{1, 33, 41, 17, 80};

  using Destroy = int (*)(Handle);
  using Pair = std::array<std::int64_t, 12>;
  struct Argument {
    int role;
    Handle memory;
  };

  OneDnn() { check_onednn(engine_create(&engine, kCpu, 0)); }

  SharedLibrary library{{"libdnnl.so.3"}, ""};
  int (*engine_create)(Handle*, int, std::size_t) = library["dnnl_engine_create"];
  int (*stream_create)(Handle*, Handle, unsigned) = library["dnnl_stream_create"];
  int (*stream_wait)(Handle) = library["dnnl_stream_wait"];
  Destroy stream_destroy = library["dnnl_stream_destroy"];
  int (*layout_create)(Handle*, int, const std::int64_t*, int,
                       const std::int64_t*) = library["dnnl_memory_desc_create_with_strides"];
  std::size_t (*layout_bytes)(Handle) = library["dnnl_memory_desc_get_size"];
  Destroy layout_destroy = library["dnnl_memory_desc_destroy"];
  int (*settings_create)(Handle*) = library["dnnl_primitive_attr_create"];
  int (*set_scratch)(Handle, int) = library["dnnl_primitive_attr_set_scratchpad_mode"];
  Destroy settings_destroy = library["dnnl_primitive_attr_destroy"];
  int (*plan_create)(Handle*, Handle, Handle, Handle, Handle, Handle,
                     Handle) = library["dnnl_matmul_primitive_desc_create"];
  int (*plan_query)(Handle, int, int, void*) = library["dnnl_primitive_desc_query"];
  Handle (*plan_layout)(Handle, int, int) = library["dnnl_primitive_desc_query_md"];
  Destroy plan_destroy = library["dnnl_primitive_desc_destroy"];
  int (*primitive_create)(Handle*, Handle) = library["dnnl_primitive_create"];
  int (*execute)(Handle, Handle, int, const Argument*) = library["dnnl_primitive_execute"];
  Destroy primitive_destroy = library["dnnl_primitive_destroy"];
  int (*memory_create)(Handle*, Handle, Handle, void*) = library["dnnl_memory_create"];
  Destroy memory_destroy = library["dnnl_memory_destroy"];
  // Its threads are OpenMP's, which a child of `fork` would wait for in vain.
  int (*threads)() = library["omp_get_max_threads"];
  void (*set_threads)(int) = library["omp_set_num_threads"];
  pid_t process = getpid();

  Handle engine = nullptr;
};

/// The library keeps its own cache of primitives, so each call describes itself anew.
class OneDnnProduct {
 public:
  explicit OneDnnProduct(const Call& call) : all_(call) {
    api_.set_threads(threads_of(call));
    const ops::MatmulCall& p = all_.p;
    layouts_.push_back(layout(p.a.dtype(), all_.batch.m, p.k, *all_.a));
    layouts_.push_back(layout(p.b.dtype(), p.k, p.n, *all_.b));
    layouts_.push_back(p.bias.defined() ? layout(p.bias.dtype(), 1, p.n, {false, p.n})
                                        : Owned(nullptr, api_.layout_destroy));
    layouts_.push_back(layout(all_.out.dtype(), all_.batch.m, p.n, *all_.y));
    const Owned settings = make(api_.settings_destroy, api_.settings_create);
    check_onednn(api_.set_scratch(settings.get(), OneDnn::kCallersScratch));
    Handle plan = nullptr;
    if (api_.plan_create(&plan, api_.engine, layouts_[0].get(), layouts_[1].get(),
                         layouts_[2].get(), layouts_[3].get(), settings.get()) == 0) {
      plan_.reset(plan);
    }
  }

  static Decline supports(const Call& call) {
    const auto* api = load_if_present<OneDnn>();
    if (api == nullptr) return "oneDNN 3 with OpenMP was not found";
    if (api->process != getpid()) return "oneDNN's threads did not survive the fork";
    if (call.input(0).dtype() == DType::i8 && active_target() < Target::avx512_dot) {
      return "without VNNI, oneDNN saturates its sums of bytes";
    }
    if (const Decline why = Products(call).declines()) return why;
    return OneDnnProduct(call).is_fast() ? nullptr : "oneDNN has no fast kernel for it here";
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return api_.layout_bytes(scratch_layout()); }

  void run(std::byte* workspace) const {
    const Owned primitive = make(api_.primitive_destroy, api_.primitive_create, plan_.get());
    const Owned stream =
        make(api_.stream_destroy, api_.stream_create, api_.engine, OneDnn::kInOrder);
    all_.for_each([&](std::byte* a, std::byte* b, std::byte* out) {
      const std::array<void*, 5> addresses{a, b, all_.p.bias.data(), out, workspace};
      std::vector<Owned> memories;
      std::vector<OneDnn::Argument> arguments;
      for (std::size_t i = 0; i < addresses.size(); ++i) {
        if (addresses.at(i) == nullptr) continue;
        Handle own = i < layouts_.size() ? layouts_[i].get() : scratch_layout();
        memories.push_back(
            make(api_.memory_destroy, api_.memory_create, own, api_.engine, addresses.at(i)));
        arguments.push_back({OneDnn::kRoles.at(i), memories.back().get()});
      }
      check_onednn(api_.execute(primitive.get(), stream.get(), static_cast<int>(arguments.size()),
                                arguments.data()));
      check_onednn(api_.stream_wait(stream.get()));
    });
  }

 private:
  using Owned = std::unique_ptr<void, OneDnn::Destroy>;

  /// Gives the calling thread its own OpenMP setting back.
  struct ThreadsKept {
    ThreadsKept() = default;
    ThreadsKept(const ThreadsKept&) = delete;
    ThreadsKept& operator=(const ThreadsKept&) = delete;
    ~ThreadsKept() { load_if_present<OneDnn>()->set_threads(count); }

    int count = load_if_present<OneDnn>()->threads();
  };

  template <class Create, class... Arguments>
  static Owned make(OneDnn::Destroy destroy, Create create, Arguments... arguments) {
    Handle handle = nullptr;
    check_onednn(create(&handle, arguments...));
    return {handle, destroy};
  }

  [[nodiscard]] Owned layout(DType dtype, std::int64_t rows, std::int64_t columns,
                             const Stored& stored) const {
    static constexpr std::array kNumbered{DType::f16, DType::bf16, DType::f32, DType::i32,
                                          DType::i8};
    const auto code = static_cast<int>(std::ranges::find(kNumbered, dtype) - kNumbered.begin()) + 1;
    const OneDnn::Pair extents{rows, columns};
    const OneDnn::Pair strides =
        stored.transposed ? OneDnn::Pair{1, stored.leading} : OneDnn::Pair{stored.leading, 1};
    return make(api_.layout_destroy, api_.layout_create, 2, extents.data(), code, strides.data());
  }

  [[nodiscard]] Handle scratch_layout() const {
    return api_.plan_layout(plan_.get(), OneDnn::kScratchLayout, 0);
  }

  [[nodiscard]] bool is_fast() const {
    const char* name = nullptr;
    return plan_ && api_.plan_query(plan_.get(), OneDnn::kImplementation, 0, &name) == 0 &&
           !std::string_view(name).starts_with("ref");
  }

  const OneDnn& api_ = *load_if_present<OneDnn>();
  ThreadsKept kept_;
  Products all_;
  std::vector<Owned> layouts_;
  Owned plan_{nullptr, api_.plan_destroy};
};

}  // namespace

void add_matmul_libraries(Table& table) {
  for (const char* op : {"matmul", "matmul_bias"}) {
    Kernel row = exacting_row(op, "cblas");
    row.guarantee = experimental::Guarantee{.precision = Precision::strict};
    row.efficiency = {.compute = 0.6, .memory = 0.5};
    row.supports = cblas_supports;
    add_rows(table, with_function(row, run_cblas),
             [](const Signature& t) { return t[1] == DType::f32 || t[1] == DType::f64; });

    row.name = "onednn";
    row.supports = OneDnnProduct::supports;
    row.workspace = [](const Call& call) { return OneDnnProduct(call).workspace_bytes(); };
    row.run = [](const Call& call) { OneDnnProduct(call).run(call.workspace); };
    add_rows(table, row, [](const Signature& t) { return t[1] == DType::f32; });
    add_rows(table, row,
             [](const Signature& t) { return t[0] == DType::i8 && t[2] == DType::i32; });
    row.guarantee->precision = Precision::standard;
    add_rows(table, row, [](const Signature& t) { return t[0] == DType::bf16; });
  }
}

}  // namespace stoker::cpu
