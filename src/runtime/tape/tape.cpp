#include "stoker/tape.hpp"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/dtypes.hpp"
#include "core/fail.hpp"
#include "runtime/recording.hpp"
#include "runtime/tape/hooks.hpp"
#include "runtime/tape/memory_map.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker {
namespace tape {
namespace {

using experimental::Call;

std::size_t capture_in_progress() {
  const Recording* recording = Recording::current();
  return recording ? recording->number() : 0;
}

/// A watched tensor.
struct Leaf {
  /// Brings the gradient to where the caller wants it.
  void complete() {
    const Tensor sum = operand.shadow ? operand.view.of(operand.shadow->finish())
                                      : Tensor::empty(x.device(), x.dtype(), x.shape());
    Tensor& gradient = options.gradient;
    if (!gradient.defined()) {
      gradient = sum;
    } else if (options.accumulate && !same_view(gradient, sum)) {
      add_into(gradient, gradient, as_dtype(sum, gradient.dtype()));
    } else {
      convert_into(gradient, sum);
    }
    operand = {};
    is_complete = true;
    if (const auto tell = std::exchange(options.on_complete, {})) tell(gradient);
  }

  Tensor x;
  WatchOptions options;
  Operand operand = {};
  bool is_read = false;
  bool is_complete = false;
};

class Journal;
/// Weak, since a tape may be destroyed on another thread.
thread_local std::weak_ptr<Journal> this_threads;

class Journal {
 public:
  Journal() { ++open_tapes; }
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal() { open_tapes -= ended_ ? 0 : 1; }

  void watch(const Tensor& x, WatchOptions options) {
    expect_open();
    expect_on_device("the tensor", x);
    require(!may_overlap_itself(x), "elements of the tensor may share memory: its strides are {}",
            x.strides());
    check_target(x, options);
    if (!memory_) memory_.emplace(x.device());
    Leaf leaf{x, std::move(options)};
    if (x.numel() > 0) {
      leaf.operand = operand_of(x, &memory_->add_watched(x, leaves_.size()));
      const auto& [view, shadow] = std::tie(leaf.operand.view, leaf.operand.shadow);
      const Tensor& target = leaf.options.gradient;
      if (target.defined() && shadow->is_filled_by(view) && view.has_strides_of(target)) {
        shadow->keep_in(target, view, leaf.options.accumulate);
      }
    }
    leaves_.push_back(std::move(leaf));
  }

  void recompute(const Tensor& y, std::function<void(const Tensor&)> remake) {
    expect_open();
    expect_on_device("y", y);
    require(remake != nullptr, "it needs a function that makes y again");
    MemoryMap::Run* run = memory_ ? memory_->find(y) : nullptr;
    // A constant may be saved too, but is not known by its address.
    if (run == nullptr) return;
    require(!run->watched, "y is watched, and so is kept anyway");
    require(y.is_dense() && std::cmp_equal(byte_count(y), run->range.end - run->range.begin),
            "y must be dense, and the whole of its buffer");
    run->remake = std::make_shared<Remake>(y, std::move(remake));
  }

  void pause() { ++pauses_; }
  void resume() {
    require(pauses_ > 0, "resume: the tape is not paused");
    --pauses_;
  }

  void note(const Call& call, bool outputs_are_new, const std::function<void()>& launch) {
    Entry entry;
    std::function<void()> substitute;
    if (pauses_ == 0 && memory_ && describe(call, entry)) substitute = entry.consult_rule(call);
    if (memory_ && !outputs_are_new) {
      for (const Tensor& output : call.outputs) check_write(output, entry);
      for (const Tensor& output : call.outputs) memory_->forget_remakes(output);
    }
    launch_unseen(substitute ? substitute : launch);
    if (std::ranges::none_of(entry.outputs, &Operand::is_followed)) return;
    for (const Tensor* input : call.inputs) {
      const MemoryMap::Run* run = memory_->find(*input);
      if (run != nullptr && run->watched && !std::exchange(leaves_[*run->watched].is_read, true)) {
        entry.completes.push_back(*run->watched);
      }
    }
    entries_.push_back(std::move(entry));
  }

  [[nodiscard]] bool is_launching() const { return launching_; }

