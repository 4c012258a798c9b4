#include "text/jinja/interpreter.h"

#include <algorithm>
#include <list>

#include <fmt/core.h>

#include "text/jinja/library.h"
#include "text/jinja/printing.h"

namespace bitfold::jinja {
namespace {

class Interpreter {
 public:
  Interpreter(Members variables, size_t& line) : line_(line) { scopes_.push_back({std::move(variables)}); }

  enum class Flow { Onward, Break, Continue };

  Flow run(const Body& body, TracedText& out) {
    const Descent descent(depth_, kMaxDepth);
    for (const Statement& statement : body) {
      if (const Flow flow = run(statement, out); flow != Flow::Onward) return flow;
    }
    return Flow::Onward;
  }

 private:
  /// Each pass of a loop has one, as has each block and each call of a macro.
  struct Scope {
    Members variables;
    size_t parent = 0;  ///< the index of the scope where look-up goes on
    size_t serial = 0;  ///< rises with the index, and is never used again
  };

  class InnerScope {
   public:
    explicit InnerScope(Interpreter& owner) : InnerScope(owner, owner.scopes_.size() - 1) {}
    InnerScope(Interpreter& owner, size_t parent) : scopes_(owner.scopes_) {
      Budget::spend();
      scopes_.push_back({{}, parent, ++owner.last_serial_});
    }
    InnerScope(const InnerScope&) = delete;
    InnerScope& operator=(const InnerScope&) = delete;
    ~InnerScope() { scopes_.pop_back(); }

   private:
    Vector<Scope>& scopes_;
  };

  Flow run(const Statement& statement, TracedText& out) {
    using enum Statement::Kind;
    Budget::spend();
    switch (statement.kind) {
      case Print:
        print(evaluate(statement.value), out);
        if (out.bytes().size() > kMaxOutputBytes) fail_limit("writes", kMaxOutputBytes, "bytes");
        break;
      case If:
        for (const Statement& branch : statement.body) {
          if (evaluate(branch.value).truth()) return run(branch, out);
        }
        break;
      case Branch:
        return run(statement.body, out);
      case For:
        run_loop(statement, out);
        break;
      case Set:
        assign(statement.target, evaluate(statement.value));
        break;
      case Block:
        captured_ = render_in_scope(statement.body);
        return run(statement.otherwise, out);
      case Macro:
        assign(statement.target, Value::macro(statement, scopes_.back().serial));
        break;
      case Break:
        return Flow::Break;
      case Continue:
        return Flow::Continue;
    }
    return Flow::Onward;
  }

  TracedText render_in_scope(const Body& body) {
    const InnerScope scope(*this);
    TracedText text;
    run(body, text);
    return text;
  }

  void run_loop(const Statement& loop, TracedText& out) {
    const Value source = evaluate(loop.value);
    Value list = source.listed_lazily();
    if (loop.condition) {
      Items kept = list.items();
      std::erase_if(kept, [&](const Value& item) {
        const InnerScope scope(*this);
        assign(loop.target, item);
        return !evaluate(*loop.condition).truth();
      });
      list = Value(std::move(kept));
    }
    bool ran_through = false;  // in Jinja, a pass that is cut short does not cancel the `else`
    size_t i = 0;
    for (; i < list.length(); ++i) {
      const InnerScope scope(*this);
      scopes_.back().variables.reserve(4);
      define(loop_name_, Value::loop(list, i));
      assign(loop.target, list.items()[i]);
      const Flow flow = run(loop.body, out);
      if (flow == Flow::Break) break;
      ran_through |= flow == Flow::Onward;
    }
    if (i == list.length()) source.use_up();
    if (!ran_through) out += render_in_scope(loop.otherwise);
  }

  void define(const Value& name, Value value) {
    set_member(scopes_.back().variables, name, std::move(value));
  }

  void assign(const Expression& target, const Value& value) {
    line_ = target.line;
    if (target.kind == Expression::Kind::Variable) return define(target.value, value);
    if (target.kind == Expression::Kind::Attribute) {
      return set_member(evaluate(target.operands[0]).attributes(), target.value, value);
    }
    const Value list = value.listed();
    if (list.length() != target.operands.size()) {
      fail(fmt::format("{} values cannot be given to {} names", list.length(), target.operands.size()));
    }
    Budget::spend(list.length());
    for (size_t i = 0; i < list.length(); ++i) assign(target.operands[i], list.items()[i]);
  }

  Value look_up(const Value& name) const {
    for (size_t scope = scopes_.size() - 1;; scope = scopes_[scope].parent) {
      if (const Value* value = find_member(scopes_[scope].variables, name)) return *value;
      if (scope == 0) break;
      Budget::spend();
    }
    return has_function(name.bytes()) ? Value::function(name) : Value::undefined(name);
  }

