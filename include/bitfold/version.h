#pragma once

#include <string_view>

#include "bitfold/export.h"

namespace bitfold {

/// "major.minor.patch".
BITFOLD_API std::string_view version();

}  // namespace bitfold
