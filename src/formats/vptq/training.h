// Weighted k-means for one band's codebooks. Each round looks at a fresh sample, whose size follows the
// codebooks' and not the layer's.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "formats/vptq/codebooks.h"
#include "formats/vptq/layout.h"

namespace bitfold::vptq {

class Trainer {
 public:
  /// Each row of `columns` is one column of weights, with a deviation near 1, as whole vectors. `costs` is
  /// what a squared error costs in each, and is positive. Both are borrowed.
  Trainer(const Codec& codec, ConstFloats columns, std::span<const float> costs, std::mt19937_64& random,
          Runtime& runtime);

  /// Starts from one centroid, and splits the cells that lose the most until the codebooks are full. That
  /// leaves every cell with a like share of the loss, which k-means from a random start is slow to reach.
  Codebooks grow();

  /// Fits both codebooks to the pairs that the joint search chooses.
  void refine(Codebooks& codebooks);

 private:
  /// A sample of vectors, rounded.
  struct Trial {
    std::vector<size_t> vectors;
    std::vector<float> weights;
    std::vector<Choice> choices;
    Matrix errors;
  };
  using Index = uint16_t Choice::*;

  Trial draw(size_t size);
  Trial attempt(const Codebooks& codebooks, size_t size, size_t beam);
  void grow_to(size_t size, Codebooks& codebooks, Matrix& centroids, Index index);
  static void recentre(Matrix& centroids, Index index, float step, Trial& trial);
  static Matrix split(const Matrix& centroids, size_t size, Index index, const Trial& trial);

  Codec codec_;
  ConstFloats columns_;
  std::span<const float> costs_;
  size_t vectors_per_column_;
  /// How much each vector deserves to be in a sample.
  std::vector<float> importances_;
  double total_importance_ = 0;
  std::mt19937_64& random_;
  Runtime& runtime_;
};

}  // namespace bitfold::vptq
