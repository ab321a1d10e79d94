#include "stoker/experimental/table.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "core/names.hpp"
#include "dispatch/selection.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::experimental {
namespace {

struct Key {
  Key(const Operator& record, Backend backend)
      : op(&record), codes(static_cast<std::uint64_t>(backend)) {}

  void append(DType dtype) { codes = codes << 4U | static_cast<std::uint64_t>(dtype); }
  bool operator==(const Key&) const = default;

  const Operator* op;
  std::uint64_t codes;
};

/// Never changed once it is linked in, so that readers need no lock.
struct Entry {
  Key key;
  Kernel kernel;
  const Entry* older_in_bucket;
  const Entry* older_row;  ///< With the same key.
};

/// Visits the dtypes of a call's signature.
template <class Visit>
void visit_signature(const Call& call, Visit visit) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.op->input(i).keyed) visit(call.input(i).dtype());
  }
  visit(call.output().dtype());
}

std::string describe(const Signature& dtypes) {
  return text("({}) -> {}", join(std::span(dtypes).first(dtypes.size() - 1)), dtypes.back());
}

void check_record(const Operator& op) {
  require(!op.name.empty(), "an operator needs a name");
  require(!op.inputs.empty() && op.inputs.size() <= kMaxInputs && !op.inputs[0].optional,
          "{} must have 1 to {} inputs, of which the first is required", op.name, kMaxInputs);
  require(!op.outputs.empty() && op.outputs.size() <= kMaxOutputs, "{} must have 1 to {} outputs",
          op.name, kMaxOutputs);
  require(op.infer && (op.reference || op.judge) && op.samples,
          "{} needs a shape rule, a reference and samples", op.name);
  require(!op.variadic || op.inputs.back().optional, "{}: the input that repeats must be optional",
          op.name);
  require(op.parameters.empty() || op.make_options != nullptr, "{} has parameters but no options",
          op.name);
  for (const Input& input : op.inputs) {
    require(!input.keyed || !input.optional, "{}: the optional input {} cannot be keyed", op.name,
            input.name);
  }
  const auto length = std::ranges::count(op.inputs, true, &Input::keyed) + 1;
  for (const Signature& dtypes : op.signatures) {
    require(std::ssize(dtypes) == length,
            "{}: a signature holds the dtypes of the keyed inputs and of the first output",
            op.name);
  }
}

void check_row(const Kernel& row, const Operator& op) {
  require(!row.name.empty() && row.run, "a row of {} needs a name and a function to run", op.name);
  require(std::ranges::find(op.signatures, row.dtypes) != op.signatures.end(),
          "{} has no signature [{}] for the row {}", op.name, join(row.dtypes), row.name);
  require(row.guarantee.has_value(), "the row {} of {} states no guarantee", row.name, op.name);
  require(row.efficiency.compute > 0 && row.efficiency.memory > 0,
          "the row {} of {} needs a positive efficiency", row.name, op.name);
  const ErrorBound& claim = row.guarantee->error;
  const ErrorBound limit = op.error_limit ? op.error_limit(row.dtypes) : ErrorBound{};
  const bool may_round = limit.rounds_activations && row.guarantee->precision != Precision::strict;
  require(row.guarantee->precision == Precision::fast ||
              (claim.ulps <= limit.ulps && claim.absolute <= limit.absolute &&
               claim.relative <= limit.relative && (may_round || !claim.rounds_activations)),
          "the row {} claims a looser error bound than {} allows at {} precision", row.name,
          op.name, row.guarantee->precision);
}

/// For a call whose key holds no rows.
[[noreturn, gnu::noinline]] void reject_key(const Call& call) {
  Signature dtypes;
  visit_signature(call, [&](DType dtype) { dtypes.push_back(dtype); });
  const std::vector<Signature>& known = call.op->signatures;
  if (std::ranges::find(known, dtypes) != known.end()) {
    fail(ErrorCode::no_kernel, "no {} kernel is registered for {}", call.device->info().backend,
         describe(dtypes));
  }
  std::vector<std::string> expected(known.size());
  std::ranges::transform(known, expected.begin(), describe);
  fail(ErrorCode::invalid_argument, "got the dtypes {}; expected one of {}", describe(dtypes),
       join(expected));
}

