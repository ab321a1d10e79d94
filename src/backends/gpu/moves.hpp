// How both GPU backends divide index maps and scatters among threads.
#pragma once

#include <cstdint>

#include "backends/gpu/fault.hpp"
#include "ops/index_map.hpp"
#include "ops/indexing.hpp"

namespace stoker::gpu {

/// What a bad index in this call is reported as.
Fault index_fault(const experimental::Call& call);

/// The integer dtype of the same size, so that kernels which only move bits are few.
DType bits_type(DType dtype);

struct MovePlan {
  enum class Method : std::uint8_t {
    units,    ///< A thread moves a few units of a row: elements, or aligned runs of 16 bytes.
    gathers,  ///< A thread moves a few elements of a row, each by an index of its own.
    chunks,   ///< A thread writes 16 aligned bytes of a row, from a source of any alignment.
    squares,  ///< A thread transposes a square of 16-byte runs in its registers.
    tiles,    ///< A workgroup transposes a tile in shared memory.
  };
  /// The side of a workgroup's part: in squares, and in the elements of a tile.
  static constexpr int kSquares = 16;
  static constexpr int kTile = 64;
  /// Of a thread. With one, too few loads are in flight; with more, too few threads fit.
  static constexpr int kChunks = 2;

  explicit MovePlan(const ops::IndexMap& planned);

  /// For `units`, it counts in those.
  ops::IndexMap map;
  Method method = Method::units;
  /// The elements of a unit, of a chunk or of a square's side.
  int run = 1;
  /// The units, elements or chunks that a thread moves.
  int items = 1;
  std::int64_t row_threads = 0;
  /// In all. The last two methods have 256 in a workgroup.
  std::int64_t threads = 0;
};

/// The threads that write a row of `width` elements in aligned chunks of `run`.
std::int64_t chunks_in_row(std::int64_t width, std::int64_t run, bool starts_aligned);
bool target_rows_aligned(const ops::IndexMap& map);

/// Thread t is lane t / abreast % lanes of its line. Neighbouring threads take `abreast`
/// neighbouring lines.
struct Formation {
  std::int64_t abreast = 1;
  std::int64_t lanes = 1;

  [[nodiscard]] std::int64_t threads(std::int64_t lines) const;
};

/// Atomic additions come in no fixed order, which only integers forgive. So each slot first finds
/// the largest exponent among its addends, and then sums them in fixed point at that scale.
///
/// A slot's sum is `words` 64-bit integers. The low bits of the first hold that exponent, and the
/// top of each has room for the carries of all addends.
struct FixedPointPlan {
  FixedPointPlan(const experimental::Call& call, const ops::ScatterLines& lines,
                 std::int64_t shared_capacity, int most_threads);

  int bits = 0;  ///< Of an addend, in each word.
  int words = 1;
  /// If so, one launch does all, with each workgroup's sums in its shared memory. Else they are in
  /// the workspace, and a launch each clears, marks, adds and finishes.
  bool in_shared = true;
  int workgroup = 256;
  Formation formation;
  /// Of a workgroup's shared memory, or of the workspace.
  std::int64_t bytes = 0;
};

/// index_add of wide slices sorts the indices, so that a thread can sum a run of one slice in
/// order.
struct SortedPlan {
  /// Each pass of the sort merges this many runs.
  static constexpr int kWays = 16;

  static experimental::Decline supports(const experimental::Call& call);
  static bool takes(const experimental::Signature& dtypes);

  SortedPlan(const experimental::Call& call, const ops::ScatterLines& lines);

  int run = 1;  ///< The lines that a thread takes with one access.
  Formation formation;
  /// If not, the call is so small that each thread looks through all indices.
  bool sorts = false;
  /// The workspace holds two arrays of 64-bit keys, and then where each slot's keys begin.
  std::int64_t keys_bytes = 0;
  std::int64_t workspace_bytes = 0;
};

/// nonzero gives each subgroup `span` elements, which it counts and then lists.
struct NonzeroPlan {
  static constexpr int kWorkgroup = 256;

  NonzeroPlan(std::int64_t count, int subgroup_size);

  std::int64_t workgroups;
  std::int64_t span;
  /// A count for each workgroup, and then one for each subgroup.
  std::int64_t counts;
};

}  // namespace stoker::gpu
