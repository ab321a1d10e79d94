// cuBLAS is column-major, so it is asked for the transposed product: out' = b' a'.
#include "backends/cuda/cublas.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/optional_library.hpp"
#include "ops/matmul.hpp"

namespace stoker::cuda {
namespace {

constexpr std::uint64_t kMostWorkspace = std::uint64_t{32} << 20U;
constexpr std::size_t kWorkspaceAlignment = 256;

struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

struct Api {
  static constexpr int kCompute32 = 68;
  static constexpr int kCompute64 = 70;
  static constexpr int kComputeIntegers = 72;
  static constexpr int kComputeTf32 = 77;
  static constexpr int kTransposeFirst = 3;
  static constexpr int kTransposeSecond = 4;
  static constexpr int kEpilogue = 7;
  static constexpr int kBiasPointer = 8;
  static constexpr std::uint32_t kAddBias = 4;
  static constexpr int kBatchCount = 5;
  static constexpr int kBatchStride = 6;
  static constexpr int kMaxWorkspace = 1;
  static constexpr int kReductionSchemes = 3;
  static constexpr std::uint32_t kReduceInComputeType = 2;
  static constexpr int kFirstAlignment = 5;

  using Set = int (*)(Handle, int, const void*, std::size_t);
  using Destroy = int (*)(Handle);

  SharedLibrary library = open_toolkit_library("cublasLt", "cublas");
  std::size_t (*version)() = library["cublasLtGetVersion"];
  int (*create)(Handle*) = library["cublasLtCreate"];
  int (*operation_create)(Handle*, int, int) = library["cublasLtMatmulDescCreate"];
  Set operation_set = library["cublasLtMatmulDescSetAttribute"];
  Destroy operation_destroy = library["cublasLtMatmulDescDestroy"];
  int (*layout_create)(Handle*, int, std::uint64_t, std::uint64_t,
                       std::int64_t) = library["cublasLtMatrixLayoutCreate"];
  Set layout_set = library["cublasLtMatrixLayoutSetAttribute"];
  Destroy layout_destroy = library["cublasLtMatrixLayoutDestroy"];
  int (*preference_create)(Handle*) = library["cublasLtMatmulPreferenceCreate"];
  Set preference_set = library["cublasLtMatmulPreferenceSetAttribute"];
  Destroy preference_destroy = library["cublasLtMatmulPreferenceDestroy"];
  int (*choose)(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*,
                int*) = library["cublasLtMatmulAlgoGetHeuristic"];
  int (*multiply)(Handle, Handle, const void*, const void*, Handle, const void*, Handle,
                  const void*, const void*, Handle, const void*, Handle, const void*, void*,
                  std::size_t, Handle) = library["cublasLtMatmul"];
};

/// Null if the library is absent.
const Api* find_api() { return load_if_present<Api>(); }

/// Before 12.2.5 it does not split a product that is too large for a kernel's grid.
bool overflows_grid(const BlasProduct& p) {
  return std::max({p.m, p.n, p.count}) > 65535 && find_api()->version() < 120205;
}

void check_blas(int status) {
  constexpr int kAllocationFailed = 3;
  if (status == 0) return;
  fail(status == kAllocationFailed ? ErrorCode::out_of_memory : ErrorCode::device_failure,
       "cuBLASLt failed with status {}", status);
}

/// One of the library's descriptors.
class Descriptor {
 public:
  template <class Create, class... Arguments>
  Descriptor(Api::Set setter, Api::Destroy destroy, Create create, Arguments... arguments)
      : setter_(setter), owned_(nullptr, destroy) {
    Handle handle = nullptr;
    check_blas(create(&handle, arguments...));
    owned_.reset(handle);
  }

  template <class T>
  void set(int attribute, T value) const {
    check_blas(setter_(get(), attribute, &value, sizeof value));  // NOLINT(bugprone-sizeof-*)
  }
  [[nodiscard]] Handle get() const { return owned_.get(); }