  Value evaluate(const Expression& expression) {
    using enum Expression::Kind;
    line_ = expression.line;
    Budget::spend();
    const Descent descent(depth_, kMaxDepth);
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index]); };
    switch (expression.kind) {
      case Constant:
        return expression.value;
      case Variable:
        return look_up(expression.value);
      case Captured:
        return std::exchange(captured_, {});
      case List:
        return Value(evaluate_all(expression));
      case Tuple:
        return Value(evaluate_all(expression), Value::Kind::Tuple);
      case Dict:
        return make_dict(evaluate_all(expression));
      case Attribute:
        return get_attribute(operand(0), expression.value);
      case Item: {
        const Value object = operand(0);
        return get_item(object, operand(1));
      }
      case Slice: {
        const Items parts = evaluate_all(expression);
        return get_slice(parts[0], parts[1], parts[2], parts[3]);
      }
      case Call:
        return evaluate_call(expression);
      case Filter:
      case Test: {
        const Value subject = operand(0);
        const Arguments arguments = evaluate_arguments(expression);
        const std::string_view name = expression.value.bytes();
        return expression.kind == Test ? apply_test(name, subject, arguments)
                                       : apply_filter(name, subject, arguments);
      }
      case Named:
      case Unpacked:
      case UnpackedByName:
        return operand(0);
      case Not:
        return !operand(0).truth();
      case Negative:
        return negate(operand(0));
      case Positive:
        return negate(negate(operand(0)));
      case And:
      case Or: {
        const Value left = operand(0);
        return left.truth() == (expression.kind == Or) ? left : operand(1);
      }
      case Arithmetic:
      case Comparison:
        return evaluate_chain(expression);
      case Conditional:
        return operand(operand(1).truth() ? 0 : 2);
    }
    return {};
  }

  Items evaluate_all(const Expression& expression) {
    Items values;
    values.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands) values.push_back(evaluate(operand));
    return values;
  }

  static Value make_dict(const Items& keys_and_values) {
    Members members;
    for (size_t i = 0; i < keys_and_values.size(); i += 2) {
      set_member(members, keys_and_values[i], keys_and_values[i + 1]);
    }
    return Value(std::move(members));
  }

  Value evaluate_chain(const Expression& chain) {
    const bool compares = chain.kind == Expression::Kind::Comparison;
    Value left = evaluate(chain.operands[0]);
    for (size_t i = 0; i < chain.operators.size(); ++i) {
      Value right = evaluate(chain.operands[i + 1]);
      Value result = apply(chain.operators[i], left, right);
      if (compares && !result.truth()) return false;
      left = compares ? right : result;
    }
    return compares ? true : left;
  }

  Arguments evaluate_arguments(const Expression& call) {
    Arguments arguments;
    const auto add_named = [&](const Value& name, Value value) {
      if (!name.is(Value::Kind::String)) name.reject("an argument's name");
      if (find_member(arguments.named, name) != nullptr)
        fail("the call repeats the argument " + quoted(name.bytes()));
      arguments.named.emplace_back(name, std::move(value));
    };
    for (const Expression& argument : std::span(call.operands).subspan(1)) {
      Value value = evaluate(argument);
      if (argument.kind == Expression::Kind::Named) {
        add_named(argument.value, std::move(value));
      } else if (argument.kind == Expression::Kind::UnpackedByName) {
        for (const auto& [name, member] : value.members()) add_named(name, member);
      } else if (argument.kind == Expression::Kind::Unpacked) {
        const Value list = value.listed();
        Budget::spend(list.length());
        arguments.positional.insert(arguments.positional.end(), list.items().begin(), list.items().end());
      } else {
        arguments.positional.push_back(std::move(value));
      }
    }
    line_ = call.line;
    return arguments;
  }

  Value evaluate_call(const Expression& call) {
    const Expression& named = call.operands[0];
    const bool is_attribute = named.kind == Expression::Kind::Attribute;
    const Value receiver = is_attribute ? evaluate(named.operands[0]) : Value();
    const Value callee = is_attribute ? get_attribute(receiver, named.value) : evaluate(named);
    const Arguments arguments = evaluate_arguments(call);
    if (callee.is(Value::Kind::Method))
      return call_method(callee.items()[1].bytes(), callee.items()[0], arguments);
    if (callee.is(Value::Kind::Macro)) return call_macro(callee, arguments);
    if (is_attribute && callee.is(Value::Kind::Undefined)) {
      return call_method(named.value.bytes(), receiver, arguments);  // which names the method that is lacking
    }
    if (!callee.is(Value::Kind::Function)) callee.reject("something to call");
    Value result = call_function(callee.bytes(), arguments);
    if (callee.bytes() != "namespace") return result;
    return Value::name_space(namespaces_.emplace_back(result.members()));
  }

  Value call_macro(const Value& macro, const Arguments& arguments) {
    const auto home = std::ranges::lower_bound(scopes_, macro.position(), {}, &Scope::serial);
    if (home == scopes_.end() || home->serial != macro.position()) {
      fail_unsupported("calling a macro after the block that defined it has ended");
    }
    const InnerScope scope(*this, home - scopes_.begin());
    const std::vector<Expression>& parameters = macro.definition().value.operands;
    size_t used = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Expression& parameter = parameters[i];
      const Value* given = i < arguments.positional.size() ? &arguments.positional[i]
                                                           : find_member(arguments.named, parameter.value);
      used += given != nullptr ? 1 : 0;
      define(parameter.value, given != nullptr ? *given
                              : parameter.kind == Expression::Kind::Named
                                  ? evaluate(parameter)
                                  : Value::undefined(parameter.value));
    }
    if (used != arguments.positional.size() + arguments.named.size()) {
      fail_unsupported(fmt::format("giving the macro {} arguments that it does not list",
                                   quoted(macro.definition().target.value.bytes())));
    }
    return render_in_scope(macro.definition().body);
  }

  size_t& line_;
  const Value loop_name_ = "loop";
  Vector<Scope> scopes_;
  std::list<Members, Metered<Members>> namespaces_;
  Value captured_;
  size_t last_serial_ = 0;
  size_t depth_ = 0;
};

}  // namespace

TracedText interpret(const Body& body, Members variables, size_t& line) {
  TracedText out;
  Interpreter(std::move(variables), line).run(body, out);
  return out;
}

}  // namespace bitfold::jinja
