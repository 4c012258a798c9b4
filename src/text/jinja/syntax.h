// A parsed template.
#pragma once

#include <optional>
#include <vector>

#include "text/jinja/operators.h"

namespace bitfold::jinja {

struct Expression {
  /// The comments give the operands.
  enum class Kind : uint8_t {
    Constant,
    Variable,
    Captured,  ///< the text of the block that a filter is applied to
    List,
    Tuple,
    Dict,            ///< key, value, key, value...
    Attribute,       ///< object
    Item,            ///< object, key
    Slice,           ///< object, start, stop, step
    Call,            ///< callee, arguments...
    Filter,          ///< subject, arguments...
    Test,            ///< subject, arguments...
    Named,           ///< the value of a named argument, or the default of a parameter
    Unpacked,        ///< the list after `*` in a call
    UnpackedByName,  ///< the dict after `**`
    Not,
    Negative,
    Positive,
    And,
    Or,
    Arithmetic,   ///< two or more, worked from the left
    Comparison,   ///< two or more, each compared with the next
    Conditional,  ///< if true, condition, if false
  };

  Kind kind = Kind::Constant;
  size_t line = 0;
  /// The constant, or the name of the variable, attribute, filter, test or argument.
  Value value;
  std::vector<Expression> operands;
  /// Those between the operands of Arithmetic and Comparison.
  std::vector<Operator> operators;
  size_t height = 1;
};

using Body = std::vector<Statement>;

struct Statement {
  enum class Kind : uint8_t {
    Print,  ///< `value`
    If,     ///< the first Branch in `body` whose `value` is true
    Branch,
    For,    ///< `target` in `value` if `condition`: `body`, or else `otherwise`
    Set,    ///< `target` = `value`
    Block,  ///< renders `body` in a scope of its own, then runs `otherwise`, where that text is Captured
    Macro,  ///< `target` is the name, and the operands of `value` are the parameters
    Break,
    Continue,
  };

  Kind kind;
  Expression value;
  Expression target;
  std::optional<Expression> condition;
  Body body;
  Body otherwise;
};

/// After a failure, `line` is where it happened.
Body parse(std::string_view source, size_t& line);

}  // namespace bitfold::jinja
