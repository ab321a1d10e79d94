#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "stoker/experimental/call.hpp"
#include "stoker/experimental/parameter.hpp"
#include "stoker/experimental/sample.hpp"
#include "stoker/expr.hpp"

namespace stoker::experimental {

/// Of a record. A call of a variadic operator may have more.
inline constexpr std::size_t kMaxInputs = 12;
inline constexpr std::size_t kMaxOutputs = 6;

/// The dtypes that key a row: those of the `keyed` inputs, then that of the first output.
using Signature = std::vector<DType>;

struct Input {
  std::string name;
  bool keyed = true;
  bool optional = false;
  bool packable = false;  ///< A `PackedWeight` may stand in for it.
};

struct TensorSpec {
  DType dtype = DType::f32;
  Dims shape = {};
};

/// The least work that a call takes.
struct Cost {
  double flops = 0;
  double bytes = 0;
};

/// How far an output may lie from the exact value. An element passes if it meets any one of the
/// first three terms; with all of them 0 it must be the exact value, rounded once.
struct ErrorBound {
  double ulps = 0;      ///< In the accumulation type, before the one rounding to a half type.
  double absolute = 0;  ///< Likewise.
  double relative = 0;  ///< Times |exact| + 2 RMS of the output.
  bool rounds_activations = false;  ///< Adds the record's `rounding_allowance`.
};

/// The bound of operators that sum: `relative` is 1e-11, 2e-5, 2e-3 or 1.2e-2 by the output dtype.
ErrorBound summation_bound(const Signature& dtypes);

enum class Aliasing : std::uint8_t {
  none,   ///< Kernels never see an output that overlaps an input: such calls go through a copy.
  exact,  ///< Kernels also take an output that is exactly one of the inputs.
  /// The first output is the first input, partly changed, and a later one is the input of its name.
  /// An empty second input changes nothing.
  updates,
};

/// What an elementwise call computes.
struct BoundFormula {
  Formula formula;
  /// The values of its parameter nodes, which one kernel takes as arguments.
  std::array<Scalar, 2> parameters = {};
  /// It only chooses among its operands, whose bits must pass unchanged.
  bool moves_bits = false;
};

// Both are defined in gradient.hpp.
class Forward;
class Backward;

/// Turns the gradients of a call's outputs into those of its inputs.
using Pullback = std::function<void(Backward&)>;
/// Shown a call before it is launched. What it returns keeps only the tensors that it needs.
using GradientRule = std::function<Pullback(Forward&)>;

/// All that Stoker knows of an operator. Checks, tests, benchmarks and bindings walk these records.
struct Operator {
  std::string name;
  std::string summary = {};
  std::vector<Input> inputs = {};
  bool variadic = false;  ///< The last input, which is optional, may be given any number of times.
  std::vector<std::string> outputs = {"y"};
  /// If set: how many of the outputs, from the first, a call makes. It is not yet checked.
  std::size_t (*outputs_asked)(const Call&) = nullptr;
  std::vector<Parameter> parameters = {};
  /// `make_options<T>` for the option struct, if there is one.
  AnyOptions (*make_options)(const void* original) = nullptr;
  std::vector<Signature> signatures = {};
  Aliasing aliasing = Aliasing::none;

  /// Checks the inputs and options, and gives each output's dtype and shape.
  std::function<void(const Call&, std::span<TensorSpec> outputs)> infer = {};
  /// If empty: one operation an output element, and each operand moved once.
  std::function<Cost(const Call&)> cost = {};
  /// For a timeline, where `cost` must assume the most of lengths that lie on the device. It waits
  /// for the device and reads them.
  std::function<Cost(const Call&)> actual_cost = {};
  /// For an elementwise operator: the traced function from which backends make its kernels.
  std::function<BoundFormula(const Call&)> formula = {};

  /// If empty, a tape differentiates `formula`. With neither, no gradient passes the operator.
  GradientRule gradient = {};
  std::string why_no_gradient = {};

  /// Fills `outputs`, which come with their shapes, sharing no arithmetic with any kernel.
  std::function<void(std::span<const Array> inputs, const void* options, std::span<Array> outputs)>
      reference = {};
  /// The loosest bound that a row may claim, unless its precision is `fast`. If empty: exact.
  std::function<ErrorBound(const Signature&)> error_limit = {};
  /// For each output element, the error that rounding activations to 8 bits may add.
  std::function<std::vector<Exact>(std::span<const Array> inputs, const void* options)>
      rounding_allowance = {};
  /// In place of `reference` where many results are right: the error as a share of what is allowed.
  std::function<double(std::span<const Array> inputs, const void* options, const Array& actual)>
      judge = {};

  /// Small calls that cover tails, empty tensors and special values.
  std::function<std::vector<Sample>(const Signature&)> samples = {};
  /// Calls of the sizes that real models make.
  std::function<std::vector<Sample>(const Signature&)> benchmarks = {};

  /// The declaration of a call's input.
  [[nodiscard]] const Input& input(std::size_t index) const {
    return inputs[std::min(index, inputs.size() - 1)];
  }
  [[nodiscard]] std::size_t output_count(const Call& call) const {
    return outputs_asked ? outputs_asked(call) : outputs.size();
  }
};

/// The record's cost of a call, or the default.
Cost cost_of(const Call& call);

}  // namespace stoker::experimental
