// Checks the CUDA back end on a real GPU, and then times it.
//
// Usage: bitfold-gpu-check [GoogleTest options] [a word from the title of the one table to time]
#include <cstdio>

#include <fmt/format-inl.h>  // in place of libfmt.so: Debian has no static copy
#include <gtest/gtest.h>

#include "backends/runtime.h"
#include "cuda/timings.h"

template auto fmt::detail::thousands_sep_impl(locale_ref) -> thousands_sep_result<char>;
template char fmt::detail::decimal_point_impl(locale_ref);

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
  const bitfold::Runtime without_a_gpu_this_throws({.device = bitfold::Device::Cuda});
  if (RUN_ALL_TESTS() != 0) return 1;
  bitfold::cuda::print_timings(argc > 1 ? argv[1] : "");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-gpu-check: %s\n", error.what());
  return 1;
}
