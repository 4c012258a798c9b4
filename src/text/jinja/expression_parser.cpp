#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

namespace bitfold::jinja {
namespace {

using Kind = Expression::Kind;

struct Spelling {
  std::string_view word;
  Operator meaning;
  size_t level;  ///< higher binds tighter
};

constexpr size_t kComparisonLevel = 0;
constexpr size_t kOperandLevel = 5;
constexpr std::array<Spelling, 15> kOperators = {{
    {"==", Operator::Equal, 0},
    {"!=", Operator::NotEqual, 0},
    {"<", Operator::Less, 0},
    {"<=", Operator::LessOrEqual, 0},
    {">", Operator::Greater, 0},
    {">=", Operator::GreaterOrEqual, 0},
    {"in", Operator::In, 0},
    {"+", Operator::Add, 1},
    {"-", Operator::Subtract, 1},
    {"~", Operator::Concatenate, 2},
    {"*", Operator::Multiply, 3},
    {"/", Operator::Divide, 3},
    {"//", Operator::FloorDivide, 3},
    {"%", Operator::Modulo, 3},
    {"**", Operator::Power, 4},
}};

bool is_name(const Lexeme& lexeme) {
  return lexeme.kind == Lexeme::Kind::Word && jinja::is_name(lexeme.value.bytes());
}

bool is_string(const Lexeme& lexeme) {
  return lexeme.kind == Lexeme::Kind::Constant && lexeme.value.is(Value::Kind::String);
}

}  // namespace

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  if (rest_.size() > 1) rest_ = rest_.subspan(1);
  line_ = peek().line;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  return ahead < rest_.size() && rest_[ahead].kind == Lexeme::Kind::Word &&
         rest_[ahead].value.bytes() == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(quoted(word));
}

Value ExpressionParser::name() {
  if (!is_name(peek())) fail_expecting("a name");
  return next().value;
}

void ExpressionParser::fail_expecting(std::string_view wanted) const {
  const std::string found = peek().kind == Lexeme::Kind::End    ? "the end of the template"
                            : peek().kind == Lexeme::Kind::Word ? quoted(peek().value.bytes())
                                                                : std::string(peek().value.kind_name());
  fail_syntax(fmt::format("expected {}, but found {}", wanted, found));
}

void ExpressionParser::adopt(Expression& parent, Expression operand) {
  if (operand.height == kMaxDepth) fail_limit("nests", kMaxDepth, "levels deep");
  parent.height = std::max(parent.height, operand.height + 1);
  parent.operands.push_back(std::move(operand));
}

bool ExpressionParser::has_more(std::string_view closing, bool is_first) {
  if (!is_first && !sees(closing) && !accept(",")) fail_expecting("a comma or " + quoted(closing));
  return !accept(closing);
}

Expression ExpressionParser::tuple_of(Expression (ExpressionParser::*element)()) {
  Expression first = (this->*element)();
  if (!sees(",")) return first;
  Expression tuple = node(Kind::Tuple, {}, std::move(first));
  while (accept(",") && !sees(")") && !sees("}}") && !sees("%}")) adopt(tuple, (this->*element)());
  return tuple;
}

Expression ExpressionParser::target() {
  const Descent descent = descend();
  if (accept("(")) {
    Expression inner = tuple_of(&ExpressionParser::target);
    expect(")");
    return inner;
  }
  Expression variable = node(Kind::Variable, name());
  if (!accept(".")) return variable;
  return node(Kind::Attribute, name(), std::move(variable));
}