  void backward(const Tensor& y, const Tensor& g) {
    const Operand result = check_seed(y, g);
    check_targets_are_free();
    const Device device = memory_->device();
    std::vector<Entry> entries = end();
    const Tensor one = g.defined() ? Tensor() : Tensor::empty(device, y.dtype(), y.shape());
    if (one.defined()) fill(one, {1});
    if (result.shadow) result.shadow->add(result.view, g.defined() ? g : one, !result.watched);
    for (Leaf& leaf : leaves_) {
      if (!leaf.is_read) leaf.complete();
    }
    while (!entries.empty()) {
      entries.back().pull_back(device, one);
      const std::vector<std::size_t> completed = std::move(entries.back().completes);
      entries.pop_back();
      for (const std::size_t number : completed) leaves_[number].complete();
    }
  }

  [[nodiscard]] Tensor gradient(const Tensor& x) const {
    detail::expect_defined(x);
    const auto is_it = [&](const Leaf& leaf) { return same_view(leaf.x, x); };
    const auto leaf = std::ranges::find_if(leaves_, is_it);
    require(leaf != leaves_.end(), "the tensor {} was not watched", x.shape());
    require(leaf->is_complete, "the backward pass has not computed it");
    return leaf->options.gradient;
  }

 private:
  void expect_open() const {
    require(!ended_, "the tape has ended: it serves one backward pass");
    require(this_threads.lock().get() == this, "the tape belongs to another thread");
    require(capture_in_progress() == capture_,
            "a tape must lie wholly within one capture, or wholly outside");
  }

  void expect_on_device(std::string_view name, const Tensor& tensor) const {
    require(tensor.defined(), "{} is undefined", name);
    expect_memory(tensor, Recording::current());
    require(is_float(tensor.dtype()), "{} must be a float, got {}", name, tensor.dtype());
    require(!experimental::packing_of(tensor), "{} cannot be a packed weight", name);
    if (!memory_) return;
    const Device& home = memory_->device();
    require(tensor.device().implementation().shares_memory_with(home.implementation()),
            "{} is on {}, but the watched tensors are on {}", name, tensor.device().info().name,
            home.info().name);
  }

  void check_target(const Tensor& x, const WatchOptions& options) const {
    const Tensor& target = options.gradient;
    require(target.defined() || !options.accumulate, "`accumulate` needs a `gradient` to add to");
    for (const Leaf& leaf : leaves_) {
      require(!may_meet(x, leaf.options.gradient), "the tensor overlaps another's `gradient`");
    }
    if (!target.defined()) return;
    expect_on_device("`gradient`", target);
    require(target.device().implementation().shares_memory_with(x.device().implementation()),
            "`gradient` is on another device than the tensor");
    require(target.shape() == x.shape(), "`gradient` must be {}, got {}", x.shape(),
            target.shape());
    require(!may_overlap_itself(target), "elements of `gradient` may share memory");
    require(!may_meet(target, x), "`gradient` overlaps the tensor");
    for (const Leaf& leaf : leaves_) {
      require(!may_meet(target, leaf.x) && !may_meet(target, leaf.options.gradient),
              "`gradient` overlaps another watched tensor, or its gradient");
    }
  }

  Operand check_seed(const Tensor& y, const Tensor& g) {
    expect_open();
    require(memory_.has_value(), "no tensor is watched");
    expect_on_device("y", y);
    if (g.defined()) {
      expect_on_device("g", g);
      require(g.shape() == y.shape(), "g must be {}, as y is, got {}", y.shape(), g.shape());
      for (const Leaf& leaf : leaves_) {
        require(!may_meet(g, leaf.options.gradient), "g overlaps a watched tensor's `gradient`");
      }
    } else {
      require(y.numel() == 1, "without its gradient g, y must have one element, got {}", y.shape());
    }
    Operand result = operand_of(y, memory_->find(y));
    // Having no addresses, empty tensors cannot be followed.
    const auto is_empty = [](const Leaf& leaf) { return leaf.x.numel() == 0; };
    require(result.shadow || y.numel() == 0 || std::ranges::any_of(leaves_, is_empty),
            "y does not come of any watched tensor");
    return result;
  }

