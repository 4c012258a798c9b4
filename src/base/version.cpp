#include "bitfold/version.h"

namespace bitfold {

std::string_view version() { return BITFOLD_VERSION; }

}  // namespace bitfold
