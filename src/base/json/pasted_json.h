#pragma once

#include "base/json/json_view.h"

namespace bitfold {

/// For a file that a person pasted or typed. It may be in a web page's table or a Markdown fence, and have
/// lines of `//` comments and commas after its last members. Errors keep the file's line numbers.
JsonView read_pasted_json(const fs::path& path);

}  // namespace bitfold