  void check_targets_are_free() const {
    for (const Leaf& leaf : leaves_) {
      if (!leaf.options.gradient.defined()) continue;
      const Entry* needy = entry_that_needs(leaf.options.gradient);
      if (needy == nullptr) continue;
      fail(ErrorCode::invalid_argument,
           "a `gradient` overlaps values that the gradient of {} needs", needy->op->name);
    }
  }

  [[nodiscard]] const Entry* entry_that_needs(const Tensor& target) const {
    const auto entry =
        std::ranges::find_if(entries_, [&](const Entry& e) { return e.needs(target); });
    return entry == entries_.end() ? nullptr : &*entry;
  }

  /// Fills in the entry's operands, and says whether gradients may pass through the call.
  bool describe(const Call& call, Entry& entry) {
    for (const Tensor* x : call.inputs) entry.inputs.push_back(operand_of(*x, memory_->find(*x)));
    const bool depends = std::ranges::any_of(entry.inputs, &Operand::is_followed);
    for (const Tensor& y : call.outputs) {
      const bool joins = depends && is_float(y.dtype()) && y.numel() > 0;
      entry.outputs.push_back(operand_of(y, joins ? &memory_->find_or_add(y) : memory_->find(y)));
    }
    if (std::ranges::none_of(entry.outputs, &Operand::is_followed)) return false;
    expect_open();
    if (!depends) entry.inputs.clear();
    return depends;
  }

  void check_write(const Tensor& target, const Entry& own) const {
    if (!memory_->could_hold(target)) return;
    require(std::ranges::none_of(own.outputs, &Operand::watched),
            "it would overwrite a tensor that the tape watches");
    const auto is_hit = [&](const Tensor& saved) { return may_meet(target, saved); };
    require(std::ranges::none_of(own.saved_inputs, is_hit),
            "in place, it would overwrite an input that its gradient needs");
    if (const Entry* needy = entry_that_needs(target)) {
      fail(ErrorCode::invalid_argument,
           "it would overwrite values that the tape keeps for the gradient of {}", needy->op->name);
    }
  }

  /// The copies that a launch makes of its operands are no calls of the user's.
  void launch_unseen(const std::function<void()>& launch) {
    launching_ = true;
    try {
      launch();
    } catch (...) {
      launching_ = false;
      throw;
    }
    launching_ = false;
  }

  std::vector<Entry> end() {
    ended_ = true;
    --open_tapes;
    this_threads.reset();
    memory_.reset();
    return std::move(entries_);
  }

  std::size_t capture_ = capture_in_progress();
  std::optional<MemoryMap> memory_;  ///< From the first `watch` on.
  std::vector<Leaf> leaves_;
  std::vector<Entry> entries_;
  int pauses_ = 0;
  bool launching_ = false;
  bool ended_ = false;
};

/// Runs `step`, and names the function in any error.
template <class Step>
auto named(std::string_view function, const Step& step) try {
  return step();
} catch (const Error& error) {
  fail(error.code(), "{}: {}", function, error.what());
}

}  // namespace

void observe(const Call& call, bool outputs_are_new, const std::function<void()>& launch) {
  if (const auto journal = this_threads.lock(); journal && !journal->is_launching()) {
    journal->note(call, outputs_are_new, launch);
  } else {
    launch();
  }
}

}  // namespace tape

class Tape::State : public tape::Journal {};

Tape::Tape() {
  require(tape::this_threads.expired(), "this thread has a tape already");
  state_ = std::make_shared<State>();
  tape::this_threads = state_;
}

Tape::~Tape() = default;

void Tape::watch(const Tensor& x, WatchOptions options) {
  tape::named("watch", [&] { state_->watch(x, std::move(options)); });
}

void Tape::recompute(const Tensor& y, std::function<void(const Tensor&)> remake) {
  tape::named("recompute", [&] { state_->recompute(y, std::move(remake)); });
}

void Tape::pause() { state_->pause(); }
void Tape::resume() { state_->resume(); }

void Tape::backward(const Tensor& y, const Tensor& g) {
  tape::named("backward", [&] { state_->backward(y, g); });
}

Tensor Tape::gradient(const Tensor& x) const {
  return tape::named("gradient", [&] { return state_->gradient(x); });
}

}  // namespace stoker
