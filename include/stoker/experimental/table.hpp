#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "stoker/experimental/kernel.hpp"
#include "stoker/experimental/operator.hpp"

namespace stoker::experimental {

/// How a call is run.
struct Choice {
  const Kernel* row = nullptr;
  Tiling tiling = {};
  bool from_profile = false;
};

/// What the table thinks of a row, for one call.
struct Bid {
  const Kernel* row = nullptr;
  /// The cost model's, from nominal rates. Under `batch_invariant` it is only a rank.
  double seconds = 0;
  Decline declined = nullptr;
};

/// Operators and their rows. Entries are never removed, so references to them stay valid, and
/// adding one is safe while other threads make calls.
class Table {
 public:
  Table();
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  ~Table();

  const Operator& add(Operator op);
  /// Refuses a row with no guarantee, with a bound looser than its operator allows, or whose name
  /// is taken under its key.
  const Kernel& add(Kernel kernel);

  [[nodiscard]] const Operator& find(std::string_view name) const;
  /// In the order in which they were added.
  [[nodiscard]] std::vector<const Operator*> operators() const;
  [[nodiscard]] std::vector<const Kernel*> kernels() const;

  /// Among the rows that keep the call's contract, the one that the profile names, or else that the
  /// cost model ranks first; the newest wins a tie. With `only`, that row. If none fits, the error
  /// says why each declined.
  [[nodiscard]] Choice select(const Call& call, bool capturing, const Kernel* only = nullptr) const;
  /// All the rows of the call's key, in the cost model's order.
  [[nodiscard]] std::vector<Bid> bids(const Call& call) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The table that every call goes through, holding the built-in operators and rows.
Table& table();

struct DispatchOptions {
  const void* options = nullptr;  ///< The operator's option struct. The defaults if null.
  Contract contract = {};
  const Kernel* only = nullptr;  ///< Uses this row, or fails.
  Tiling tiling = {};            ///< One of that row's.
};

/// Checks a call, picks its row, and launches or records it. Trailing optional inputs may be left
/// out. `outputs` has one entry for each output; those that are undefined are allocated.
/// Returns the row.
const Kernel& dispatch(const Operator& op, std::span<const Tensor* const> inputs,
                       std::span<Tensor> outputs, const DispatchOptions& how = {});

}  // namespace stoker::experimental
