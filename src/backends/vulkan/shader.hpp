// How a row specialises a shader, gives it its arguments and dispatches it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "backends/gpu/operands.hpp"
#include "backends/vulkan/device.hpp"
#include "core/dtypes.hpp"
#include "core/fail.hpp"
#include "core/loop_nest.hpp"
#include "dispatch/rows.hpp"

namespace stoker::vulkan {

using experimental::Call;
using experimental::Decline;
using experimental::Layouts;
using experimental::Signature;
using experimental::Table;
using Index = std::int64_t;

struct ShaderOptions {
  int threads = 256;
  /// `Real` is a double.
  bool in_f64 = false;
  /// Operands' dtypes are arguments and not constants. That is slower, but one pipeline then
  /// serves them all, which suits the paths that are seldom taken.
  bool any_dtypes = false;
  /// The primitives of math.glsl need not guard subnormals on a device that flushes them.
  bool may_flush = false;
};

/// Each argument is declared to the shader and laid out for it by one call, so the two agree.
/// The declarations are only noted, and become source text if their pipeline is new.
class Shader {
 public:
  Shader(const Call& call, std::string_view file, const ShaderOptions& options = {});

  template <class T>
  Shader& define(std::string_view name, const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      note(Kind::number, name, static_cast<Index>(value));
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      note_text(name, value);
    } else {
      note_text(name, text("{}", value));
    }
    return *this;
  }
  /// Defines `macro`: as a constant for a GPU, and as an argument where compiling is what takes
  /// time, which is in software or if the work is `slight`.
  Shader& setting(std::string_view macro, Index value, bool slight = false);
  Shader& extension(std::string_view name);
  /// For a shader that calls `subgroupBarrier` where other subgroups may not.
  Shader& meets_in_subgroups();

  /// Each defines the macro `name` as an `Operand`, unless the tensor is undefined.
  Shader& reads(std::string_view name, const Tensor& tensor);
  Shader& writes(std::string_view name, const Tensor& tensor);
  /// The same, with the elements taken as another dtype of their size.
  Shader& reads(std::string_view name, const Tensor& tensor, DType dtype);
  Shader& writes(std::string_view name, const Tensor& tensor, DType dtype);
  /// For a tensor, which may be undefined, whose address the shader is given in some other way.
  Shader& touches(const Tensor& tensor, bool written);

  // Each adds `args.name`.
  Shader& index(std::string_view name, Index value);
  Shader& indices(std::string_view name, std::span<const Index> values);
  /// As `indices`, but as `int`s where they all fit, which spares push constants and arithmetic.
  Shader& strides(std::string_view name, std::span<const Index> values);
  Shader& integer(std::string_view name, Index value);  ///< An `int`, which must hold it.
  Shader& real(std::string_view name, double value);

  /// Adds `args.count`, and what `locate` needs, in steps of `run` along the innermost axis.
  Shader& walk(const LoopNest& nest, Index run = 1);
  /// Adds what `report_fault` needs.
  Shader& may_report(gpu::Fault fault);
  /// Adds what last_to_finish.glsl needs, for up to `Gpu::kCounters` tiles.
  Shader& counts_finishers();
  /// Adds what groups.glsl needs.
  Shader& reads_quantised(const Tensor& weight, Format format);

  void dispatch(Index workgroups);
  /// A thread for each of `count` items.
  void cover(Index count) { dispatch(ceil_div(count, options_.threads)); }

 private:
  enum class Kind : std::uint8_t { number, text, extension, operand, member, array, ints, file };
  struct Note;
  struct Declarations {
    std::string macros;
    std::string members;
  };

  void note(Kind kind, std::string_view name, Index number);
  void note_text(std::string_view name, std::string_view value);
  void operand(std::string_view name, const Tensor& tensor, DType dtype,
               std::vector<ByteRange>& ranges);
  template <class T>
  void append(std::span<const T> values);
  template <class T>
  Shader& member(std::string_view name, DType dtype, T value);
  [[nodiscard]] Declarations declarations() const;
  [[nodiscard]] std::string source() const;

  const Call& call_;
  Gpu& gpu_;
  std::string_view file_;
  ShaderOptions options_;
  std::string notes_;
  bool touches_f64_ = false;
  bool touches_f16_ = false;
  Dispatch dispatch_;
};

/// For rows that compute in the precision of their operands.
Decline needs_f64(const Call& call);

/// Whether a tensor's rows come in aligned runs of four, for `load4`.
bool in_runs_of_four(const Tensor& tensor);

/// `bytes` into the call's workspace.
Tensor workspace_at(const Call& call, Index bytes, DType dtype, const Dims& shape);

}  // namespace stoker::vulkan
