#include "stoker/experimental/verify.hpp"

#include <algorithm>
#include <optional>

#include "core/dtypes.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "ops/exact.hpp"
#include "runtime/updates.hpp"
#include "runtime/verify/compare.hpp"
#include "runtime/verify/placement.hpp"
#include "stoker/capture.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::experimental {
namespace {

using verification::Arrangement;
using verification::Encoded;
using verification::Placed;

/// The bytes of each output, row-major.
using Results = std::vector<std::vector<std::byte>>;

struct Variant {
  Arrangement arrangement = Arrangement::dense;
  bool in_place = false;
  bool captured = false;
  Tiling tiling = {};
};

struct BrokenPromise {
  std::string what;
};

Array draw_array(const SampleInput& input, Random& random) {
  Array array{input.dtype, input.shape};
  const std::int64_t count = input.draw ? element_count(input.shape) : 0;
  for (std::int64_t i = 0; i < count; ++i) {
    array.values.push_back(ops::round_to(input.dtype, input.draw(random, i)));
  }
  return array;
}

Encoded last_row(Encoded array) {
  const std::int64_t length = std::ssize(array.bytes) / array.shape[0];
  array.bytes.erase(array.bytes.begin(), array.bytes.end() - length);
  array.shape[0] = 1;
  return array;
}

/// One row, held to its promises on one sample.
class Trial {
 public:
  Trial(const Kernel& kernel, const Device& device, const Sample& sample, Verdict& verdict)
      : kernel_(kernel),
        op_(table().find(kernel.op)),
        device_(device),
        sample_(sample),
        options_(sample.options || !op_.make_options ? sample.options : op_.make_options(nullptr)),
        verdict_(verdict) {
    Random random(1);
    for (const SampleInput& input : sample.inputs) inputs_.push_back(draw_array(input, random));
    inputs_.resize(std::max(inputs_.size(), op_.inputs.size()));
    for (const Array& input : inputs_) encoded_.push_back(verification::encode(input));
  }

  /// `tilings` are tried beside the row's own rule.
  void run(std::span<const Tiling> tilings) {
    if (kernel_.packed && !can_pack()) return;
    const std::optional<Results> first = check({});
    check({Arrangement::misaligned});
    if (kernel_.layouts != Layouts::dense) check({Arrangement::padded});
    check({Arrangement::transposed});
    if (kernel_.layouts == Layouts::strided) check({Arrangement::scattered});
    if (op_.aliasing == Aliasing::exact) check({.in_place = true});
    for (const Tiling& tiling : tilings) check({.tiling = tiling});
    const std::optional<Results> second = check({.captured = kernel_.capturable});
    if (!first) return;
    if (kernel_.guarantee->repeatable && first != second) {
      throw BrokenPromise{"a second run gave other bits"};
    }
    if (kernel_.guarantee->batch_invariant) check_batch_invariance(*first);
  }

 private:
  [[nodiscard]] bool can_pack() const {
    for (std::size_t i = 0; i < sample_.inputs.size(); ++i) {
      const SampleInput& input = sample_.inputs[i];
      if (op_.input(i).packable) {
        return input.shape.size() == 2 && (input.format || is_float(input.dtype));
      }
    }
    return false;
  }

  std::optional<Results> check(const Variant& variant) {
    const std::string where =
        text("{}{}{}{}", variant.arrangement, variant.in_place ? ", in place" : "",
             variant.captured ? ", captured" : "",
             variant.tiling == Tiling{} ? "" : text(", tiled {}", variant.tiling));
    try {
      std::optional<Results> results = execute(encoded_, variant);
      ++(results ? verdict_.checked : verdict_.declined);
      if (results) compare(*results);
      return results;
    } catch (const BrokenPromise& broken) {
      throw BrokenPromise{text("{}: {}", where, broken.what)};
    }
  }