 private:
  Api::Set setter_;
  std::unique_ptr<void, Api::Destroy> owned_;
};

int type_code(DType dtype) {
  switch (dtype) {
    case DType::f32: return 0;
    case DType::f64: return 1;
    case DType::f16: return 2;
    case DType::i8: return 3;
    case DType::i32: return 10;
    default: return 14;
  }
}

/// A row-major [rows, columns] as the column-major matrix that its memory holds.
struct Stored {
  static std::optional<Stored> of(const Matrix& matrix, Index rows, Index columns) {
    if ((matrix.column_stride == 1 || columns == 1) &&
        (matrix.row_stride >= columns || rows == 1)) {
      return Stored{false, columns, rows, rows == 1 ? columns : matrix.row_stride};
    }
    if ((matrix.row_stride == 1 || rows == 1) && (matrix.column_stride >= rows || columns == 1)) {
      return Stored{true, rows, columns, columns == 1 ? rows : matrix.column_stride};
    }
    return std::nullopt;
  }

  bool transposed;
  Index rows;
  Index columns;
  Index leading;
};

/// Capped, so that a choice made for a plan's stand-in addresses suits the real ones.
std::uint32_t alignment_of(const void* address) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(address) | 16U);
}

/// A product in the library's terms. Operands are in its order: b, a, out.
class Request {
 public:
  static std::optional<Request> of(const BlasProduct& p) {
    constexpr Index kLimit = (Index{1} << 31) - 1;
    const auto b = Stored::of(p.b.matrix, p.k, p.n);
    const auto a = Stored::of(p.a.matrix, p.m, p.k);
    const auto out = Stored::of(p.out.matrix, p.m, p.n);
    if (!a || !b || !out || out->transposed || p.k == 0 || p.a.batch_stride < 0 ||
        p.b.batch_stride < 0 || p.out.batch_stride < 0 ||
        std::max({p.m, p.n, p.k, p.count, a->leading, b->leading, out->leading}) > kLimit) {
      return std::nullopt;
    }
    return Request(p, {*b, *a, *out});
  }

  /// The library's first choice, which depends on the request alone.
  [[nodiscard]] std::optional<Heuristic> choose(Handle library) const {
    const Descriptor preference(api_.preference_set, api_.preference_destroy,
                                api_.preference_create);
    preference.set(Api::kMaxWorkspace, kMostWorkspace);
    // Other schemes add partial sums in the output's dtype, or in an order that varies.
    preference.set(Api::kReductionSchemes, Api::kReduceInComputeType);
    for (int i = 0; i < 4; ++i) {
      preference.set(Api::kFirstAlignment + i, alignment_of(operand(std::min(i, 2)).matrix.data));
    }
    const std::array layouts{layout(0), layout(1), layout(2)};
    Heuristic best{};
    int found = 0;
    const int status =
        api_.choose(library, operation().get(), layouts[0].get(), layouts[1].get(),
                    layouts[2].get(), layouts[2].get(), preference.get(), 1, &best, &found);
    return status == 0 && found == 1 && best.status == 0 ? std::optional(best) : std::nullopt;
  }

  void multiply(Handle library, const Heuristic& choice, void* workspace, Handle stream) const {
    static constexpr std::array<float, 2> kSingle{1, 0};
    static constexpr std::array<double, 2> kDouble{1, 0};
    static constexpr std::array<int, 2> kWhole{1, 0};
    const auto factor = [&](int i) -> const void* {
      if (sum_dtype() == DType::i32) return &kWhole.at(i);
      return sum_dtype() == DType::f64 ? static_cast<const void*>(&kDouble.at(i)) : &kSingle.at(i);
    };
    const std::array layouts{layout(0), layout(1), layout(2)};
    const void* out = operand(2).matrix.data;
    check_blas(api_.multiply(library, operation().get(), factor(0), operand(0).matrix.data,
                             layouts[0].get(), operand(1).matrix.data, layouts[1].get(), factor(1),
                             out, layouts[2].get(), out, layouts[2].get(), choice.algorithm.data(),
                             workspace, choice.workspace_bytes, stream));
  }

  /// All that the choice depends on.
  [[nodiscard]] std::vector<Index> key() const {
    std::vector<Index> key{type_code(product_.input_dtype), type_code(product_.output_dtype),
                           arithmetic(), product_.count,
                           product_.bias ? alignment_of(product_.bias) : 0};
    for (int i = 0; i < 3; ++i) {
      const auto& [transposed, rows, columns, leading] = stored_.at(i);
      key.insert(key.end(), {transposed ? 1 : 0, rows, columns, leading, operand(i).batch_stride,
                             alignment_of(operand(i).matrix.data)});
    }
    return key;
  }

