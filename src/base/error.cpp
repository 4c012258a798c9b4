#include "bitfold/error.h"

#include <fmt/core.h>

#include "base/strings.h"

namespace bitfold {

// Messages quote names from strangers' files, so they are made safe for a terminal here, once.
Error::Error(std::string_view subject, std::string_view cause, std::string_view fix)
    : std::runtime_error(printable(fmt::format("{}: {}; {}", subject, cause, fix))) {}

}  // namespace bitfold
