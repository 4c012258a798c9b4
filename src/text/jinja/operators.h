// Python's operators, and Jinja's rules for `a.b` and `a[b]`.
#pragma once

#include "text/jinja/value.h"

namespace bitfold::jinja {

enum class Operator : uint8_t {
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,
  Modulo,
  Power,
  Concatenate,
  Equal,
  NotEqual,
  Less,
  LessOrEqual,
  Greater,
  GreaterOrEqual,
  In,
  NotIn,
};

/// Integers have 64 bits: where Python would need more, this fails.
Value apply(Operator operation, const Value& left, const Value& right);
Value negate(const Value& number);

/// `object.name` prefers a method to a key, and `object[key]` the reverse. Either may be undefined.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);
/// A bound that is left out is none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace bitfold::jinja
