// What a template can call: filters, tests, methods and functions.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>

#include "text/jinja/value.h"

namespace bitfold::jinja {

struct Parameter {
  std::string_view name;
  /// Without one, the parameter is required.
  std::optional<Value> fallback;
};

struct Arguments {
  Items positional;
  Members named;

  /// One value for each parameter, by Python's rules.
  template <size_t N>
  std::array<Value, N> bind(const Parameter (&parameters)[N]) const {
    std::array<Value, N> values;
    bind(parameters, values);
    return values;
  }

  Value only(std::string_view name) const { return bind({{name}})[0]; }
  void require_none() const { bind({}, {}); }
  /// Without the first `count` positional ones.
  Arguments after(size_t count) const;

 private:
  void bind(std::span<const Parameter> parameters, std::span<Value> values) const;
};

using Builtin = Value (*)(const Value& subject, const Arguments& arguments);
using Builtins = std::map<std::string_view, Builtin>;

/// Null if there is none of that name.
Builtin find_builtin(const Builtins& builtins, std::string_view name);

/// These fail, with its name, for one that does not exist here.
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);
Value call_method(std::string_view name, const Value& receiver, const Arguments& arguments);
/// `namespace` gives a dict here. The interpreter, which owns all namespaces, makes one of it.
Value call_function(std::string_view name, const Arguments& arguments);

bool has_method(const Value& receiver, std::string_view name);
bool has_function(std::string_view name);

/// The filters that go through a sequence.
const Builtins& sequence_filters();

/// A dict's members, as tuples.
Items pairs_of(const Value& dict);

}  // namespace bitfold::jinja
