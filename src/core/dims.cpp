#include "stoker/dims.hpp"

#include "core/names.hpp"

namespace stoker {

void Dims::reject_axis(int axis) const {
  require(axis != kMaxRank || size_ != kMaxRank, "a tensor has at most {} axes", kMaxRank);
  fail(ErrorCode::invalid_argument, "axis {} is out of range for {}", axis, *this);
}

std::string to_string(const Dims& dims) { return text("[{}]", join(dims)); }

}  // namespace stoker
