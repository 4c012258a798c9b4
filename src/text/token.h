#pragma once

#include <cstdint>

namespace bitfold {

using Token = int32_t;

}  // namespace bitfold
