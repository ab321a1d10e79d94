#include "formats/chat/interpreter.hpp"

#include <utility>

#include "formats/chat/builtins.hpp"
#include "formats/chat/syntax.hpp"
#include "formats/file.hpp"

namespace stoker::formats::jinja {
namespace {

// A template comes with a download, so it must not be able to take unbounded time or memory. Each
// node that runs is a step, and so is each part of a value that it copies or walks.
constexpr std::int64_t kFreeSteps = 1 << 20;
constexpr std::int64_t kStepsPerPartOfInput = 1024;
constexpr std::int64_t kBytesPerStep = 32;
constexpr int kMaxValueDepth = 64;

Value loop_state(const Value::List& items, std::size_t at) {
  const auto index = static_cast<std::int64_t>(at);
  const std::int64_t length = std::ssize(items);
  return Value::Map{{"index", index + 1},
                    {"index0", index},
                    {"revindex", length - index},
                    {"revindex0", length - index - 1},
                    {"first", index == 0},
                    {"last", index == length - 1},
                    {"length", length},
                    {"previtem", index > 0 ? items[at - 1] : Value()},
                    {"nextitem", index < length - 1 ? items[at + 1] : Value()}};
}

std::int64_t steps_to_copy(const Value& value) {
  const auto* string = value.as<std::string>();
  return 1 + (string != nullptr ? std::ssize(*string) / kBytesPerStep : 0);
}

/// Templates call these on the whole conversation for each of its messages.
bool only_peeks(std::string_view builtin, const Value::List& arguments) {
  return (builtin == "[]" || builtin == "|length") && arguments.front().is<Value::List>();
}

class Interpreter {
 public:
  explicit Interpreter(Value::Map variables) : variables_(std::move(variables)) {
    for (const auto& [name, value] : variables_) count_parts(value);
    most_steps_ = kFreeSteps + kStepsPerPartOfInput * std::exchange(steps_, 0);
  }

  std::string output() && { return std::move(output_); }

  /// A statement gives a missing value, which prints as nothing.
  Value run(const Node& node) {
    Value value = evaluate(node);
    count_steps(steps_to_copy(value) + std::ssize(node.name) / kBytesPerStep);
    return value;
  }

 private:
  Value evaluate(const Node& node) {
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Node::Kind::literal: return node.value;
      case Node::Kind::variable: return find(node.name) ? *find(node.name) : Value();
      case Node::Kind::call: return call(node);
      case Node::Kind::all:
      case Node::Kind::any: {
        const Value left = run(children[0]);
        return left.truthy() == (node.kind == Node::Kind::any) ? left : run(children[1]);
      }
      case Node::Kind::choice: return run(children[run(children[0]).truthy() ? 1 : 2]);
      case Node::Kind::block: print(children); break;
      case Node::Kind::loop: loop(node); break;
      case Node::Kind::assign: variables_.emplace_back(node.name, assigned(node)); break;
      case Node::Kind::assign_field: assign_field(node); break;
    }
    return {};
  }

  void count_steps(std::int64_t steps) {
    steps_ += steps;
    if (steps_ > most_steps_) reject_template("it runs for too long");
  }

  /// Assignments can nest a value without bound, so each pays for the value's size.
  Value assigned(const Node& assignment) {
    Value value = run(assignment.children[0]);
    count_parts(value);
    return value;
  }

  void count_parts(const Value& value, int depth = 0) {
    count_steps(steps_to_copy(value));
    if (depth > kMaxValueDepth) reject_template("it nests a value too deeply");
    if (const auto* list = value.as<Value::List>()) {
      for (const Value& item : *list) count_parts(item, depth + 1);
    } else if (const auto* map = value.as<Value::Map>()) {
      for (const auto& [key, entry] : *map) {
        count_steps(std::ssize(key) / kBytesPerStep);
        count_parts(entry, depth + 1);
      }
    }
  }

  /// The latest of a name hides the earlier ones.
  Value* find(std::string_view name) {
    count_steps(std::ssize(variables_) / 32);
    for (std::size_t i = variables_.size(); i-- > 0;) {
      if (variables_[i].first == name) return &variables_[i].second;
    }
    return nullptr;
  }

  Value call(const Node& node) {
    Value::List arguments;
    for (const Node& child : node.children) arguments.push_back(run(child));
    if (only_peeks(node.name, arguments)) return call_builtin(node.name, arguments);
    for (const Value& argument : arguments) count_parts(argument);
    Value result = call_builtin(node.name, arguments);
    count_parts(result);
    return result;
  }

  void print(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      output_ += printed(run(node));
      if (std::ssize(output_) > kMaxTextBytes) reject_template("its text is too long");
    }
  }

  /// Several names take an item apart.
  void bind(const Value::List& names, const Value& item) {
    const Value::List parts = names.size() == 1 ? Value::List{item} : items_of(item);
    if (parts.size() != names.size()) reject_template(text("it cannot unpack {}", item));
    for (std::size_t i = 0; i < names.size(); ++i) {
      count_steps(steps_to_copy(names[i]) + steps_to_copy(parts[i]));
      variables_.emplace_back(printed(names[i]), parts[i]);
    }
  }

  /// What a pass through the loop assigns is forgotten at its end.
  void loop(const Node& node) {
    const Value::List& names = *node.value.as<Value::List>();
    const std::size_t outer_variables = variables_.size();
    Value::List items;
    for (const Value& item : items_of(run(node.children[0]))) {
      bind(names, item);
      if (run(node.children[1]).truthy()) items.push_back(item);
      variables_.resize(outer_variables);
    }
    for (std::size_t at = 0; at < items.size(); ++at) {
      bind(names, items[at]);
      variables_.emplace_back("loop", loop_state(items, at));
      run(node.children[2]);
      variables_.resize(outer_variables);
    }
  }

  /// Replaces the namespace where it was made, so the change outlives a loop.
  void assign_field(const Node& node) {
    const std::string field = printed(node.value);
    Value::Map fields{{field, run(node.children[0])}};
    Value* holder = find(node.name);
    if (holder == nullptr || !holder->is<Value::Map>()) {
      reject_template(text("'{}' is not a namespace", node.name));
    }
    for (const auto& entry : *holder->as<Value::Map>()) {
      if (entry.first != field) fields.push_back(entry);
    }
    *holder = std::move(fields);
    count_parts(*holder);
  }

  Value::Map variables_;
  std::string output_;
  std::int64_t steps_ = 0;
  std::int64_t most_steps_ = INT64_MAX;
};

}  // namespace

std::string render(std::string_view source, Value::Map variables) {
  Interpreter interpreter(std::move(variables));
  interpreter.run(parse(source));
  return std::move(interpreter).output();
}

}  // namespace stoker::formats::jinja
