#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/line_groups.hpp"

namespace stoker::cpu {

/// Calls `body(lines)` on groups of a sweep's lines if it goes across, and else on each by itself.
template <class Body>
void for_each_bundle(const Sweep& sweep, int threads, bool past_cache, const Body& body) {
  LineGroups(sweep, threads, sweep.along.count())
      .each(threads, past_cache, [&](LineGroups::Group group, int /*worker*/) {
        if (sweep.across) {
          body(group);
          return;
        }
        for (std::int64_t line = 0; line < group.count; ++line) body({group.first + line, 1});
      });
}

/// Some lines of a sweep, cut into evenly spaced pieces that each fit a buffer. A piece holds one
/// element of every line if the sweep goes across, and else runs along the one line.
class Pieces {
 public:
  struct Piece {
    std::int64_t position;
    std::int64_t count;
  };

  template <class T>
  using Buffer = std::array<T, kMostColumns>;

  Pieces(const Sweep& sweep, LineGroups::Group lines) : sweep_(sweep), lines_(lines) {}

  /// From the state of one of a piece's elements to the next.
  [[nodiscard]] std::int64_t state_step() const { return sweep_.across ? 1 : 0; }

  [[nodiscard]] Line line_of(const Tensor& tensor, int operand, Piece piece) const {
    const Line first{static_cast<std::byte*>(tensor.data()), tensor.dtype(),
                     (sweep_.across ? sweep_.lines : sweep_.along)[0].strides[operand]};
    return first.shifted(sweep_.lines.offset(operand, lines_.first) +
                         sweep_.along.offset(operand, piece.position));
  }

  template <class Body>
  void each(const Body& body) const {
    const std::int64_t inner = sweep_.along[0].extent;
    for (std::int64_t position = 0; position < sweep_.along.count();) {
      const std::int64_t length =
          sweep_.across ? 1 : std::min(kMostColumns, inner - position % inner);
      body(Piece{position, sweep_.across ? lines_.count : length});
      position += length;
    }
  }

 private:
  const Sweep& sweep_;
  LineGroups::Group lines_;
};

}  // namespace stoker::cpu
