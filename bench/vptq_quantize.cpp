// Quantizes one layer with VPTQ, and prints its loss and its time as JSON.
//
// With no file, the layer is a random one of 4096 by 4096. Its time is then set against one exhaustive
// assignment at the float32 peak, and its pruned search against an exhaustive one on a sample of rows.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <map>
#include <random>

#include <fmt/core.h>

#include "backends/cpu/kernels/float_kernels.h"
#include "containers/checkpoint.h"
#include "formats/vptq/quantizer.h"
#include "quantize/error_feedback.h"

namespace bitfold::vptq {
namespace {

constexpr size_t kRandomSize = 4096;
constexpr size_t kSampledVectorRows = 2;

struct Layer {
  Matrix weights;
  /// As if from ample text.
  InputStatistics statistics{.tokens = SIZE_MAX};
};

Matrix read_matrix(const Tensor& tensor) {
  Matrix matrix(tensor.rows(), tensor.columns());
  tensor.expect_dense_float().read_rows(0, matrix.values());
  return matrix;
}

Layer read_layer(const Checkpoint& file) {
  Layer layer{read_matrix(file.at("weight"))};
  const size_t columns = layer.weights.columns();
  layer.statistics.hessian = read_matrix(file.at("hessian").expect_shape({columns, columns}));
  return layer;
}

/// Heavy-tailed weights in rows of unequal size, and correlated inputs of unequal size.
Layer random_layer() {
  std::mt19937 random(1);
  std::student_t_distribution<float> weight(8);
  std::lognormal_distribution<float> size(0, 0.25F);
  Layer layer{Matrix(kRandomSize, kRandomSize)};
  layer.statistics.hessian = Matrix(kRandomSize, kRandomSize);
  std::vector<float> inputs(kRandomSize);
  std::ranges::generate(inputs, [&] { return size(random); });
  for (size_t row = 0; row < kRandomSize; ++row) {
    const float scale = 0.02F * size(random);
    for (size_t i = 0; i < kRandomSize; ++i) {
      const auto apart = static_cast<float>(std::max(row, i) - std::min(row, i));
      layer.weights.row(row)[i] = scale * weight(random);
      layer.statistics.hessian.row(row)[i] = inputs[row] * inputs[i] / (1 + apart / 2);
    }
  }
  return layer;
}

double core_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// Of one core, by the product's register tile on operands in its cache. The best of many short runs.
double peak_macs_per_second(Isa isa) {
  constexpr size_t kRepeats = 200;
  const Matrix x(192, 256);
  const Matrix weights(x.columns(), 32);
  Matrix panel(weights.rows(), weights.columns());
  Matrix y(x.rows(), weights.columns());
  double least = INFINITY;
  for (size_t run = 0; run < 50; ++run) {
    const double start = core_seconds();
    for (size_t i = 0; i < kRepeats; ++i)
      float_kernels(isa).add_product(x, weights, 1, y, panel.values().data());
    least = std::min(least, core_seconds() - start);
  }
  return static_cast<double>(kRepeats * x.rows() * weights.values().size()) / least;
}

/// The `count` nearest centroids, by looking at them all.
std::vector<std::pair<float, size_t>> nearest_of_all(const Matrix& centroids, std::span<const float> vector,
                                                     size_t count) {
  std::vector<std::pair<float, size_t>> all(centroids.rows());
  for (size_t i = 0; i < all.size(); ++i) {
    const float* centroid = centroids.row(i).data();
    float distance = 0;
#pragma omp simd reduction(+ : distance)
    for (size_t j = 0; j < vector.size(); ++j)
      distance += (vector[j] - centroid[j]) * (vector[j] - centroid[j]);
    all[i] = {distance, i};
  }
  std::vector<std::pair<float, size_t>> nearest(std::min(count, all.size()));
  std::ranges::partial_sort_copy(all, nearest);
  return nearest;
}

void round_exhaustively(const Codebooks& codebooks, size_t beam, std::span<float> vector) {
  const std::vector<float> original(vector.begin(), vector.end());
  std::vector<float> rest(vector.size());
  float least = INFINITY;
  for (auto [distance, main] : nearest_of_all(codebooks.main, original, beam)) {
    std::ranges::transform(original, codebooks.main.row(main), rest.begin(), std::minus());
    for (const auto& [left, residual] : nearest_of_all(codebooks.residual, rest, 1)) {
      std::ranges::transform(rest, codebooks.residual.row(residual), rest.begin(), std::minus());
      distance = left;
    }
    if (distance >= least) continue;
    least = distance;
    std::ranges::copy(rest, vector.begin());
  }
}

/// Rounds with any search, and sums the loss. It serves a single strip.
class SearchGrid final : public Grid {
 public:
  using Search = FunctionRef<void(std::span<float> vector)>;