std::vector<const Kernel*> rows_from(const Entry& newest) {
  std::vector<const Kernel*> rows;
  for (const Entry* entry = &newest; entry != nullptr; entry = entry->older_row) {
    rows.push_back(&entry->kernel);
  }
  return rows;
}

[[gnu::noinline]] Choice choose_from(const Entry& newest, const Call& call, bool capturing,
                                     const Kernel* only) {
  const std::vector<const Kernel*> rows = rows_from(newest);
  if (only == nullptr) return choose(rows, call, capturing);
  if (std::ranges::find(rows, only) == rows.end()) {
    fail(ErrorCode::no_kernel, "the row {} is not in the table for this call's device and dtypes",
         only->name);
  }
  return {&cheapest({&only, 1}, call, capturing)};
}

}  // namespace

struct Table::State {
  static constexpr unsigned kBucketBits = 12;

  std::atomic<const Entry*>& bucket(const Key& key) {
    const std::uint64_t mixed = reinterpret_cast<std::uintptr_t>(key.op) * 0x10001 + key.codes;
    return buckets[mixed * 0x9e3779b97f4a7c15 >> (64 - kBucketBits)];
  }

  /// Null if the key holds no rows.
  const Entry* newest(const Key& key) {
    const Entry* entry = bucket(key).load(std::memory_order_acquire);
    while (entry != nullptr && entry->key != key) entry = entry->older_in_bucket;
    return entry;
  }

  [[gnu::always_inline]] const Entry& newest_for(const Call& call) {
    Key key(*call.op, call.device->info().backend);
    visit_signature(call, [&](DType dtype) { key.append(dtype); });
    const Entry* entry = newest(key);
    if (entry == nullptr) reject_key(call);
    return *entry;
  }

  std::mutex mutex;
  std::deque<Operator> operators;
  std::map<std::string_view, const Operator*> by_name;
  std::deque<Entry> entries;
  std::array<std::atomic<const Entry*>, 1U << kBucketBits> buckets{};
};

Table::Table() : state_(std::make_unique<State>()) {}

Table::~Table() = default;

const Operator& Table::add(Operator op) {
  check_record(op);
  const std::scoped_lock lock(state_->mutex);
  require(!state_->by_name.contains(op.name), "there is already an operator {}", op.name);
  const Operator& added = state_->operators.emplace_back(std::move(op));
  state_->by_name[added.name] = &added;
  return added;
}

const Kernel& Table::add(Kernel kernel) {
  const Operator& op = find(kernel.op);
  check_row(kernel, op);
  Key key(op, kernel.backend);
  for (const DType dtype : kernel.dtypes) key.append(dtype);

  const std::scoped_lock lock(state_->mutex);
  const Entry* older_row = state_->newest(key);
  for (const Entry* entry = older_row; entry != nullptr; entry = entry->older_row) {
    if (entry->kernel.name != kernel.name) continue;
    fail(ErrorCode::invalid_argument, "{} already has a {} row {} for {}", op.name, kernel.backend,
         kernel.name, describe(kernel.dtypes));
  }
  std::atomic<const Entry*>& bucket = state_->bucket(key);
  state_->entries.push_back({key, std::move(kernel), bucket.load(), older_row});
  bucket.store(&state_->entries.back(), std::memory_order_release);
  return state_->entries.back().kernel;
}

const Operator& Table::find(std::string_view name) const {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->by_name.find(name);
  require(found != state_->by_name.end(), "there is no operator '{}'", name);
  return *found->second;
}

std::vector<const Operator*> Table::operators() const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<const Operator*> all;
  for (const Operator& op : state_->operators) all.push_back(&op);
  return all;
}

std::vector<const Kernel*> Table::kernels() const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<const Kernel*> all;
  for (const Entry& entry : state_->entries) all.push_back(&entry.kernel);
  return all;
}

Choice Table::select(const Call& call, bool capturing, const Kernel* only) const {
  const Entry& newest = state_->newest_for(call);
  const Kernel& row = newest.kernel;
  const bool alone = newest.older_row == nullptr && row.tilings.empty() && only == nullptr;
  if (alone && !decline(row, call, capturing)) return {&row};
  return choose_from(newest, call, capturing, only);
}

std::vector<Bid> Table::bids(const Call& call) const {
  std::vector<Bid> bids = by_cost(rows_from(state_->newest_for(call)), call);
  for (Bid& bid : bids) bid.declined = decline(*bid.row, call, false);
  return bids;
}

}  // namespace stoker::experimental
