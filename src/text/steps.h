// Reading the stages of tokenizer.json. A stage is absent, one step, or a Sequence of steps.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"

namespace bitfold {

inline constexpr std::string_view kRepairFix = "correct the file, or download it again";

/// A stage's steps in order. `list_key` is where its Sequence keeps them: "normalizers".
/// Refuses a stage that could exhaust the stack or the memory.
std::vector<JsonView> read_steps(const std::optional<JsonView>& stage, std::string_view list_key);

/// One row of a table from names in tokenizer.json to what they stand for.
template <class Value>
struct Named {
  std::string_view name;
  Value value;
};

[[noreturn]] void refuse_name(const JsonView& name, const std::vector<std::string>& supported);

/// The value that the string `name` stands for. An unknown name is an Error that lists the known ones.
template <class Value, size_t Size>
const Value& look_up(const JsonView& name, const Named<Value> (&table)[Size]) {
  std::vector<std::string> supported;
  for (const Named<Value>& row : table) {
    if (row.name == name.string()) return row.value;
    supported.emplace_back(row.name);
  }
  refuse_name(name, supported);
}

/// A string of exactly one character.
const std::string& read_character(const JsonView& json);

/// The settings that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { Always, First, Never };

  std::string replacement;
  Prepend prepend;

  static Metaspace read(const JsonView& step);
};

}  // namespace bitfold
