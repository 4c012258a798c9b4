// JSON schemas as parts of a grammar.
#pragma once

#include "base/json/json_view.h"

namespace bitfold {

/// A value that `schema` allows, written in one of XGrammar's styles. Throws for a schema that is past a
/// limit, or has a keyword that would go unenforced.
Json json_format(const JsonView& schema, std::string_view style = "json");

/// The same as a whole text, which may start with the space that some tokenizers put first.
Json json_text_format(const JsonView& schema);

/// The schema of any object.
JsonView any_object_schema();

/// A rough check, to choose among readings of a text: by types, constants, and whether white space around a
/// string could belong to it. `schema` is a part of `root`.
bool may_allow(const Json& value, const Json& schema, const Json& root);

}  // namespace bitfold
