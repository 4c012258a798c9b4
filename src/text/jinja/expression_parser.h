#pragma once

#include <span>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace bitfold::jinja {

/// A cursor over lexemes that can read Jinja's expressions.
class ExpressionParser {
 public:
  /// Keeps `line` at that of the next lexeme.
  ExpressionParser(std::span<const Lexeme> lexemes, size_t& line) : rest_(lexemes), line_(line) {}

  const Lexeme& peek() const { return rest_.front(); }
  const Lexeme& next();
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  Value name();
  [[noreturn]] void fail_expecting(std::string_view wanted) const;
  Descent descend() { return {nesting_, kMaxNesting}; }

  Expression expression();
  /// One that does not go on into `... if ... else ...`.
  Expression disjunction();
  /// One element, or a tuple if there are commas.
  Expression tuple_of(Expression (ExpressionParser::*element)());
  /// What can be assigned to: a name, `namespace.name`, or several in brackets.
  Expression target();
  /// `name` or `name(arguments)`, applied to `subject`.
  Expression filter(Expression subject);
  /// Adds a call's arguments, if it has brackets, to its operands.
  Expression with_arguments(Expression call);

  template <class... Operands>
  Expression node(Expression::Kind kind, const Value& value = {}, Operands... operands) const {
    Expression made{kind, line_, value};
    (adopt(made, std::move(operands)), ...);
    return made;
  }

 private:
  static void adopt(Expression& parent, Expression operand);
  /// Whether another element comes before `closing`. Passes the comma, or the closing bracket.
  bool has_more(std::string_view closing, bool is_first);

  Expression conjunction();
  Expression negation();
  std::optional<Operator> accept_operator(size_t level);
  Expression operation(size_t level);
  Expression signed_operand();
  Expression filtered(Expression subject);
  Expression test(Expression subject);
  Expression primary();
  Expression collection(Expression::Kind kind, std::string_view closing);
  Expression with_postfixes(Expression object);
  Expression subscript(Expression object);

  std::span<const Lexeme> rest_;
  size_t& line_;
  size_t nesting_ = 0;
};

}  // namespace bitfold::jinja