  /// Nothing if the row declines.
  std::optional<Results> execute(const std::vector<Encoded>& arrays, const Variant& variant) {
    std::vector<std::optional<Placed>> placed(arrays.size());
    std::vector<Tensor> inputs(arrays.size());
    for (std::size_t i = 0; i < sample_.inputs.size(); ++i) {
      if (!sample_.inputs[i].draw) continue;
      inputs[i] = placed[i].emplace(arrays[i], variant.arrangement, device_).tensor();
      if (kernel_.packed && op_.input(i).packable) {
        inputs[i] = as_operand(pack(inputs[i], sample_.inputs[i].format));
      }
    }
    std::vector<const Tensor*> pointers(inputs.size());
    std::ranges::transform(inputs, pointers.begin(), [](const Tensor& input) { return &input; });

    const std::vector<Placed> targets = place_outputs(pointers, placed, variant);
    if (!launch(pointers, targets, variant)) return std::nullopt;

    for (const std::optional<Placed>& input : placed) {
      if (input && !input->unchanged()) throw BrokenPromise{"it changed an input"};
    }
    Results results;
    for (const Placed& target : targets) {
      Placed::Contents contents = target.fetch();
      if (!contents.guards_intact) throw BrokenPromise{"it wrote outside an output"};
      results.push_back(std::move(contents.elements));
    }
    return results;
  }

  /// An input that serves as an output is moved out of `inputs`.
  std::vector<Placed> place_outputs(std::span<const Tensor* const> operands,
                                    std::span<std::optional<Placed>> inputs,
                                    const Variant& variant) {
    const Call call{&op_, &device_.implementation(), operands, {}, options_.get()};
    specs_.assign(op_.output_count(call), {});
    op_.infer(call, specs_);
    std::vector<Placed> outputs;
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      const auto& [dtype, shape] = specs_[i];
      const auto suits = [&](std::size_t input) {
        return input < inputs.size() && inputs[input] && operands[input]->dtype() == dtype &&
               operands[input]->shape() == shape;
      };
      const std::optional<std::size_t> reused =
          variant.in_place ? (suits(i) ? i : 0) : updated_input(op_, i);
      if (reused && suits(*reused)) {
        outputs.push_back(*std::exchange(inputs[*reused], std::nullopt));
      } else {
        outputs.emplace_back(Encoded{dtype, shape}, variant.arrangement, device_);
      }
    }
    return outputs;
  }

