#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "base/os/file.h"

namespace bitfold {

/// Keeps keys in file order. Code that builds JSON includes "base/json/json.h"; code that only reads needs
/// this file.
using Json = nlohmann::ordered_json;

/// A value inside a parsed JSON file. Every accessor checks the type and fails with the file and the key.
class JsonView {
 public:
  /// `origin` names the text in errors. Python's `NaN` and `Infinity` are accepted.
  static JsonView parse(std::string_view text, std::string origin);
  static JsonView read(const fs::path& path);
  static std::optional<JsonView> read_if_present(const fs::path& path);

  const Json& value() const { return *value_; }
  const std::string& origin() const;

  bool is_null() const;
  bool is_boolean() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  bool boolean() const;
  int64_t integer() const;
  /// An integer that is zero or more.
  size_t count() const;
  double number() const;
  const std::string& string() const;
  std::vector<std::string> strings() const;
  std::vector<JsonView> items() const;
  std::vector<std::pair<std::string, JsonView>> members() const;

  /// A member that is null counts as absent. Look-up is linear: walk a large object with `members`.
  std::optional<JsonView> find(std::string_view key) const;
  JsonView at(std::string_view key) const;
  bool has(std::string_view key) const { return find(key).has_value(); }
  /// For the rare key whose null means something else than its absence.
  bool has_null(std::string_view key) const;

  bool boolean_or(std::string_view key, bool fallback) const;
  size_t count_or(std::string_view key, size_t fallback) const;
  double number_or(std::string_view key, double fallback) const;
  std::string string_or(std::string_view key, std::string_view fallback) const;

  /// Throws "<file>: <key> <cause>; <fix>", so `cause` starts with a verb: "is not supported".
  [[noreturn]] void fail(std::string_view cause, std::string_view fix) const;

 private:
  struct Document;

  JsonView(std::shared_ptr<const Document> document, const Json* value);
  void expect(bool holds, std::string_view what) const;

  std::shared_ptr<const Document> document_;
  const Json* value_;
};

}  // namespace bitfold
