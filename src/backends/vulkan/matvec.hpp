// How a call of a few rows is laid out for matvec.comp.
#pragma once

#include <optional>

#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {

/// The workgroups that share `turns` of a subgroup: `resident` of them, unless that would leave a
/// subgroup more turns than it has lanes.
Index matvec_teams(const Adapter& adapter, int threads, Index turns, Index resident);

/// Defines STEPS and ROW_GROUPS, for a weight of so many elements.
void define_matvec_rows(Shader& shader, const Adapter& adapter, Index weights, Index groups,
                        Index most_steps);

/// x [m, k] against one weight [n, k], floats or blocks.
class Matvec {
 public:
  /// With `in_order`, a row's groups are added one after another. `reserved_bytes` of shared memory
  /// are left to the caller.
  explicit Matvec(const Call& call, bool in_order = false, Index reserved_bytes = 0);

  /// Whether shared memory holds a row of x.
  [[nodiscard]] bool fits() const { return spare_bytes(1) >= book_bytes(); }
  /// For floats, which are read in runs of 8 along K. Blocks come dense from the dispatcher.
  [[nodiscard]] Decline declines() const;

  /// With all but what the source and the sink may add.
  [[nodiscard]] Shader shader(bool may_flush = false) const;
  [[nodiscard]] Index workgroups() const;

 private:
  /// What is left beside the codes and terms of `tokens` rows of x.
  [[nodiscard]] Index spare_bytes(Index tokens) const;
  [[nodiscard]] Index book_bytes() const;
  void bind_weight(Shader& shader) const;

  const Call& call_;
  const Adapter& adapter_;
  const Tensor& x_;
  const Tensor& weight_;
  Index k_;
  Index n_;
  Index m_;
  std::optional<Format> format_;
  bool in_order_;
  Index reserved_bytes_;
  int threads_ = 256;
  int rows_;        ///< That a subgroup takes at a time.
  Index together_;  ///< The tokens of a workgroup.
  Index teams_;     ///< The workgroups that share those.
};

}  // namespace stoker::vulkan