  SearchGrid(const QuantizedMatrix& matrix, Search search) : matrix_(matrix), search_(search) {}

  double loss() const { return loss_; }

  std::unique_ptr<Strip> fit(size_t /*first_row*/, ConstFloats /*rows*/,
                             std::span<const float> /*costs*/) override {
    return std::make_unique<SearchStrip>(*this);
  }

 private:
  struct SearchStrip final : Strip {
    explicit SearchStrip(SearchGrid& owner) : grid(owner) {}

    void round(size_t /*trial*/, const Cell& cell, Floats columns) override {
      const std::span<float> values = columns.row(0);
      const size_t length = grid.matrix_.bands.front().codec.vector_len;
      const float scale = grid.matrix_.scales[cell.position];
      for (float& value : values) value = (value - grid.matrix_.offsets[cell.position]) / scale;
      for (size_t first = 0; first < values.size(); first += length)
        grid.search_(values.subspan(first, length));
      for (float& error : values) {
        error *= scale;
        grid.loss_ += error * error / cell.covariance[0];
      }
    }

    SearchGrid& grid;
  };

  const QuantizedMatrix& matrix_;
  Search search_;
  double loss_ = 0;
};

void compare_searches(const Layer& layer, const QuantizedMatrix& matrix, Runtime& runtime) {
  const QuantizedBand& band = matrix.bands.front();
  const ConstFloats sample = layer.weights.view().slice_rows(0, kSampledVectorRows * band.codec.vector_len);
  const ErrorFeedback feedback(layer.statistics.hessian, layer.statistics.tokens, kDamping,
                               {.rows = sample.rows}, runtime);
  const auto loss_with = [&](SearchGrid::Search search) {
    SearchGrid grid(matrix, search);
    feedback.sweep(sample, grid);
    return grid.loss();
  };
  const VectorRounder rounder(band.codebooks, kFinalBeam, runtime);
  const double pruned = loss_with([&](std::span<float> vector) { rounder.round(vector); });
  for (const size_t beam : {size_t{1}, kFinalBeam}) {
    fmt::print("  \"loss_over_exhaustive_with_{}_candidates\": {:.4f},\n", beam,
               pruned / loss_with([&](std::span<float> vector) {
                 round_exhaustively(band.codebooks, beam, vector);
               }));
  }
}

void run(const Codec& codec, const char* file) {
  Runtime runtime;
  const Layer layer = file != nullptr ? read_layer(Checkpoint(file)) : random_layer();
  const Layout layout{.rows = layer.weights.rows(), .columns = layer.weights.columns(), .codec = codec};
  const double start = core_seconds();
  const QuantizedMatrix matrix = quantize(layer.weights, layer.statistics, layout, DType::BF16, 0, runtime);
  fmt::print("{{\n  \"core_seconds\": {:.1f},\n", core_seconds() - start);
  if (file == nullptr) {
    const double peak = peak_macs_per_second(runtime.isa);
    fmt::print("  \"peak_gmacs_a_core\": {:.1f},\n  \"exhaustive_core_seconds\": {:.1f},\n", peak / 1e9,
               static_cast<double>(layer.weights.values().size() * codec.centroids) / peak);
    compare_searches(layer, matrix, runtime);
  }
  fmt::print("  \"relative_loss\": {:.6f}\n}}\n", *matrix.outcome.relative_loss);
}

}  // namespace
}  // namespace bitfold::vptq

int main(int argc, char** argv) try {
  const std::map<std::string, bitfold::vptq::Codec> codecs = {
      {"v8-k65536-4096", {8, 65536, 4096}}, {"v8-k256-256", {8, 256, 256}}, {"v4-k256-0", {4, 256, 0}}};
  if (argc < 2 || argc > 3 || !codecs.contains(argv[1])) {
    fmt::print(stderr,
               "usage: bitfold-vptq-quantize v8-k65536-4096|v8-k256-256|v4-k256-0 [LAYER.safetensors]\n"
               "The file holds the tensors `weight` and `hessian`.\n");
    return 2;
  }
  bitfold::vptq::run(codecs.at(argv[1]), argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-vptq-quantize: %s\n", error.what());
  return 1;
}
