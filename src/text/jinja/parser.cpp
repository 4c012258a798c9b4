// Tags. What is inside them is left to the ExpressionParser.
#include <algorithm>

#include "text/jinja/expression_parser.h"

namespace bitfold::jinja {
namespace {

using Kind = Statement::Kind;

class Parser {
 public:
  Parser(std::span<const Lexeme> lexemes, size_t& line) : in_(lexemes, line) {}

  Body whole() { return body_until({}); }

 private:
  /// Stops at the name of one of the tags `ends`. If there are none, it stops at the end of the template.
  Body body_until(std::initializer_list<std::string_view> ends) {
    const Descent descent = in_.descend();
    Body body;
    while (in_.peek().kind != Lexeme::Kind::End) {
      if (in_.accept("{%")) {
        if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.sees(end); })) return body;
        body.push_back(tag());
        in_.expect("%}");
      } else if (in_.accept("{{")) {
        body.push_back({Kind::Print, values()});
        in_.expect("}}");
      } else {
        body.push_back({Kind::Print, constant(in_.peek().value)});
        in_.next();
      }
    }
    if (!std::empty(ends)) in_.fail_expecting("the tag " + quoted(*std::rbegin(ends)));
    return body;
  }

  /// Closes the current tag, and reads what it encloses.
  Body enclosed_until(std::initializer_list<std::string_view> ends) {
    in_.accept(":");
    in_.expect("%}");
    return body_until(ends);
  }

  /// Reads through the tag `end`. No `break` or `continue` can reach out of this body.
  Body sealed_through(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Body body = enclosed_until({end});
    in_.next();
    in_loop_ = was_in_loop;
    return body;
  }

  Expression values() { return in_.tuple_of(&ExpressionParser::expression); }
  Expression constant(const Value& value) const { return in_.node(Expression::Kind::Constant, value); }
  Expression captured() const { return in_.node(Expression::Kind::Captured); }

  Expression with_filters(Expression subject) {
    while (in_.accept("|")) subject = in_.filter(std::move(subject));
    return subject;
  }

  Statement tag() {
    if (in_.accept("if")) return if_tag();
    if (in_.accept("for")) return for_tag();
    if (in_.accept("set")) return set_tag();
    if (in_.accept("macro")) return macro_tag();
    if (in_.accept("filter")) return block({Kind::Print, with_filters(in_.filter(captured()))}, "endfilter");
    // It marks the assistant's text for training, and changes nothing.
    if (in_.accept("generation")) return block({Kind::Print, captured()}, "endgeneration");
    if (in_loop_ && in_.accept("break")) return {Kind::Break};
    if (in_loop_ && in_.accept("continue")) return {Kind::Continue};
    const Value name = in_.name();
    if (name.bytes().starts_with("end") || name == "else" || name == "elif") {
      fail_syntax("the tag " + quoted(name.bytes()) + " is out of place");
    }
    fail_unsupported("the tag " + quoted(name.bytes()) +
                     (name == "break" || name == "continue" ? " outside a loop's own body" : ""));
  }

  Statement if_tag() {
    Statement choice{Kind::If};
    do {
      choice.body.push_back({.kind = Kind::Branch,
                             .value = in_.tuple_of(&ExpressionParser::disjunction),
                             .body = enclosed_until({"elif", "else", "endif"})});
    } while (in_.accept("elif"));
    if (in_.accept("else")) {
      choice.body.push_back(
          {.kind = Kind::Branch, .value = constant(true), .body = enclosed_until({"endif"})});
    }
    in_.next();
    return choice;
  }

  Statement for_tag() {
    Statement loop{.kind = Kind::For, .target = in_.tuple_of(&ExpressionParser::target)};
    in_.expect("in");
    loop.value = in_.tuple_of(&ExpressionParser::disjunction);
    if (in_.accept("if")) loop.condition = in_.expression();
    if (in_.sees("recursive")) fail_unsupported("a recursive loop");
    const bool was_in_loop = std::exchange(in_loop_, true);
    loop.body = enclosed_until({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (in_.next().value == "else") loop.otherwise = sealed_through("endfor");
    return loop;
  }

  Statement set_tag() {
    Statement set{.kind = Kind::Set, .target = in_.tuple_of(&ExpressionParser::target)};
    const bool has_body = !in_.accept("=");
    set.value = has_body ? with_filters(captured()) : values();
    if (has_body) return block(std::move(set), "endset");
    return set;
  }

  Statement block(Statement use, std::string_view end) {
    Statement block{.kind = Kind::Block, .body = sealed_through(end)};
    block.otherwise.push_back(std::move(use));
    return block;
  }

  Statement macro_tag() {
    Statement macro{.kind = Kind::Macro, .target = in_.node(Expression::Kind::Variable, in_.name())};
    if (!in_.sees("(")) in_.fail_expecting("the macro's parameters");
    // They are written like a call's arguments.
    macro.value = in_.with_arguments(in_.node(Expression::Kind::Call, {}, macro.target));
    std::vector<Expression>& parameters = macro.value.operands;
    parameters.erase(parameters.begin());
    for (const Expression& parameter : parameters) {
      if (parameter.kind != Expression::Kind::Variable && parameter.kind != Expression::Kind::Named) {
        fail_syntax("a macro's parameter should be a name");
      }
    }
    macro.body = sealed_through("endmacro");
    return macro;
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source, size_t& line) {
  const std::vector<Lexeme> lexemes = lex(source, line);
  line = lexemes.front().line;
  return Parser(lexemes, line).whole();
}

}  // namespace bitfold::jinja
