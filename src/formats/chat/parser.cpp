#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <utility>

#include "formats/chat/syntax.hpp"

namespace stoker::formats::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

/// Bounds the recursion of both parsing and running. Real templates stay under 150.
constexpr int kMaxDepth = 500;

Node literal(Value value) { return {.kind = Kind::literal, .value = std::move(value)}; }

template <class... Children>
Node make(Kind kind, std::string name, Children... children) {
  Node node{.kind = kind, .name = std::move(name)};
  (node.children.push_back(std::move(children)), ...);
  return node;
}

template <class... Arguments>
Node call(std::string name, Arguments... arguments) {
  return make(Kind::call, std::move(name), std::move(arguments)...);
}

/// Recursive descent, with Jinja's order of precedence.
class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(lex(source)) {}

  Node document() {
    Node body = block({});
    if (next().kind != Lexeme::Kind::end) reject_next();
    return body;
  }

 private:
  struct Nesting {
    int depth = 0;    ///< Of the rule that is running.
    int deepest = 0;  ///< Of the nodes that it has parsed.
  };

  /// Counts a rule for as long as it runs.
  class Level {
   public:
    explicit Level(Nesting& nesting) : nesting_(nesting), outer_(nesting) {
      nesting_.deepest = nesting_.depth++;
      deepen();
    }
    ~Level() { nesting_ = {outer_.depth, std::max(outer_.deepest, nesting_.deepest)}; }

    /// For a node that the rule stacks on all that it has parsed.
    void deepen() {
      if (++nesting_.deepest > kMaxDepth) reject_template("it is nested too deeply");
    }

   private:
    Nesting& nesting_;
    Nesting outer_;
  };

  [[nodiscard]] const Lexeme& next(std::size_t ahead = 0) const {
    return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
  }

  [[nodiscard]] bool sees(Words words, std::size_t ahead = 0) const {
    const auto& [kind, text] = next(ahead);
    if (kind != Lexeme::Kind::symbol && kind != Lexeme::Kind::name) return false;
    return std::find(words.begin(), words.end(), text) != words.end();
  }

  std::string take() { return lexemes_[position_++].text; }
  bool accept(std::string_view word) { return sees({word}) && !take().empty(); }

  void expect(Words words) {
    for (const std::string_view word : words) {
      if (!accept(word)) reject_next();
    }
  }

  std::string name() {
    if (next().kind != Lexeme::Kind::name) reject_next();
    return take();
  }

  [[noreturn]] void reject_next() const {
    reject_template(text("'{:.40}' is not expected where it stands", next().text));
  }

  /// Ends before a statement that begins with one of `endings`.
  Node block(Words endings) {
    Node body{.kind = Kind::block};
    while (next().kind != Lexeme::Kind::end && !(sees({"{%"}) && sees(endings, 1))) {
      if (accept("{%")) {
        body.children.push_back(statement());
      } else if (accept("{{")) {
        body.children.push_back(expression());
        expect({"}}"});
      } else {
        body.children.push_back(literal(take()));
      }
    }
    return body;
  }

  Node statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) return set_statement();
    reject_template(text("it uses the statement '{}'", next().text));
  }

  Node if_statement() {
    const Level level(nesting_);
    Node choice = make(Kind::choice, "", expression());
    expect({"%}"});
    choice.children.push_back(block({"elif", "else", "endif"}));
    expect({"{%"});
    if (accept("elif")) {
      choice.children.push_back(if_statement());
    } else if (accept("else")) {
      expect({"%}"});
      choice.children.push_back(block({"endif"}));
      expect({"{%", "endif", "%}"});
    } else {
      choice.children.emplace_back();
      expect({"endif", "%}"});
    }
    return choice;
  }

  Node for_statement() {
    const Level level(nesting_);
    Value::List names;
    do {
      names.emplace_back(name());
    } while (accept(","));
    Node loop{.kind = Kind::loop, .value = std::move(names)};
    expect({"in"});
    loop.children.push_back(disjunction());
    loop.children.push_back(accept("if") ? expression() : literal(true));
    expect({"%}"});
    loop.children.push_back(block({"endfor"}));
    expect({"{%", "endfor", "%}"});
    return loop;
  }

  Node set_statement() {
    Node assignment{.kind = Kind::assign, .name = name()};
    if (accept(".")) {
      assignment.kind = Kind::assign_field;
      assignment.value = name();
    }
    if (sees({"%}"})) reject_template("it uses 'set' with a block");
    expect({"="});
    assignment.children.push_back(expression());
    expect({"%}"});
    return assignment;
  }

  Node expression() {
    const Level level(nesting_);
    Node value = disjunction();
    if (!accept("if")) return value;
    Node condition = disjunction();
    Node otherwise = accept("else") ? expression() : Node();
    return make(Kind::choice, "", std::move(condition), std::move(value), std::move(otherwise));
  }

  /// Operands joined from the left by any of `operators`.
  Node chain(Kind kind, Words operators, Node (Parser::*operand)()) {
    Level level(nesting_);
    Node left = (this->*operand)();
    while (sees(operators)) {
      level.deepen();
      std::string word = take();
      left = make(kind, std::move(word), std::move(left), (this->*operand)());
    }
    return left;
  }

  Node disjunction() { return chain(Kind::any, {"or"}, &Parser::conjunction); }
  Node conjunction() { return chain(Kind::all, {"and"}, &Parser::negation); }

  Node negation() {
    if (!accept("not")) return comparison();
    const Level level(nesting_);
    return call("not", negation());
  }

  Node comparison() {
    Node left = sum();
    if (sees({"not"}) && sees({"in"}, 1)) {
      expect({"not", "in"});
      return call("not", call("in", std::move(left), sum()));
    }
    if (!sees({"==", "!=", "<", "<=", ">", ">=", "in"})) return left;
    std::string word = take();
    return call(std::move(word), std::move(left), sum());
  }

  Node sum() { return chain(Kind::call, {"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain(Kind::call, {"~"}, &Parser::product); }
  Node product() { return chain(Kind::call, {"*", "//", "%"}, &Parser::filtered); }

  Node filtered() {
    Level level(nesting_);
    Node value = accept("-") ? call("-", literal(std::int64_t{0}), postfixed()) : postfixed();
    while (sees({"|", "is"})) {
      level.deepen();
      if (accept("|")) {
        value = with_arguments(call("|" + name(), std::move(value)));
        continue;
      }
      expect({"is"});
      const bool negated = accept("not");
      value = with_arguments(call("is " + name(), std::move(value)));
      if (negated) value = call("not", std::move(value));
    }
    return value;
  }

  Node postfixed() {
    Level level(nesting_);
    Node value = primary();
    while (sees({".", "["})) {
      level.deepen();
      if (accept("[")) {
        value = subscripted(std::move(value));
      } else if (expect({"."}); sees({"("}, 1)) {
        value = with_arguments(call("." + name(), std::move(value)));
      } else {
        value = call("[]", std::move(value), literal(name()));
      }
    }
    return value;
  }

  Node subscripted(Node value) {
    Node access = call("[]", std::move(value));
    do {
      access.children.push_back(sees({":", "]"}) ? Node() : expression());
    } while (accept(":"));
    if (access.children.size() > 2) access.name = "[:]";
    expect({"]"});
    return access;
  }

  /// Adds the arguments in brackets, if any follow. Those with names come last, as one map.
  Node with_arguments(Node function) {
    if (!accept("(")) return function;
    Node named = call("{}");
    while (!accept(")")) {
      if (sees({"="}, 1)) {
        named.children.push_back(literal(name()));
        expect({"="});
        named.children.push_back(expression());
      } else {
        function.children.push_back(expression());
      }
      end_item(")");
    }
    if (!named.children.empty()) {
      if (function.name != "namespace") function.name += " with named arguments";
      function.children.push_back(std::move(named));
    }
    return function;
  }

  void end_item(std::string_view closing) {
    if (!sees({closing})) expect({","});
  }

  Node primary() {
    if (next().kind == Lexeme::Kind::string) return string();
    if (next().kind == Lexeme::Kind::integer) return integer();
    if (accept("[")) return list(call("[,]"), "]");
    if (accept("{")) return map();
    if (accept("(")) {
      Node inner = expression();
      if (accept(",")) return list(call("[,]", std::move(inner)), ")");
      expect({")"});
      return inner;
    }
    std::string word = name();
    if (word == "true" || word == "True") return literal(true);
    if (word == "false" || word == "False") return literal(false);
    if (word == "none" || word == "None") return literal(nullptr);
    if (sees({"("})) return with_arguments(call(std::move(word)));
    return {.kind = Kind::variable, .name = std::move(word)};
  }

  Node string() {
    std::string joined;
    while (next().kind == Lexeme::Kind::string) joined += take();
    return literal(std::move(joined));
  }

  Node integer() {
    const std::string& digits = next().text;
    std::int64_t value = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
      reject_next();
    }
    take();
    return literal(value);
  }

  Node list(Node items, std::string_view closing) {
    for (; !accept(closing); end_item(closing)) items.children.push_back(expression());
    return items;
  }

  Node map() {
    Node entries = call("{}");
    for (; !accept("}"); end_item("}")) {
      entries.children.push_back(expression());
      expect({":"});
      entries.children.push_back(expression());
    }
    return entries;
  }

  std::vector<Lexeme> lexemes_;
  std::size_t position_ = 0;
  Nesting nesting_;
};

}  // namespace

Node parse(std::string_view source) { return Parser(source).document(); }

}  // namespace stoker::formats::jinja
