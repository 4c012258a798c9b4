#include "base/json/json.h"

#include <cmath>

#include <fmt/core.h>

namespace bitfold {
namespace {

/// The library writes only standard JSON, so it is left the scalars that JSON has.
class Writer {
 public:
  explicit Writer(int indent) : indent_(indent) {}

  std::string result() { return std::move(text_); }

  void write(const Json& value, int level) {
    if (value.is_structured()) return write_container(value, level);
    if (const double real = value.is_number_float() ? value.get<double>() : 0; !std::isfinite(real)) {
      text_ += std::isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity";
      return;
    }
    const std::string scalar = value.dump(-1, ' ', false, Json::error_handler_t::replace);
    for (size_t i = 0; i < scalar.size(); ++i) {
      // The library does not escape U+0080 to U+009F, which some terminals obey.
      if (scalar[i] == '\xC2' && (scalar[i + 1] & 0xE0) == 0x80) {
        text_ += fmt::format("\\u{:04x}", static_cast<uint8_t>(scalar[++i]));
      } else {
        text_ += scalar[i];
      }
    }
  }

 private:
  void write_container(const Json& container, int level) {
    text_ += container.is_array() ? '[' : '{';
    for (auto item = container.begin(); item != container.end(); ++item) {
      if (item != container.begin()) text_ += ',';
      start_line(level + 1);
      if (container.is_object()) {
        write(item.key(), level);
        text_ += indent_ < 0 ? ":" : ": ";
      }
      write(*item, level + 1);
    }
    if (!container.empty()) start_line(level);
    text_ += container.is_array() ? ']' : '}';
  }

  void start_line(int level) {
    if (indent_ >= 0) text_.append("\n").append(static_cast<size_t>(indent_) * level, ' ');
  }

  int indent_;
  std::string text_;
};

}  // namespace

std::string dump_json(const Json& value, int indent) {
  Writer writer(indent);
  writer.write(value, 0);
  return writer.result();
}

void append_member(Json& object, std::string key, Json value) {
  if (object.is_null()) object = Json::object();
  object.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(value));
}

void write_json(const fs::path& path, const Json& value) { write_text(path, dump_json(value) + '\n'); }

}  // namespace bitfold