  bool launch(std::span<const Tensor* const> inputs, std::span<const Placed> targets,
              const Variant& variant) {
    std::vector<Tensor> outputs(targets.size());
    std::ranges::transform(targets, outputs.begin(), &Placed::tensor);
    const Contract lenient{.precision = Precision::fast, .repeatable = false};
    const auto call = [&] {
      dispatch(op_, inputs, outputs, {options_.get(), lenient, &kernel_, variant.tiling});
    };
    try {
      variant.captured ? capture(device_, call).run() : call();
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_kernel) throw;
      const std::string_view message = error.what();
      verdict_.why_declined = message.substr(message.rfind(": ") + 2);
      return false;
    }
  }

  void compute_reference() {
    for (const auto& [dtype, shape] : specs_) {
      expected_.push_back({dtype, shape, std::vector<Exact>(element_count(shape))});
    }
    op_.reference(inputs_, options_.get(), expected_);
    if (kernel_.guarantee->error.rounds_activations && op_.rounding_allowance) {
      allowance_ = op_.rounding_allowance(inputs_, options_.get());
    }
  }

  void compare(const Results& results) {
    // Most variants give the same bits, which need judging only once.
    if (results == accepted_) return;
    if (!op_.judge && expected_.empty()) compute_reference();
    for (std::size_t i = 0; i < results.size(); ++i) {
      Array actual{specs_[i].dtype, specs_[i].shape};
      for (std::size_t at = 0; at < results[i].size(); at += size_of(actual.dtype)) {
        actual.values.push_back(ops::load(actual.dtype, &results[i][at]));
      }
      verdict_.worst_share = std::max(verdict_.worst_share, share_of_bound(i, actual));
    }
    accepted_ = results;
  }

  double share_of_bound(std::size_t output, const Array& actual) {
    if (op_.judge) {
      const double share = op_.judge(inputs_, options_.get(), actual);
      if (share <= 1) return share;
      throw BrokenPromise{text("the error is {:.4g} times what is allowed", share)};
    }
    // The bound goes by the first output's dtype. A narrower output is also rounded to its own.
    std::vector<Exact> allowance = allowance_;
    if (is_float(actual.dtype) && size_of(actual.dtype) < size_of(specs_[0].dtype)) {
      allowance = expected_[output].values;
      for (Exact& value : allowance) value = ops::ulp(actual.dtype, value) / 2;
    }
    const auto [share, index] = verification::worst_deviation(expected_[output], actual,
                                                              kernel_.guarantee->error, allowance);
    if (share <= 1) return share;
    throw BrokenPromise{text("element {} of {} is {:.17g}, not {:.17g}: {:.3g} times the bound",
                             index, op_.outputs[output], actual.values[index],
                             expected_[output].values[index], share)};
  }

  void check_batch_invariance(const Results& together) {
    std::vector<Encoded> alone = encoded_;
    bool sliced = false;
    for (std::size_t i = 0; i < sample_.inputs.size(); ++i) {
      if (!sample_.inputs[i].batched || alone[i].shape[0] < 2) continue;
      alone[i] = last_row(alone[i]);
      sliced = true;
    }
    const std::optional<Results> results = sliced ? execute(alone, {}) : std::nullopt;
    for (std::size_t i = 0; results && i < results->size(); ++i) {
      const std::vector<std::byte>& row = (*results)[i];
      if (!std::ranges::equal(row, std::span(together[i]).last(row.size()))) {
        throw BrokenPromise{"the last batch row gave other bits alone"};
      }
    }
  }

  const Kernel& kernel_;
  const Operator& op_;
  const Device& device_;
  const Sample& sample_;
  AnyOptions options_;
  Verdict& verdict_;
  std::vector<Array> inputs_;
  std::vector<Encoded> encoded_;
  std::vector<TensorSpec> specs_;
  std::vector<Array> expected_;
  std::vector<Exact> allowance_;
  Results accepted_;
};

/// The tilings are dealt out over the samples, since a GPU compiles a kernel for each pair.
std::vector<Tiling> share_of(std::span<const Tiling> tilings, std::int64_t sample,
                             std::int64_t samples) {
  std::vector<Tiling> share;
  const std::int64_t count = std::ssize(tilings);
  for (std::int64_t i = sample; count > 0 && i < std::max(count, samples); i += samples) {
    share.push_back(tilings[i % count]);
  }
  return share;
}

}  // namespace

Verdict verify(const Kernel& kernel, const Device& device) {
  require(kernel.backend == device.info().backend, "a {} row cannot be verified on {}",
          kernel.backend, device.info().name);
  const std::vector<const Kernel*> rows = table().kernels();
  require(std::ranges::find(rows, &kernel) != rows.end(),
          "the row {} is not the table's own; verify the one that `Table::add` returns",
          kernel.name);
  const Operator& op = table().find(kernel.op);
  Verdict verdict;
  const std::vector<Sample> samples = op.samples(kernel.dtypes);
  for (const Sample& sample : samples) {
    require((op.variadic || sample.inputs.size() <= op.inputs.size()) &&
                (!sample.options || op.make_options != nullptr),
            "a sample of {} has inputs or options that the operator lacks", op.name);
    try {
      Trial(kernel, device, sample, verdict)
          .run(share_of(kernel.tilings, &sample - samples.data(), std::ssize(samples)));
    } catch (const BrokenPromise& broken) {
      verdict.failure = text("{}: {}", describe(op, sample), broken.what);
    } catch (const Error& error) {
      verdict.failure = text("{}: {}", describe(op, sample), error.what());
    }
    if (!verdict.failure.empty()) break;
  }
  return verdict;
}

}  // namespace stoker::experimental
