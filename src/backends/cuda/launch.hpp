// How a row names a kernel, describes its operands and launches it.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>

#include "backends/cuda/device.hpp"
#include "backends/gpu/operands.hpp"
#include "core/dtypes.hpp"
#include "core/layout.hpp"
#include "core/loop_nest.hpp"
#include "core/names.hpp"
#include "dispatch/rows.hpp"

namespace stoker::cuda {

using experimental::Call;
using experimental::Decline;
using experimental::Layouts;
using experimental::Signature;
using experimental::Table;
using gpu::aligned;

/// A specialisation of a function template in kernels/.
struct Program {
  std::string_view file;
  std::string_view function;
  std::string template_arguments;
  /// Source that the template arguments may refer to.
  std::string prelude = {};
};

/// How kernels spell a dtype.
inline std::string_view spelling(DType dtype) {
  return dtype == DType::boolean ? "boolean" : to_string(dtype);
}
template <class T>
auto spelling(const T& value) {
  return value;
}

/// Adds one to a list of template arguments. Every launch does this, so the usual kinds go
/// without a format string.
template <class T>
void append_argument(std::string& list, const T& value) {
  if (!list.empty()) list.push_back(',');
  if constexpr (std::is_same_v<T, bool>) {
    list += value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    std::array<char, 20> digits{};
    list.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    list += std::string_view(value);
  } else if constexpr (std::is_same_v<T, DType>) {
    list += spelling(value);
  } else {
    list += text("{}", spelling(value));
  }
}

template <class... Arguments>
Program program(std::string_view file, std::string_view function, const Arguments&... arguments) {
  Program result{file, function, {}};
  result.template_arguments.reserve(63);
  (append_argument(result.template_arguments, arguments), ...);
  return result;
}

struct Grid {
  /// Kernels loop over what is left, unless their rows decline calls this large.
  static constexpr Index kMaxBlocks = (Index{1} << 31) - 1;

  /// A thread for each of `count` items.
  static Grid covering(Index count) { return {ceil_div(count, 256), 256}; }

  Index blocks;
  int threads;
  int layers = 1;  ///< The second axis.
  std::size_t shared_bytes = 0;
  /// How many blocks must fit on a multiprocessor, which limits their registers.
  int resident = 1;
  /// Shared memory is taken from L1, by default for as many blocks as could fit. A kernel that
  /// starts before this one ends is left with the same division, so one block's need may be better.
  bool spares_cache = false;
};

void launch_erased(const Call& call, const Program& program, const Grid& grid,
                   const void* arguments);

template <class Arguments>
void launch(const Call& call, const Program& program, const Grid& grid,
            const Arguments& arguments) {
  launch_erased(call, program, grid, &arguments);
}

/// A vector, a single element that repeats, or an input that was left out.
Scalars scalars_of(const Tensor& tensor);

/// In steps of `run` elements along the innermost axis, whose extent it must divide.
template <int kOperands>
Walk<kOperands> walk_of(const LoopNest& nest, Index run = 1) {
  Walk<kOperands> walk{.count = nest.count() / run, .rank = nest.extents().size(), .axes = {}};
  for (int axis = 0; axis < walk.rank; ++axis) {
    const Index scale = axis == 0 ? run : 1;
    walk.axes[axis].extent = nest.extents()[-1 - axis] / scale;
    for (std::size_t i = 0; i < nest.operands(); ++i) {
      walk.axes[axis].strides[i] = nest.strides(i)[-1 - axis] * scale;
    }
  }
  return walk;
}

}  // namespace stoker::cuda
