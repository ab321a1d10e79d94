#include "call_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "commands.hpp"
#include "stoker/error.hpp"

namespace stoker::cli {
namespace {

using experimental::Integers;
using experimental::Outline;
using experimental::Value;

std::vector<std::string_view> split(std::string_view whole, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t begin = 0; begin <= whole.size();) {
    const std::size_t end = std::min(whole.find(separator, begin), whole.size());
    parts.push_back(whole.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

template <class T>
std::optional<T> number_of(std::string_view text) {
  T value{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && stop == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<Integers> integers_of(std::string_view text, char separator) {
  Integers values;
  for (const std::string_view part : split(text, separator)) {
    const std::optional<std::int64_t> value = number_of<std::int64_t>(part);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

Value parse_value(std::string_view text) {
  if (text == "true" || text == "false") return text == "true";
  if (const auto integer = number_of<std::int64_t>(text)) return *integer;
  if (const auto real = number_of<double>(text)) return *real;
  if (const auto integers = integers_of(text, ',')) return *integers;
  return std::string(text);
}

std::optional<Format> format_named(std::string_view name) {
  try {
    return parse_format(name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// A quantised shape counts weights, where the tensor's counts bytes.
void count_bytes(Dims& shape, Format format) {
  const auto [weights, bytes] = block_size(format);
  if (shape.empty() || shape[-1] % weights != 0 || shape[-1] > std::numeric_limits<int>::max()) {
    throw UsageError(fmt::format("the last length must be a multiple of {}, below 2^31", weights));
  }
  shape[-1] = shape[-1] / weights * bytes;
}

Dims transposed_strides(const Dims& shape) {
  if (shape.size() < 2) throw UsageError("only a matrix, or a batch of them, can be transposed");
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int i = 1; i <= shape.size(); ++i) {
    const int axis = i <= 2 ? i - 3 : -i;
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, shape[axis], &stride)) throw UsageError("it is too large");
  }
  return strides;
}

class Parser {
 public:
  explicit Parser(const experimental::Operator& op) : op_(op) {
    if (op.make_options) call.options = op.make_options(nullptr);
  }

  void read(std::string_view word) {
    const std::size_t equals = word.find('=');
    if (equals == std::string_view::npos) {
      place(next_input_++, word);
      return;
    }
    const std::string_view name = word.substr(0, equals);
    const std::string_view value = word.substr(equals + 1);
    const auto input = std::ranges::find(op_.inputs, name, &experimental::Input::name);
    const experimental::Parameter* parameter = find(name);
    // Some names, such as kv_len, stand for a tensor or for a number.
    const bool is_tensor = parameter == nullptr || value.find(':') != std::string_view::npos;
    if (input != op_.inputs.end() && is_tensor) {
      place(input - op_.inputs.begin(), value);
    } else if (parameter != nullptr) {
      parameter->set(call.options.get(), parse_value(value));
    } else {
      throw UsageError(fmt::format("{} has no input or option of that name", op_.name));
    }
  }

  ParsedCall call;

 private:
  [[nodiscard]] const experimental::Parameter* find(std::string_view name) const {
    const auto found = std::ranges::find(op_.parameters, name, &experimental::Parameter::name);
    return found != op_.parameters.end() ? &*found : nullptr;
  }

  void place(std::size_t index, std::string_view text) {
    call.inputs.resize(std::max(call.inputs.size(), index + 1));
    if (call.inputs[index]) {
      throw UsageError(fmt::format("the input {} is given twice", op_.input(index).name));
    }
    call.inputs[index] = parse_input(text);
  }

  Outline parse_input(std::string_view text) {
    const std::vector<std::string_view> parts = split(text, ':');
    const std::optional<Integers> lengths = parts.size() < 2   ? std::nullopt
                                            : parts[1].empty() ? Integers{}
                                                               : integers_of(parts[1], 'x');
    if (!lengths) throw UsageError("expected DTYPE:SHAPE, as in f32:4x64");
    const std::optional<Format> format = format_named(parts[0]);
    Outline outline{format ? DType::u8 : parse_dtype(parts[0]), Dims(*lengths)};
    if (format) count_bytes(outline.shape, *format);
    for (const std::string_view layout : std::span(parts).subspan(2)) {
      if (layout == "packed") {
        outline.packing = experimental::Packing{format};
      } else if (layout == "transposed") {
        outline.strides = transposed_strides(outline.shape);
      } else {
        throw UsageError(fmt::format("expected packed or transposed, got \"{}\"", layout));
      }
    }
    // A packed weight knows its format, and a model's calls do not repeat it.
    if (format && !outline.packing && find("format")) {
      find("format")->set(call.options.get(), std::string(parts[0]));
    }
    return outline;
  }

  const experimental::Operator& op_;
  std::size_t next_input_ = 0;
};

}  // namespace

ParsedCall parse_call(const experimental::Operator& op, std::span<const std::string> words) {
  Parser parser(op);
  for (const std::string& word : words) {
    try {
      parser.read(word);
    } catch (const std::runtime_error& error) {
      throw UsageError(fmt::format("{}: {}", word, error.what()));
    }
  }
  return parser.call;
}

}  // namespace stoker::cli
