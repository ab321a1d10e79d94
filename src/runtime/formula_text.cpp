// Parses formulas. A call names an operator of the table, with its inputs and then its parameters,
// which go by position or by name: "clamp(mul(x0, x1), -1, max=1)".
#include <algorithm>
#include <charconv>
#include <vector>

#include "core/fail.hpp"
#include "expr/graph.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/experimental/trace.hpp"

namespace stoker {
namespace {

using experimental::Operator;
using experimental::Parameter;

/// Far more than the steps of a formula take to write.
constexpr std::size_t kMaxBytes = 1 << 16;

template <class T>
bool read_number(std::string_view word, T& number) {
  if (word.starts_with('+')) word.remove_prefix(1);
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc{} && end == word.end();
}

class Parser {
 public:
  Parser(std::string_view source, std::span<const Expr> inputs) : rest_(source), inputs_(inputs) {}

  Expr parse() {
    Expr result = term(0);
    skip_spaces();
    require(rest_.empty(), "the formula goes on after its end: '{}'", rest_);
    return result;
  }

  /// One more than the number of the highest input named.
  [[nodiscard]] std::size_t inputs_used() const { return inputs_used_; }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(char symbol) {
    skip_spaces();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take_word() {
    skip_spaces();
    const std::string_view word = rest_.substr(0, rest_.find_first_of("(),= \t\r\n"));
    rest_.remove_prefix(word.size());
    return word;
  }

  Expr term(std::size_t depth) {
    require(depth < expr::Graph::kMaxNodes, "a formula has at most {} steps",
            expr::Graph::kMaxNodes);
    const std::string_view word = take_word();
    return take('(') ? call(experimental::table().find(word), depth) : leaf(word);
  }

  Expr call(const Operator& op, std::size_t depth) {
    require(op.formula != nullptr, "'{}' is not an elementwise operator", op.name);
    const experimental::AnyOptions options = op.make_options ? op.make_options(nullptr) : nullptr;
    std::vector<Expr> arguments;
    std::size_t position = 0;
    do {
      if (arguments.size() < op.inputs.size() || op.parameters.empty()) {
        arguments.push_back(term(depth + 1));
      } else {
        set_parameter(op, position++, options.get());
      }
    } while (take(','));
    require(take(')'), "expected ')' to close {}, got '{}'", op.name, rest_);
    return experimental::trace(op, arguments, options.get());
  }

  void set_parameter(const Operator& op, std::size_t position, void* options) {
    std::string_view word = take_word();
    if (take('=')) {
      const auto named = std::ranges::find(op.parameters, word, &Parameter::name);
      require(named != op.parameters.end(), "{} has no parameter '{}'", op.name, word);
      position = static_cast<std::size_t>(named - op.parameters.begin());
      word = take_word();
    }
    require(position < op.parameters.size(), "{} takes {} parameters, and got more", op.name,
            op.parameters.size());
    const Parameter& parameter = op.parameters[position];
    std::int64_t integer = 0;
    double real = 0;
    require(read_number(word, real), "{} of {} must be a number, got '{}'", parameter.name, op.name,
            word);
    try {
      parameter.set(options, read_number(word, integer) ? experimental::Value(integer) : real);
    } catch (const Error& error) {
      fail(error.code(), "{} of {}: {}", parameter.name, op.name, error.what());
    }
  }

  Expr leaf(std::string_view word) {
    if (std::size_t input = 0; word.starts_with('x') && read_number(word.substr(1), input)) {
      require(input < inputs_.size(), "a formula takes at most {} inputs, got '{}'", inputs_.size(),
              word);
      inputs_used_ = std::max(inputs_used_, input + 1);
      return inputs_[input];
    }
    double constant = 0;
    require(read_number(word, constant), "expected an input, a number or a call, got '{}'", word);
    return constant;
  }

  std::string_view rest_;
  std::span<const Expr> inputs_;
  std::size_t inputs_used_ = 1;
};

}  // namespace

Formula Formula::parse(std::string_view source) {
  require(source.size() <= kMaxBytes, "a formula's text has at most {} bytes, got {}", kMaxBytes,
          source.size());
  // The first pass only finds how many inputs the text names.
  const std::vector<Expr> placeholders(kMaxInputs, 0.0);
  Parser survey(source, placeholders);
  survey.parse();
  return {survey.inputs_used(), [&](std::span<const Expr> x) { return Parser(source, x).parse(); }};
}

}  // namespace stoker
