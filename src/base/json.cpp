#include "base/json.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <unordered_map>

#include <fmt/core.h>

#include "base/json_limits.h"
#include "base/model_file.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

// The JSON library knows only standard JSON, so Python's extra literals cross it disguised as strings that
// start with a control character.
struct PythonLiteral {
  std::string_view spelling;
  double value;

  std::string disguise() const { return fmt::format("\x01{}", spelling); }
  std::string quoted_disguise() const { return fmt::format("\"\\u0001{}\"", spelling); }
  bool is(double number) const { return number == value || (std::isnan(number) && std::isnan(value)); }
};

constexpr std::array<PythonLiteral, 3> kPythonLiterals = {{
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
}};

std::string disguise_literals(std::string_view text) {
  std::string standard;
  standard.reserve(text.size());
  bool in_string = false;
  while (!text.empty()) {
    const auto starts_here = [&](const PythonLiteral& literal) {
      return text[0] == literal.spelling[0] && text.starts_with(literal.spelling);
    };
    const auto* literal =
        in_string ? kPythonLiterals.end() : std::ranges::find_if(kPythonLiterals, starts_here);
    if (literal != kPythonLiterals.end()) {
      standard += literal->quoted_disguise();
      text.remove_prefix(literal->spelling.size());
      continue;
    }
    if (text[0] == '"') in_string = !in_string;
    const auto matters = [](char c) { return c == '"' || c == '\\' || c == 'N' || c == 'I' || c == '-'; };
    size_t length = in_string && text[0] == '\\' ? 2 : 1;
    while (length < text.size() && !matters(text[length])) ++length;
    const std::string_view unit = text.substr(0, length);
    standard += unit;
    text.remove_prefix(unit.size());
  }
  return standard;
}

void disguise_numbers(Json& value) {
  if (value.is_structured()) {
    for (Json& child : value) disguise_numbers(child);
  }
  for (const PythonLiteral& literal : kPythonLiterals) {
    if (value.is_number_float() && literal.is(value.get<double>())) value = literal.disguise();
  }
}

/// Takes the disguises off, and escapes U+0080 to U+009F, which the library does not and some terminals obey.
std::string respelled(std::string_view json) {
  std::string text;
  text.reserve(json.size());
  while (!json.empty()) {
    const auto starts_here = [&](const PythonLiteral& literal) {
      return json.starts_with("\"\\u0001") && json.starts_with(literal.quoted_disguise());
    };
    size_t length = 1;
    if (const auto* literal = std::ranges::find_if(kPythonLiterals, starts_here);
        literal != kPythonLiterals.end()) {
      text += literal->spelling;
      length = literal->quoted_disguise().size();
    } else if (json[0] == '\xC2' && (json[1] & 0xE0) == 0x80) {
      text += fmt::format("\\u{:04x}", static_cast<uint8_t>(json[1]));
      length = 2;
    } else {
      if (json[0] == '\\') length = 2;  // an escaped quote starts no string
      text += json.substr(0, length);
    }
    json.remove_prefix(length);
  }
  return text;
}

// The library's own builder searches an ordered object for every key that it adds, which takes minutes on a
// tokenizer's vocabulary.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(std::string_view origin) : origin_(origin), open_(1) {}

  Json result() { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) override { return add(value); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }

  bool string(std::string& value) override {
    for (const PythonLiteral& literal : kPythonLiterals) {
      if (value.starts_with('\x01') && value == literal.disguise()) return add(literal.value);
    }
    return add(std::move(value));
  }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool start_array(size_t /*size*/) override { return descend(); }
  bool start_object(size_t /*size*/) override { return descend(); }
  bool end_array() override { return add(ascend().values); }

  bool end_object() override {
    Container container = ascend();
    Json::object_t object;
    object.reserve(container.keys.size());
    std::unordered_map<std::string_view, size_t> positions(container.keys.size());
    for (size_t i = 0; i < container.keys.size(); ++i) {
      const auto [entry, is_new] = positions.emplace(container.keys[i], object.size());
      if (is_new) object.emplace_back(container.keys[i], nullptr);
      object.data()[entry->second].second =
          std::move(container.values[i]);  // as in Python, the last one wins
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) override {
    constexpr size_t kShownCharacters = 200;
    const std::string_view message = error.what();
    const std::string_view detail = message.substr(message.find("] ") + 2, kShownCharacters);
    throw Error(origin_, fmt::format("it is not valid JSON ({})", detail),
                "correct the file, or download it again");
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool descend() {
    open_.emplace_back();
    return true;
  }

  Container ascend() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::string_view origin_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  refuse_lfs_pointer(text, origin);
  require_json_limits(text, origin);
  Builder builder(origin);
  Json::sax_parse(disguise_literals(text), &builder);
  return builder.result();
}

std::string dump_json(const Json& value, int indent) {
  Json standard = value;
  disguise_numbers(standard);
  return respelled(standard.dump(indent, ' ', false, Json::error_handler_t::replace));
}

void append_member(Json& object, std::string key, Json value) {
  if (object.is_null()) object = Json::object();
  object.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(value));
}

void write_json(const fs::path& path, const Json& value) { write_text(path, dump_json(value) + '\n'); }

}  // namespace bitfold
