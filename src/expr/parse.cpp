#include <algorithm>
#include <charconv>
#include <vector>

#include "core/fail.hpp"
#include "expr/graph.hpp"
#include "stoker/ops/elementwise.hpp"

namespace stoker {
namespace {

struct Function {
  std::string_view name;
  std::size_t arity;
  Expr (*apply)(std::span<const Expr> x);
};

constexpr Function kFunctions[] = {
#define STOKER_UNARY(name, ...) {#name, 1, [](std::span<const Expr> x) { return name(x[0]); }},
#define STOKER_BINARY(name, ...) \
  {#name, 2, [](std::span<const Expr> x) { return name(x[0], x[1]); }},
#include "stoker/ops/elementwise.def"
};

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
  static constexpr std::string_view kSpaces = " \t\r\n";

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpaces), rest_.size()));
  }

  bool take(char symbol) {
    skip_spaces();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  Expr term(std::size_t depth) {
    require(depth < expr::Graph::kMaxNodes, "a formula has at most {} steps",
            expr::Graph::kMaxNodes);
    skip_spaces();
    const std::string_view word = rest_.substr(0, rest_.find_first_of("(), \t\r\n"));
    rest_.remove_prefix(word.size());
    return take('(') ? call(word, depth) : leaf(word);
  }

  Expr call(std::string_view name, std::size_t depth) {
    const auto* function = std::ranges::find(kFunctions, name, &Function::name);
    require(function != std::end(kFunctions), "'{}' is not an elementwise operator", name);
    std::vector<Expr> arguments{term(depth + 1)};
    while (take(',')) arguments.push_back(term(depth + 1));
    require(take(')'), "expected ')' to close {}, got '{}'", name, rest_);
    require(arguments.size() == function->arity, "{} takes {} arguments, got {}", name,
            function->arity, arguments.size());
    return function->apply(arguments);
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

  template <class T>
  static bool read_number(std::string_view word, T& number) {
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
    return error == std::errc{} && end == word.end();
  }

  std::string_view rest_;
  std::span<const Expr> inputs_;
  std::size_t inputs_used_ = 1;
};

}  // namespace

Formula Formula::parse(std::string_view source) {
  // The first pass only finds how many inputs the text names.
  const std::vector<Expr> placeholders(kMaxInputs, 0.0);
  Parser survey(source, placeholders);
  survey.parse();
  return {survey.inputs_used(), [&](std::span<const Expr> x) { return Parser(source, x).parse(); }};
}

}  // namespace stoker
