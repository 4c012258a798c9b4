// The steps of `read_text`, for a caller that has the bytes already.
#pragma once

#include <string>
#include <string_view>

#include "base/os/file.h"

namespace bitfold {

/// `origin` names the bytes in errors.
std::string decode_text(std::string bytes, std::string_view origin, LineEnds line_ends = LineEnds::Plain);

/// With a line feed for each CRLF and each lone CR, as Python's text mode reads them.
std::string with_line_feeds(std::string text);

}  // namespace bitfold
