// What cuSPARSELt needs to start. Nothing is done, and the function that $FAILING_FUNCTION names fails.
#include <cstdlib>
#include <string_view>

#pragma GCC visibility push(default)

#define BITFOLD_STAND_IN(name) \
  extern "C" int name() { return std::getenv("FAILING_FUNCTION") == std::string_view(#name) ? 1 : 0; }

// NOLINTBEGIN(readability-identifier-naming)
BITFOLD_STAND_IN(cusparseLtInit)
BITFOLD_STAND_IN(cusparseLtStructuredDescriptorInit)
BITFOLD_STAND_IN(cusparseLtDenseDescriptorInit)
BITFOLD_STAND_IN(cusparseLtMatmulDescriptorInit)
BITFOLD_STAND_IN(cusparseLtMatmulAlgSelectionInit)
BITFOLD_STAND_IN(cusparseLtMatmulPlanInit)
BITFOLD_STAND_IN(cusparseLtMatmulGetWorkspace)

extern "C" int cusparseLtGetProperty(int /*property*/, int* minor_version) {
  *minor_version = 10;
  return 0;
}
// NOLINTEND(readability-identifier-naming)

#pragma GCC visibility pop
