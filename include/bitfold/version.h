#pragma once

#include <string_view>

namespace bitfold {

/// "major.minor.patch".
std::string_view version();

}  // namespace bitfold
