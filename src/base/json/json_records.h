// A data set in JSON: one value after another, as in JSON Lines, or the items of one array.
#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "base/json/json_view.h"

namespace bitfold {

/// Whether a text opens as a data set does. Prose that starts with a bracket, or quotes some JSON, does not.
bool looks_like_json_records(std::string_view text);

/// Each record is parsed on its own, so the limits on JSON apply to it and not to the whole. Its origin is
/// `origin` and the line where it starts.
void for_each_json_record(std::string_view text, const std::string& origin,
                          FunctionRef<void(const JsonView&)> visit);

}  // namespace bitfold
