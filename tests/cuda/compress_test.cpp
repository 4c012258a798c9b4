// Calibration and rounding with a GPU's help, against the CPU alone.
#include <gtest/gtest.h>

#include "backends/cpu/linear_algebra.h"
#include "backends/cuda/host/device_backend.h"
#include "quantize/block_grid.h"
#include "quantize/hessian.h"
#include "quantize/moments.h"
#include "support/models.h"
#include "support/random_blocks.h"
#include "support/temp_folder.h"
#include "weights/decode.h"

namespace bitfold::test {
namespace {

constexpr RuntimeOptions kOnGpu = {.threads = 2, .device = Device::Cuda};

class CudaCompression : public testing::Test {
 protected:
  Matrix hessian(size_t columns, Runtime& runtime) {
    std::mt19937 same(5);
    const Matrix mixing = random_matrix(16, columns, same);
    Moments moments(columns, 0, runtime);
    for (size_t window = 0; window < 3; ++window) {
      Matrix x = random_matrix(columns / 2, columns, same);
      add_product(random_matrix(x.rows(), 16, same), mixing, 0.5F, x, cpu);
      moments.add(x);
    }
    return hessian_of(std::move(moments.gram()), 3 * (columns / 2), runtime.pool);
  }

  Runtime cpu;
  Runtime gpu{kOnGpu};
  std::mt19937 random{1};
};

TEST_F(CudaCompression, AddsProductsSlabBySlab) {
  using Part = device::Accumulation::Part;
  const Matrix a = random_matrix(2100, 9, random);
  const Matrix b = random_matrix(7, 2103, random);
  for (const Part part : {Part::Whole, Part::Upper}) {
    std::mt19937 same = random;
    Matrix expected = random_matrix(2100, 2100, same);
    Matrix actual = random_matrix(2100, 2100, random);
    const device::Accumulation sum{part, a.view().slice_columns(1, 7), b.view().slice_columns(3, 2100), -2,
                                   actual};
    add_product(sum.a, sum.b, sum.factor, expected, cpu);
    gpu.backend->accumulate(sum);
    if (part == Part::Upper) {
      mirror_upper(expected);
      mirror_upper(actual);
    }
    EXPECT_LT(relative_l2(actual, expected), 1e-6);
  }
}

// Wider than a panel of the sweep, and than a block of the factoring.
TEST_F(CudaCompression, FeedsErrorsBackAsTheCpuDoes) {
  const size_t columns = gpu.backend->properties().capability > 0 ? 3328 : 1280;
  const InputStatistics statistics{.tokens = 2 * columns, .hessian = hessian(columns, cpu)};
  EXPECT_LT(relative_l2(hessian(columns, gpu), statistics.hessian), 1e-4);
  EXPECT_LT(relative_l2(inverse_cholesky(hessian(columns, cpu), gpu).value(),
                        inverse_cholesky(hessian(columns, cpu), cpu).value()),
            1e-3);

  const CodedMatrix weights = random_block_matrix(gguf::Type::Q8_0, columns / 8, columns);
  const auto loss = [&](Runtime& runtime) {
    Matrix errors(weights.rows, columns);
    round_to_blocks(weights, gguf::codec_of(gguf::Type::Q4_0).coding,
                    {.statistics = &statistics, .rounded = errors}, runtime, {});
    add_rows(decode_all(weights, cpu.pool), -1, errors);
    return output_energy(errors, statistics.hessian, cpu);
  };
  EXPECT_NEAR(loss(gpu) / loss(cpu), 1, 0.01);
}

TEST_F(CudaCompression, MakesAModelAsGoodAsTheCpus) {
  const TempFolder folder;
  ModelShape shape = tiny_shape();
  shape.layers = 1;
  write_tiny_model(folder / "source", shape);
  const std::vector<Token> tokens = random_tokens(200);
  const auto error = [&](const char* name, const RuntimeOptions& options) {
    compress_to(folder / "source", folder / name, "quanto:qint4", options, {{"--effort", "normal"}});
    return relative_l2(run_model(folder / name, tokens, {}), run_model(folder / "source", tokens, {}));
  };
  EXPECT_NEAR(error("gpu", kOnGpu) / error("cpu", {}), 1, 0.1);
}

}  // namespace
}  // namespace bitfold::test
