#pragma once

#include <compare>
#include <concepts>
#include <utility>

#include "text/jinja/traced_text.h"

namespace bitfold::jinja {

class Value;
struct Statement;
using Items = Vector<Value>;
/// In order of insertion. Look-up is linear, and paid for.
using Members = Vector<std::pair<Value, Value>>;

/// A Python value, cheap to copy. As in transformers' sandbox, only a namespace can change. A value does not
/// own the namespace or macro that it stands for, so there are no cycles of ownership.
class Value {
 public:
  enum class Kind : uint8_t {
    Undefined,
    None,
    Boolean,
    Integer,
    Float,
    String,
    List,
    Tuple,
    Range,
    View,       ///< a dict's keys, values or items
    Generator,  ///< what `map` or `select` gives: always true, of no known length, and good for one pass
    Dict,
    Namespace,
    Loop,      ///< its items are the loop's, and its `position` the current one's
    Method,    ///< its items are the receiver and the name
    Function,  ///< its text is the name
    Macro,     ///< its `position` identifies the scope that defined it
  };

  Value() = default;
  Value(std::nullptr_t) : kind_(Kind::None) {}
  template <std::integral T>
  Value(T whole)
      : kind_(std::same_as<T, bool> ? Kind::Boolean : Kind::Integer), scalar_(static_cast<int64_t>(whole)) {}
  Value(double real);
  Value(TracedText text);
  /// These three make text of the template's own. What is made from another string must be traced.
  Value(Text text) : Value(TracedText(std::move(text))) {}
  Value(std::string_view text) : Value(Text(text)) {}
  Value(const char* text) : Value(Text(text)) {}
  explicit Value(Items items, Kind kind = Kind::List);
  /// The keys must differ.
  explicit Value(Members members);

  /// `name`, if it is a string, is what errors call the value.
  static Value undefined(const Value& name);
  /// A string that `safe` or `escape` has marked. What is added to one gets escaped.
  static Value markup(const Value& text) { return text.as(Kind::String, 1); }
  static Value generator(Items items);
  static Value function(const Value& name) { return name.as(Kind::Function, 0); }
  static Value loop(const Value& list, size_t position) { return list.as(Kind::Loop, position); }
  static Value name_space(Members& attributes) { return borrowing(&attributes).as(Kind::Namespace, 0); }
  static Value macro(const Statement& definition, size_t scope);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::Boolean) || is(Kind::Integer); }
  bool is_number() const { return is_whole() || is(Kind::Float); }
  bool is_indexed() const { return is(Kind::List) || is(Kind::Tuple) || is(Kind::Range); }
  bool has_items() const { return is_indexed() || is(Kind::View); }
  bool is_markup() const { return is(Kind::String) && scalar_ != 0; }
  /// "a list".
  std::string_view kind_name() const;

  /// These fail for a value of another kind.
  int64_t integer() const;
  double number() const;
  const Items& items() const;
  const Members& members() const;
  /// Pays for reading every character.
  std::string_view text() const;
  /// Pays only for copying or comparing.
  std::string_view bytes() const;
  const TracedText& traced() const;
  /// Of a namespace.
  Members& attributes() const;
  const Statement& definition() const;
  size_t position() const { return static_cast<size_t>(scalar_); }

  bool truth() const;
  size_t length() const;
  /// A list of what a loop over this value would visit. This uses a generator up.
  Value listed() const;
  /// The same, for a reader that Python runs lazily or stops early. Since what that leaves in a generator is
  /// not worked out, a further pass is refused, unless `use_up` has been called.
  Value listed_lazily() const;
  void use_up() const;

  /// `text`, which is markup if this string is.
  Value like(TracedText text) const { return Value(std::move(text)).as(Kind::String, scalar_); }
  /// A view into this string's bytes, as a string like it.
  Value part(std::string_view view) const;
  /// This string, not as markup.
  Value plain() const { return as(Kind::String, 0); }

  void require_defined() const;
  /// Fails with "expected `wanted`, but got a list".
  [[noreturn]] void reject(std::string_view wanted) const;

  bool operator==(const Value& other) const;
  /// Fails where Python has no order.
  std::partial_ordering compare(const Value& other) const;

 private:
  static Value borrowing(void* object);
  Value as(Kind kind, size_t scalar) const;
  void contain(const Value& part);
  template <class T>
  T& payload() const {
    return *static_cast<T*>(payload_.get());
  }

  Kind kind_ = Kind::Undefined;
  uint16_t depth_ = 0;
  int64_t scalar_ = 0;
  std::shared_ptr<void> payload_;
};

/// Null if there is no such key.
const Value* find_member(const Members& members, const Value& key);
void set_member(Members& members, const Value& key, Value value);
/// Keys may repeat here, and equal ones keep their order.
Members sorted_by_key(const Members& entries, bool descending = false);

}  // namespace bitfold::jinja
