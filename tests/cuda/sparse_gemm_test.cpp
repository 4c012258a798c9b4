// Over the stand-ins for a GPU and for cuSPARSELt.
#include "backends/cuda/nvidia/sparse_gemm.h"

#include <cstdlib>
#include <stdexcept>

#include <gtest/gtest.h>

namespace bitfold::cuda {
namespace {

struct ThrowingHost : device::Host {
  [[noreturn]] void fail(const std::string& cause, const std::string& /*fix*/) const override {
    throw std::runtime_error(cause);
  }
  void for_each(size_t /*count*/, FunctionRef<void(size_t index)> /*task*/) const override {}
};

bool loads_if_this_fails(const char* function) {
  setenv("FAILING_FUNCTION", function, 1);
  const ThrowingHost host;
  Gpu gpu(host);
  return load_sparse_gemm(gpu, nullptr) != nullptr;
}

TEST(SparseGemm, IsLeftOutIfTheLibraryDoesNotStart) {
  EXPECT_TRUE(loads_if_this_fails("none"));
  EXPECT_FALSE(loads_if_this_fails("cusparseLtInit"));
  EXPECT_FALSE(loads_if_this_fails("cusparseLtMatmulPlanInit"));
}

}  // namespace
}  // namespace bitfold::cuda
