#pragma once

#include <cstdint>
#include <vector>

namespace bitfold {

using Token = int32_t;
/// A piece of text that is run on its own.
using Window = std::vector<Token>;

}  // namespace bitfold
