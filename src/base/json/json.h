// For code that builds JSON. The header is slow to compile: to read JSON, "base/json/json_view.h" is enough.
#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/json/json_view.h"

namespace bitfold {

/// Takes time linear in the text, limits nesting, and accepts Python's `NaN` and `Infinity`.
Json parse_json(std::string_view text, std::string_view origin);

/// Spells non-finite numbers as Python does, so that a config survives being rewritten. -1 is compact.
std::string dump_json(const Json& value, int indent = 2);

/// For a key that `object` does not have. Its `operator[]` would search all the keys before.
void append_member(Json& object, std::string key, Json value);

/// Indented by two, with a final newline.
void write_json(const fs::path& path, const Json& value);

}  // namespace bitfold