 private:
  Request(const BlasProduct& product, const std::array<Stored, 3>& stored)
      : product_(product), stored_(stored) {}

  [[nodiscard]] DType sum_dtype() const { return ops::sum_dtype(product_.input_dtype); }

  [[nodiscard]] int arithmetic() const {
    if (sum_dtype() == DType::f32) return product_.tf32 ? Api::kComputeTf32 : Api::kCompute32;
    return sum_dtype() == DType::f64 ? Api::kCompute64 : Api::kComputeIntegers;
  }

  [[nodiscard]] const BlasProduct::Operand& operand(int i) const {
    return i == 0 ? product_.b : i == 1 ? product_.a : product_.out;
  }

  [[nodiscard]] Descriptor operation() const {
    Descriptor made(api_.operation_set, api_.operation_destroy, api_.operation_create, arithmetic(),
                    type_code(sum_dtype()));
    made.set(Api::kTransposeFirst, stored_[0].transposed ? 1 : 0);
    made.set(Api::kTransposeSecond, stored_[1].transposed ? 1 : 0);
    if (product_.bias) {
      made.set(Api::kEpilogue, Api::kAddBias);
      made.set(Api::kBiasPointer, product_.bias);
    }
    return made;
  }

  [[nodiscard]] Descriptor layout(int i) const {
    const Stored& stored = stored_.at(i);
    Descriptor made(api_.layout_set, api_.layout_destroy, api_.layout_create,
                    type_code(i == 2 ? product_.output_dtype : product_.input_dtype), stored.rows,
                    stored.columns, stored.leading);
    made.set(Api::kBatchCount, static_cast<std::int32_t>(product_.count));
    made.set(Api::kBatchStride, operand(i).batch_stride);
    return made;
  }

  const Api& api_ = *find_api();
  const BlasProduct& product_;
  std::array<Stored, 3> stored_;
};

struct Choice {
  Handle library = nullptr;  ///< Null if cuBLASLt could not start.
  std::optional<Heuristic> heuristic;
};

Choice choice_for(const Call& call, const Request& request) {
  constexpr std::size_t kMostRemembered = 4096;
  struct PerGpu {
    Handle library = nullptr;
    std::map<std::vector<Index>, std::optional<Heuristic>> choices;
  };
  static std::mutex mutex;
  static std::map<int, PerGpu> gpus;

  const Gpu& gpu = device_of(call).gpu();
  std::vector<Index> key = request.key();
  const std::scoped_lock lock(mutex);
  PerGpu& state = gpus[gpu.index()];
  auto found = state.choices.find(key);
  if (found == state.choices.end()) {
    const Gpu::Use use(gpu);
    if (state.library == nullptr && find_api()->create(&state.library) != 0) return {};
    if (state.choices.size() == kMostRemembered) state.choices.clear();
    found = state.choices.emplace(std::move(key), request.choose(state.library)).first;
  }
  return {state.library, found->second};
}

}  // namespace

Decline blas_declines(const Call& call, const BlasProduct& product) {
  if (find_api() == nullptr) return "cuBLASLt was not found";
  if (overflows_grid(product)) return "this cuBLASLt is too old for extents above 65535";
  const std::optional<Request> request = Request::of(product);
  if (!request || !aligned(product.bias, 16)) return "cuBLASLt does not take this layout";
  const Choice choice = choice_for(call, *request);
  if (choice.library == nullptr) return "cuBLASLt could not start";
  return choice.heuristic ? nullptr : "cuBLASLt has no algorithm for it";
}

std::size_t blas_workspace(const Call& call, const BlasProduct& product) {
  const std::size_t bytes =
      choice_for(call, Request::of(product).value()).heuristic.value().workspace_bytes;
  return bytes == 0 ? 0 : bytes + kWorkspaceAlignment;
}

void blas_multiply(const Call& call, const BlasProduct& product, std::byte* workspace) {
  const Request request = Request::of(product).value();
  const auto [library, heuristic] = choice_for(call, request);
  const std::uintptr_t skipped = -reinterpret_cast<std::uintptr_t>(workspace) % kWorkspaceAlignment;
  request.multiply(library, heuristic.value(), workspace + skipped, call.stream);
}

}  // namespace stoker::cuda