Expression ExpressionParser::expression() {
  const Descent descent = descend();
  Expression result = disjunction();
  while (accept("if")) {
    result = node(Kind::Conditional, {}, std::move(result), disjunction());
    adopt(result, accept("else") ? expression() : node(Kind::Constant));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (accept("or")) result = node(Kind::Or, {}, std::move(result), conjunction());
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (accept("and")) result = node(Kind::And, {}, std::move(result), negation());
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return operation(kComparisonLevel);
  const Descent descent = descend();
  return node(Kind::Not, {}, negation());
}

std::optional<Operator> ExpressionParser::accept_operator(size_t level) {
  if (level == kComparisonLevel && sees("in", 1) && accept("not") && accept("in")) return Operator::NotIn;
  for (const Spelling& spelling : kOperators) {
    if (spelling.level == level && accept(spelling.word)) return spelling.meaning;
  }
  return std::nullopt;
}

Expression ExpressionParser::operation(size_t level) {
  if (level == kOperandLevel) return filtered(signed_operand());
  Expression first = operation(level + 1);
  std::optional<Operator> between = accept_operator(level);
  if (!between) return first;
  Expression chain =
      node(level == kComparisonLevel ? Kind::Comparison : Kind::Arithmetic, {}, std::move(first));
  for (; between; between = accept_operator(level)) {
    chain.operators.push_back(*between);
    adopt(chain, operation(level + 1));
  }
  return chain;
}

Expression ExpressionParser::signed_operand() {
  if (!sees("-") && !sees("+")) return with_postfixes(primary());
  const Descent descent = descend();
  const Kind sign = next().value == "-" ? Kind::Negative : Kind::Positive;
  return node(sign, {}, signed_operand());
}

Expression ExpressionParser::filtered(Expression subject) {
  while (sees("|") || sees("is")) {
    subject = next().value == "|" ? filter(std::move(subject)) : test(std::move(subject));
  }
  return subject;
}

Expression ExpressionParser::filter(Expression subject) {
  return with_arguments(node(Kind::Filter, name(), std::move(subject)));
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression result = node(Kind::Test, name(), std::move(subject));
  const bool starts_operand =
      is_name(peek()) || peek().kind == Lexeme::Kind::Constant || sees("[") || sees("{");
  if (starts_operand && !sees("else") && !sees("or") && !sees("and")) {
    adopt(result, with_postfixes(primary()));  // as in `n is divisibleby 3`
  } else {
    result = with_arguments(std::move(result));
  }
  if (!negated) return result;
  return node(Kind::Not, {}, std::move(result));
}

Expression ExpressionParser::with_arguments(Expression call) {
  if (!accept("(")) return call;
  bool has_unpacked = false;
  for (bool is_first = true; has_more(")", is_first); is_first = false) {
    const Kind previous = call.operands.back().kind;
    if (previous == Kind::UnpackedByName) fail_expecting(quoted(")"));
    if (accept("**")) {
      adopt(call, node(Kind::UnpackedByName, {}, expression()));
    } else if (!has_unpacked && accept("*")) {
      has_unpacked = true;
      adopt(call, node(Kind::Unpacked, {}, expression()));
    } else if (sees("=", 1)) {
      const Value keyword = name();
      next();
      adopt(call, node(Kind::Named, keyword, expression()));
    } else {
      if (has_unpacked || previous == Kind::Named) fail_expecting("a named argument");
      adopt(call, expression());
    }
  }
  return call;
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return node(Kind::Constant, true);
  if (accept("false") || accept("False")) return node(Kind::Constant, false);
  if (accept("none") || accept("None")) return node(Kind::Constant, nullptr);
  if (is_name(peek())) return node(Kind::Variable, name());
  if (is_string(peek())) {
    Text adjacent;
    while (is_string(peek())) adjacent += next().value.bytes();
    return node(Kind::Constant, std::move(adjacent));
  }
  if (peek().kind == Lexeme::Kind::Constant) return node(Kind::Constant, next().value);
  if (accept("[")) return collection(Kind::List, "]");
  if (accept("{")) return collection(Kind::Dict, "}");
  if (!accept("(")) fail_expecting("a value");
  Expression inner = sees(")") ? node(Kind::Tuple) : tuple_of(&ExpressionParser::expression);
  expect(")");
  return inner;
}

Expression ExpressionParser::collection(Kind kind, std::string_view closing) {
  Expression result = node(kind);
  while (has_more(closing, result.operands.empty())) {
    adopt(result, expression());
    if (kind != Kind::Dict) continue;
    expect(":");
    adopt(result, expression());
  }
  return result;
}

Expression ExpressionParser::with_postfixes(Expression object) {
  while (true) {
    if (sees("(")) {
      object = with_arguments(node(Kind::Call, {}, std::move(object)));
    } else if (accept("[")) {
      object = subscript(std::move(object));
      expect("]");
    } else if (!accept(".")) {
      return object;
    } else if (peek().value.is(Value::Kind::Integer)) {
      object = node(Kind::Item, {}, std::move(object), primary());
    } else {
      object = node(Kind::Attribute, name(), std::move(object));
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return sees(":") || sees("]") ? node(Kind::Constant, nullptr) : expression(); };
  Expression result = node(Kind::Item, {}, std::move(object), sees(":") ? bound() : expression());
  if (!accept(":")) return result;
  result.kind = Kind::Slice;
  adopt(result, bound());
  adopt(result, accept(":") ? bound() : node(Kind::Constant, nullptr));
  return result;
}

}  // namespace bitfold::jinja
